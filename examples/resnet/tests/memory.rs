//! The program under limits.

use std::fs;
use std::process::Command;

use plimsoll_test_support::Ending;
use plimsoll_test_support::memory::assert_advice_holds;

#[test]
fn the_advised_limit_trains_however_the_batch_may_be_split() {
    for way in ["", "--no-exact --micro-batch 2"] {
        assert_advice_holds("64KiB", |limit| {
            let flags = format!(
                "--device cpu --threads 2 --steps 2 --size 33 --batch-size 4 {way} {limit}"
            );
            let mut program = Command::new(env!("CARGO_BIN_EXE_resnet"));
            program
                .args(flags.split_whitespace())
                .output()
                .unwrap()
                .into()
        });
    }
}

#[test]
fn a_third_of_its_need_changes_no_bit_of_the_weights() {
    let folder = tempfile::tempdir().unwrap();
    let train = |name: &str, limit: &str| {
        let flags =
            format!("--device cpu --threads 2 --steps 2 --size 224 --batch-size 16 {limit}");
        let (mut program, path) = (
            Command::new(env!("CARGO_BIN_EXE_resnet")),
            folder.path().join(name),
        );
        program
            .args(flags.split_whitespace())
            .arg("--save")
            .arg(&path);
        let said = Ending::from(program.output().unwrap()).succeeds();
        (fs::read(path).unwrap(), said)
    };
    let ((free, _), (tight, said)) = (train("free", ""), train("tight", "--memory-limit 161MiB"));
    assert!(said.contains("all 16 stay together"), "{said}");
    assert!(free == tight);
}
