//! Addresses with no memory behind them. They are free, except under `ulimit -v`.

use std::ops::Range;

use super::os;
use crate::error::OutOfMemory;

/// A range of addresses that nothing else in the process will be given.
#[derive(Debug)]
pub(super) struct Reservation(Range<usize>);

impl Reservation {
    pub fn new(bytes: usize) -> Option<Self> {
        os::reserve(bytes).map(|start| Self(start..start + bytes))
    }

    pub fn range(&self) -> Range<usize> {
        self.0.clone()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: the range is one whole reservation, and whatever used it kept `self` alive.
        unsafe { os::unreserve(self.range()) }
    }
}

pub(super) fn can_reserve(bytes: usize) -> bool {
    bytes == 0 || Reservation::new(bytes).is_some()
}

/// The most that can be reserved in one piece, up to `at_most` and to within `step`.
pub(super) fn most_reservable(at_most: usize, step: usize) -> usize {
    if can_reserve(at_most) {
        return at_most;
    }
    let (mut granted, mut refused) = (0, at_most);
    while refused - granted > step {
        let middle = granted.midpoint(refused);
        if can_reserve(middle) {
            granted = middle;
        } else {
            refused = middle;
        }
    }
    granted
}

/// Checks that `bytes` more could be mapped right now. Call it before something that aborts when
/// it cannot map, as the start of a thread does.
///
/// # Errors
///
/// If the process has less address space left.
pub fn check_address_space(bytes: usize) -> Result<(), OutOfMemory> {
    if can_reserve(bytes) {
        Ok(())
    } else {
        Err(exhausted(bytes))
    }
}

pub(super) fn exhausted(requested: usize) -> OutOfMemory {
    let mut error = OutOfMemory::system("the process has too little address space left");
    error.requested = requested;
    error
}
