//! The controls of the stand-in driver in this process, as `driver/entry.h` declares them.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int};
use std::sync::LazyLock;

use libloading::Library;

use crate::machine::built;

static DRIVER: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: this is the stand-in, whose initialisers only set up its own state.
    unsafe { Library::new(built("driver/libcuda.so.1")) }.unwrap()
});

/// After `skip` more calls of the entry point `name`, makes the next `times` answer `status`.
pub fn fail(name: &str, skip: usize, times: usize, status: i32) {
    type Fail = unsafe extern "C" fn(*const c_char, u64, u64, c_int);
    let name = CString::new(name).unwrap();
    // SAFETY: the signature is the header's, and the name outlives the call.
    unsafe {
        let fail = DRIVER.get::<Fail>("stand_in_fail").unwrap();
        fail(name.as_ptr(), skip as u64, times as u64, status);
    }
}

/// The calls of an entry point so far, or another of the driver's counters.
pub fn count(name: &str) -> usize {
    type Count = unsafe extern "C" fn(*const c_char) -> u64;
    let name = CString::new(name).unwrap();
    // SAFETY: the signature is the header's, and the name outlives the call.
    unsafe { DRIVER.get::<Count>("stand_in_count").unwrap()(name.as_ptr()) as usize }
}

/// How far each counter moves during `work`.
pub fn counts_during<const N: usize>(names: [&str; N], work: impl FnOnce()) -> [usize; N] {
    let before = names.map(count);
    work();
    std::array::from_fn(|place| count(names[place]) - before[place])
}

/// Has another process take all of a card's free memory but `free` bytes.
pub fn neighbour_leaves(card: i32, free: usize) {
    type Neighbour = unsafe extern "C" fn(c_int, u64);
    // SAFETY: the signature is the header's.
    unsafe {
        DRIVER
            .get::<Neighbour>("stand_in_neighbour_leaves")
            .unwrap()(card, free as u64)
    }
}
