//! What several processes on one machine need from the system, and `std` does not offer.

use std::ffi::c_int;
use std::thread;

unsafe extern "C" {
    fn atexit(function: extern "C" fn()) -> c_int;
}

/// Calls `function` when `main` returns or unwinds, or at [`std::process::exit`]. Says whether the
/// system agreed to.
pub fn at_exit(function: extern "C" fn()) -> bool {
    // SAFETY: this is the C library's signature, and the function lives as long as the process.
    unsafe { atexit(function) == 0 }
}

/// This process's part of the cores, where the process `launcher` started `siblings` like it. With
/// `unbinds`, this thread and those that it starts may first run wherever the launcher may.
pub fn divide_cores(launcher: Option<i32>, siblings: usize, unbinds: bool) -> usize {
    let launchers = launcher.and_then(|launcher| cores_if_more(launcher, unbinds));
    let own = thread::available_parallelism().map_or(1, usize::from);
    (launchers.unwrap_or(own) / siblings).clamp(1, own)
}

#[cfg(target_os = "linux")]
fn cores_if_more(launcher: i32, unbinds: bool) -> Option<usize> {
    const SIZE: usize = size_of::<libc::cpu_set_t>();
    // SAFETY: zeros are an empty set, and each call is given a local set with its size.
    unsafe {
        let [own, launchers] = [0, launcher].map(|process| {
            let mut cores = std::mem::zeroed();
            (libc::sched_getaffinity(process, SIZE, &mut cores) == 0).then_some(cores)
        });
        let (own, launchers) = own.zip(launchers)?;
        let count = libc::CPU_COUNT(&launchers);
        let is_bound = libc::CPU_COUNT(&own) < count
            && !(unbinds && libc::sched_setaffinity(0, SIZE, &launchers) == 0);
        is_bound.then_some(count as usize)
    }
}

#[cfg(not(target_os = "linux"))]
fn cores_if_more(_: i32, _: bool) -> Option<usize> {
    None
}
