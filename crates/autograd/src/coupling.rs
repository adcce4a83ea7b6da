//! Marking the steps whose result depends on which samples run together.

use std::cell::Cell;

use plimsoll_tensor::scoped;

thread_local! {
    static CAUSE: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// Says that the running step computes something across its samples, as a contrastive loss does.
/// `cause` names that for the user. Batch norm calls this itself.
///
/// Splitting such a step changes its result. The trainer then keeps at least 4 samples together if
/// it can, and warns once; in exact mode it keeps the whole batch together.
pub fn couple_samples(cause: &'static str) {
    CAUSE.set(CAUSE.get().or(Some(cause)));
}

/// Runs `body`, and also returns the first thing in it that coupled samples.
pub fn find_coupling<T>(body: impl FnOnce() -> T) -> (T, Option<&'static str>) {
    scoped(&CAUSE, None, || (body(), CAUSE.get()))
}
