//! The script for real GPUs, as far as it goes without one.

use std::process::Command;

use crate::machine::{built, machine, programs};

#[test]
fn the_gpu_script_trains_beside_another_process_and_carries_on_past_failures() {
    let folder = tempfile::tempdir().unwrap();
    let mut script = Command::new("python3");
    script
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../tools/gpu-check.py"
        ))
        .args(["--small", "--out", ".", "--programs"])
        .arg(programs())
        .current_dir(folder.path());
    machine()
        .with("STAND_IN_MEMORY_MIB", 256)
        .with("STAND_IN_LEDGER", folder.path().join("ledger").display())
        .with("LD_LIBRARY_PATH", built("driver").display())
        .finish(&mut script)
        .with_status(1);

    let table = std::fs::read_to_string(folder.path().join("table.txt")).unwrap();
    let rows: Vec<_> = table.lines().skip(1).collect();
    assert_eq!(rows.len(), 13);
    for row in rows {
        // Neither the sanitizer nor PyTorch takes the stand-in for a card.
        let needs_a_card = row.starts_with("compute-sanitizer") || row.starts_with("step");
        assert_eq!(row.contains("  pass  "), !needs_a_card, "{row}");
        assert!(!row.starts_with("step") || row.contains("ours"), "{row}");
    }
}
