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

/// This process's part of the cores, where its parent started `siblings` like it. With `unbinds`,
/// this thread and those that it starts may first run wherever the parent may.
pub fn share_cores(siblings: usize, unbinds: bool) -> usize {
    let parents = parents_cores_if_more(unbinds);
    let own = thread::available_parallelism().map_or(1, usize::from);
    (parents.unwrap_or(own) / siblings).clamp(1, own)
}

#[cfg(target_os = "linux")]
fn parents_cores_if_more(unbinds: bool) -> Option<usize> {
    const SIZE: usize = size_of::<libc::cpu_set_t>();
    // SAFETY: zeros are an empty set, and each call is given a local set with its size.
    unsafe {
        let [own, parents] = [0, libc::getppid()].map(|process| {
            let mut cores = std::mem::zeroed();
            (libc::sched_getaffinity(process, SIZE, &mut cores) == 0).then_some(cores)
        });
        let (own, parents) = own.zip(parents)?;
        let count = libc::CPU_COUNT(&parents);
        let is_bound = libc::CPU_COUNT(&own) < count
            && !(unbinds && libc::sched_setaffinity(0, SIZE, &parents) == 0);
        is_bound.then_some(count as usize)
    }
}

#[cfg(not(target_os = "linux"))]
fn parents_cores_if_more(_: bool) -> Option<usize> {
    None
}
