//! Stops a program at each of its file operations in turn. `FAULT_ALL=1` adds every `fsync`, and
//! every write where by default several in a row to one file count as one.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use tempfile::TempDir;

use crate::Ending;

/// What happens to the operation.
#[derive(Clone, Copy)]
pub enum Fault {
    /// The process gets `kill -9` before it.
    Kill,
    /// It fails with an I/O error.
    Fail,
    /// Every `fsync` is refused, as on an SMB share under macOS.
    Unsupported,
}

/// The library that injects a fault.
pub struct Injector {
    folder: TempDir,
    fault: Fault,
}

impl Injector {
    /// Compiles it.
    pub fn new(fault: Fault) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("faults.c"), include_str!("faults.c")).unwrap();
        let mut compile = Command::new("cc");
        compile.args("-shared -fPIC -o faults.so faults.c -ldl".split(' '));
        Ending::from(compile.current_dir(&folder).output().unwrap()).succeeds();
        Self { folder, fault }
    }

    /// Runs a command with the fault at this operation, counted from 1.
    pub fn run(&self, mut command: Command, operation: usize) -> Ending {
        let fault = match self.fault {
            Fault::Kill => "kill",
            Fault::Fail => "fail",
            Fault::Unsupported => "unsupported",
        };
        command.env("LD_PRELOAD", self.folder.path().join("faults.so"));
        command.envs([("FAULT", fault), ("FAULT_AT", &operation.to_string())]);
        command.output().unwrap().into()
    }

    /// For each operation, runs the command that `start` gives with a place of its own, and has
    /// `check` look at the outcome. Returns the number of operations.
    pub fn at_each_operation<P>(
        &self,
        start: impl Fn() -> (P, Command) + Sync,
        check: impl Fn(&P, Ending) + Sync,
    ) -> usize {
        let (next, checked) = (AtomicUsize::new(1), AtomicUsize::new(0));
        let work = || {
            loop {
                let ((place, command), operation) = (start(), next.fetch_add(1, Ordering::Relaxed));
                let ending = self.run(command, operation);
                let Some(line) = ending
                    .text
                    .lines()
                    .find(|line| line.starts_with("injected"))
                else {
                    return drop(ending.succeeds());
                };
                println!("operation {operation}: {line}");
                check(&place, ending);
                checked.fetch_add(1, Ordering::Relaxed);
            }
        };
        thread::scope(|scope| {
            scope.spawn(work);
            work();
        });
        checked.into_inner()
    }
}

/// For a program that saves one file, `saved`: a kill at any operation leaves the whole earlier
/// file or the whole new one there, and never loses the earlier one.
pub fn check_kills_leave_a_whole_file(command: impl Fn() -> Command + Sync) {
    const EARLIER: &[u8] = b"what an earlier run saved";
    let start = || {
        let (folder, mut command) = (tempfile::tempdir().unwrap(), command());
        fs::write(folder.path().join("saved"), EARLIER).unwrap();
        command.args(["--save", "saved"]).current_dir(&folder);
        (folder, command)
    };
    let read = |folder: &TempDir, name| fs::read(folder.path().join(name)).unwrap();
    let (unbroken, mut command) = start();
    Ending::from(command.output().unwrap()).succeeds();
    let (new, replaced) = (read(&unbroken, "saved"), AtomicUsize::new(0));
    let operations = Injector::new(Fault::Kill).at_each_operation(start, |folder, _| {
        if read(folder, "saved") != EARLIER {
            assert!(read(folder, "saved") == new);
            assert_eq!(read(folder, "saved.earlier-1"), EARLIER);
            replaced.fetch_add(1, Ordering::Relaxed);
        }
    });
    assert!((1..operations).contains(&replaced.into_inner()));
}
