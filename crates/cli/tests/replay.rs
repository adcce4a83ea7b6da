//! `plimsoll replay`, as a script runs it.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

const TRACE: &str = "action,addr,size\nfree_completed,9,9\nalloc,1,3145728\nalloc,2,3145728\n";

/// The exit status, standard output and standard error.
fn replay(folder: &Path, line: &str) -> (i32, String, String) {
    fs::write(folder.join("trace.csv"), TRACE).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    command
        .args(["replay", "--device", "cpu"])
        .args(line.split(' '));
    let output = command.current_dir(folder).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    (output.status.code().unwrap(), out, errors)
}

#[test]
fn json_lists_the_chosen_allocators_and_notes_stay_out_of_it() {
    let folder = tempfile::tempdir().unwrap();
    let line = "trace.csv --allocator PyTorch --allocator plimsoll,pytorch --memory-limit 1.5x --json --html out/page.html";
    let (status, out, errors) = replay(folder.path(), line);
    let list: Vec<Value> = serde_json::from_str(&out).unwrap();
    let outcomes = list
        .iter()
        .map(|one| (one["allocator"].as_str().unwrap(), one["completed"] == true));
    assert_eq!(
        Vec::from_iter(outcomes),
        [("pytorch", false), ("plimsoll", true)]
    );
    assert_eq!(
        (status, &list[0]["limit_bytes"]),
        (0, &Value::from(9 << 20))
    );
    assert!(errors.contains("unmatched frees, left out: 1"));
    assert!(
        fs::read_to_string(folder.path().join("out/page.html"))
            .unwrap()
            .contains("<svg")
    );
}

#[test]
fn failures_have_their_exit_status_and_leave_the_trace_alone() {
    let folder = tempfile::tempdir().unwrap();
    let failures = [
        ("missing.csv", 2, "missing.csv"),
        ("trace.csv --allocator jemalloc", 2, "there are plimsoll, "),
        ("trace.csv --memory-limit 50%", 2, "such as 512MiB"),
        ("trace.csv --html ./trace.csv", 2, "overwrite"),
        ("trace.csv --memory-limit 5MiB", 3, "no allocator completed"),
    ];
    for (line, expected, words) in failures {
        let (status, _, errors) = replay(folder.path(), line);
        assert!(
            status == expected && errors.contains(words),
            "{line}: {status} {errors}"
        );
        assert_eq!(
            fs::read_to_string(folder.path().join("trace.csv")).unwrap(),
            TRACE
        );
    }
}
