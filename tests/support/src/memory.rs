//! What a program holds, and what it asks for.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use crate::Ending;

/// A mebibyte.
pub const MIB: usize = 1 << 20;

/// On Linux, the bytes that a process has in memory, and the most that it ever had.
pub fn resident(process: u32) -> [usize; 2] {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    ["VmRSS:", "VmHWM:"].map(|field| {
        let value = status.lines().find_map(|line| line.strip_prefix(field));
        let kibibytes = value.and_then(|value| value.trim_end_matches("kB").trim().parse().ok());
        kibibytes.unwrap_or(0_usize) << 10
    })
}

/// Runs a program that must succeed, and returns the most that it had in memory.
#[track_caller]
pub fn peak_resident(command: &mut Command) -> usize {
    let mut child = command
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut peak, mut text) = (0, String::new());
    while child.try_wait().unwrap().is_none() {
        peak = peak.max(resident(child.id())[1]);
        thread::sleep(Duration::from_millis(2));
    }
    child
        .stderr
        .take()
        .unwrap()
        .read_to_string(&mut text)
        .unwrap();
    assert!(child.wait().unwrap().success() && peak > 0, "{text}");
    peak
}

/// Checks that `train` fails with the flag for a `hopeless` limit, and succeeds with the one that it advises.
#[track_caller]
pub fn assert_advice_holds(hopeless: &str, train: impl Fn(&str) -> Ending) {
    let refused = train(&format!("--memory-limit {hopeless}"));
    refused.fails(3, "out of memory");
    let advice = refused
        .text
        .rsplit_once("; ")
        .and_then(|(_, advice)| advice.trim_end().strip_suffix(" would do"));
    train(advice.expect(&refused.text)).succeeds();
}
