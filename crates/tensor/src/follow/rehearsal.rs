//! Running a closure only to see its calls.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::context::{get, scoped};
use crate::{Device, Error, Evictable, Result, is_rehearsing};

use super::pass::{Pass, Side};

/// What a rehearsal really computes. A closure may cache a mask or an encoded prompt on its first
/// run, and must then not be left holding a tensor that has no values.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Computes {
    Nothing,
    /// What comes from no weight either, and so is cheap even for the whole batch.
    Constants,
    AllButSamples,
}

/// Lets a closure fill its caches before it is rehearsed. `body` runs it on so few `samples` that
/// this costs little. If it fails, so will a rehearsal.
pub fn warm_up(device: &Device, samples: usize, body: &dyn Fn() -> Result<()>) {
    if !is_rehearsing() {
        let side = Side::Whole(samples, Vec::new());
        let _ = Pass::run(side, Computes::AllButSamples, || {
            crate::rehearse(device, || without_panic(body))
        });
    }
}

/// Constants are computed if there is room.
pub(super) fn rehearse(
    device: &Device,
    side: &dyn Fn() -> Side,
    body: &dyn Fn() -> Result<()>,
) -> (Pass, Result<()>) {
    let attempt = |computes| {
        Pass::run(side(), computes, || {
            Evictable::Nothing.during(|| crate::rehearse(device, || without_panic(body)))
        })
    };
    match attempt(if is_rehearsing() {
        Computes::Nothing
    } else {
        Computes::Constants
    }) {
        (_, Err(error)) if error.out_of_memory().is_some() => attempt(Computes::Nothing),
        outcome => outcome,
    }
}

/// A rehearsal has no values to read, and tries sizes that may never run. A closure that unwraps a
/// read or asserts a size has done nothing wrong, so its panic is neither shown nor passed on.
fn without_panic(body: &dyn Fn() -> Result<()>) -> Result<()> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if cfg!(panic = "abort") || !get(|it| &it.hides_panics) {
                usual(info);
            }
        }));
    });
    let outcome = scoped(
        |it| &it.hides_panics,
        true,
        || panic::catch_unwind(AssertUnwindSafe(body)),
    );
    outcome.unwrap_or_else(|payload| {
        let text = (payload.downcast_ref::<String>().map(String::as_str))
            .or(payload.downcast_ref().copied());
        Err(Error::Input(text.unwrap_or("it panicked").into()))
    })
}
