//! The system calls, on Windows.

use std::io::Write;
use std::ops::Range;
use std::ptr;

use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_DECOMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_NOACCESS, PAGE_READWRITE,
    VirtualAlloc, VirtualFree,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, TerminateProcess};

use super::pages::pointer;

/// The same on x86 and Arm.
pub fn page_size() -> usize {
    4096
}

pub fn reserve(bytes: usize) -> Option<usize> {
    // SAFETY: a new reservation at an address of the system's choice disturbs nothing.
    let start = unsafe { VirtualAlloc(ptr::null(), bytes, MEM_RESERVE, PAGE_NOACCESS) };
    (!start.is_null()).then(|| start.expose_provenance())
}

/// # Safety
///
/// `range` is one whole reservation that nothing uses.
pub unsafe fn unreserve(range: Range<usize>) {
    // SAFETY: the caller's promise.
    unsafe { VirtualFree(pointer(range.start).cast(), 0, MEM_RELEASE) };
}

/// Large pages need a privilege and cannot be decommitted, so they are never asked for.
///
/// # Safety
///
/// `range` is whole pages of a reservation.
pub unsafe fn commit(range: Range<usize>, _huge: bool) -> bool {
    let start = pointer(range.start).cast();
    // SAFETY: the caller's promise.
    !unsafe { VirtualAlloc(start, range.len(), MEM_COMMIT, PAGE_READWRITE) }.is_null()
}

/// # Safety
///
/// `range` is whole pages of a reservation that nothing uses.
pub unsafe fn decommit(range: Range<usize>) {
    // SAFETY: the caller's promise.
    unsafe { VirtualFree(pointer(range.start).cast(), range.len(), MEM_DECOMMIT) };
}

/// The heap here reserves nothing for each thread, so there is nothing to turn off.
pub fn spare_address_space() {}

pub fn return_large_buffers() {}

/// Prints to standard error and ends the process, running no handler.
pub fn exit_now(line: &str, status: u8) -> ! {
    // Standard error is unbuffered, so this does not use the heap.
    let _ = std::io::stderr().write_all(line.as_bytes());
    // SAFETY: the handle of the current process is always valid.
    unsafe { TerminateProcess(GetCurrentProcess(), status.into()) };
    unreachable!("a process that terminates itself does not go on")
}
