//! Bounds the memory of pictures being decoded, which no allocator's limit covers.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::{Condvar, Mutex, PoisonError};

use plimsoll_tensor::Result;

/// For the whole process. It holds one 12-megapixel photo, or a few hundred small pictures.
const BUDGET: usize = 48 << 20;

static IN_USE: Mutex<usize> = Mutex::new(0);
static RETURNED: Condvar = Condvar::new();

thread_local! {
    static HELD: Cell<usize> = const { Cell::new(0) };
}

/// A part of the budget, returned when dropped.
pub(crate) struct Reservation {
    bytes: usize,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Reservation {
    /// Waits until `bytes` fit, or, if they never would, until nothing else is being decoded.
    pub(super) fn take(bytes: usize) -> Result<Self> {
        // A thread that opens a picture while shrinking another would wait for itself.
        let nested = HELD.replace(HELD.get() + 1) > 0;
        let in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        let must_wait = |in_use: &mut usize| !nested && *in_use > 0 && *in_use + bytes > BUDGET;
        *(RETURNED.wait_while(in_use, must_wait)).unwrap_or_else(PoisonError::into_inner) += bytes;
        let reservation = Self {
            bytes,
            stays_on_its_thread: PhantomData,
        };
        // A decoder that is refused memory aborts, or blames the file.
        plimsoll_alloc::check_address_space(bytes)?;
        Ok(reservation)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        HELD.set(HELD.get() - 1);
        *IN_USE.lock().unwrap_or_else(PoisonError::into_inner) -= self.bytes;
        RETURNED.notify_all();
    }
}
