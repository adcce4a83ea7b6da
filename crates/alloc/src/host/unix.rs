//! The system calls, on Linux and macOS.

use std::ops::Range;
use std::ptr;

use libc::{MAP_ANON, MAP_FAILED, MAP_FIXED, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE};

use super::pages::pointer;

pub fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub fn reserve(bytes: usize) -> Option<usize> {
    let flags = MAP_PRIVATE | MAP_ANON;
    // SAFETY: a new mapping at an address of the system's choice disturbs nothing.
    let start = unsafe { libc::mmap(ptr::null_mut(), bytes, PROT_NONE, flags, -1, 0) };
    (start != MAP_FAILED).then(|| start.expose_provenance())
}

/// # Safety
///
/// `range` is one whole reservation that nothing uses.
pub unsafe fn unreserve(range: Range<usize>) {
    // SAFETY: the caller's promise.
    unsafe { libc::munmap(pointer(range.start).cast(), range.len()) };
}

/// # Safety
///
/// `range` is whole pages of a reservation.
pub unsafe fn commit(range: Range<usize>, huge: bool) -> bool {
    let start = pointer(range.start).cast();
    if huge {
        // SAFETY: advice changes no contents. Without it the pages are merely small.
        #[cfg(target_os = "linux")]
        unsafe {
            libc::madvise(start, range.len(), libc::MADV_HUGEPAGE)
        };
    }
    // SAFETY: the caller's promise.
    unsafe { libc::mprotect(start, range.len(), PROT_READ | PROT_WRITE) == 0 }
}

/// # Safety
///
/// `range` is whole pages of a reservation that nothing uses.
pub unsafe fn decommit(range: Range<usize>) {
    let start = pointer(range.start).cast();
    let flags = MAP_PRIVATE | MAP_ANON | MAP_FIXED;
    // SAFETY: the caller's promise.
    unsafe {
        // A fresh mapping drops the pages and their commit charge, on macOS as well. It fails if
        // the process has too many mappings, and advice then still drops the pages.
        if libc::mmap(start, range.len(), PROT_NONE, flags, -1, 0) == MAP_FAILED {
            libc::madvise(start, range.len(), libc::MADV_DONTNEED);
        }
    }
}

/// Makes the ordinary heap frugal with addresses.
pub fn spare_address_space() {
    // SAFETY: `mallopt` takes the heap's own lock, and this setting affects only future arenas.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

/// Makes the ordinary heap give large buffers back when they are freed. Left alone, glibc keeps a
/// decoded photo's worth of memory for each thread that has decoded one.
pub fn return_large_buffers() {
    // SAFETY: `mallopt` takes the heap's own lock, and this setting affects only future requests.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20)
    };
}

/// Prints to standard error and ends the process, taking no lock and running no handler.
pub fn exit_now(line: &str, status: u8) -> ! {
    // SAFETY: the pointer and the length are those of a live string.
    unsafe {
        libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
        libc::_exit(status.into())
    }
}
