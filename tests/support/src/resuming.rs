//! Programs that use the fit loop.

use std::fs;
use std::process::Command;

use crate::Ending;

/// Checks that runs of so many `steps`, each resuming the last, leave the files of one run of them all.
pub fn check_resumes_exactly(steps: &[u64], command: impl Fn() -> Command) {
    let files = |parts: &[u64]| {
        let folder = tempfile::tempdir().unwrap();
        for (number, steps) in parts.iter().enumerate() {
            let mut command = command();
            command.args([
                "--out",
                ".",
                "--save",
                "weights",
                "--steps",
                &steps.to_string(),
            ]);
            command
                .args((number > 0).then_some("--resume"))
                .current_dir(&folder);
            Ending::from(command.output().unwrap()).succeeds();
        }
        let read = |name| fs::read(folder.path().join(name));
        // The log starts with the first epoch's end.
        (read("weights").unwrap(), read("loss_log.txt").ok())
    };
    assert!(files(steps) == files(&[steps.iter().sum()]));
}
