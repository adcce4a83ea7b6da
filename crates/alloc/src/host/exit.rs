use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::os;

/// A global allocator for programs: the system's, except that where the heap is refused it prints
/// one line and exits with status 3, rather than aborting.
///
/// No destructor runs. It cannot tell which callers could have coped, so a refused
/// [`Vec::try_reserve`] also exits.
///
/// ```
/// #[global_allocator]
/// static HEAP: plimsoll_alloc::ExitWhenExhausted = plimsoll_alloc::ExitWhenExhausted;
/// # fn main() {}
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct ExitWhenExhausted;

// SAFETY: every call goes to `System` unchanged, and its answer is returned or the process ends.
unsafe impl GlobalAlloc for ExitWhenExhausted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        or_exit(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        or_exit(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: as in `alloc`, and the pointer came from `System`.
        or_exit(unsafe { System.realloc(pointer, layout, new_size) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as in `realloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn or_exit(pointer: *mut u8) -> *mut u8 {
    if pointer.is_null() {
        exit_exhausted();
    }
    pointer
}

/// Ends the process without using the heap.
#[cold]
pub(super) fn exit_exhausted() -> ! {
    static EXITING: AtomicBool = AtomicBool::new(false);
    if !EXITING.swap(true, Ordering::Relaxed) {
        let line = "error: out of memory: the system refused this process any more\n";
        os::exit_now(line, 3);
    }
    // Another thread is printing the line, and will end this one too.
    loop {
        std::thread::sleep(Duration::from_secs(1));
    }
}
