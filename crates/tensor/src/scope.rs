//! What an op finds without being passed it: its layer, and what it may do when memory is short.

use std::cell::Cell;
use std::sync::Arc;
use std::thread::LocalKey;

use crate::rehearsal;

thread_local! {
    static LAYER: Cell<Option<Arc<str>>> = const { Cell::new(None) };
    static MAY_EVICT: Cell<bool> = const { Cell::new(true) };
}

/// Runs `body` as part of the layer with this path.
pub fn in_layer<T>(path: Option<Arc<str>>, body: impl FnOnce() -> T) -> T {
    scoped(&LAYER, path, body)
}

/// The path of the layer that is running, if it has one.
pub fn current_layer() -> Option<Arc<str>> {
    peek(&LAYER)
}

/// Runs `body` so that a shortage is an error, for a caller that has a cheaper remedy.
pub fn without_eviction<T>(body: impl FnOnce() -> T) -> T {
    scoped(&MAY_EVICT, false, body)
}

pub(crate) fn may_evict() -> bool {
    MAY_EVICT.get()
}

/// Whether ops only count memory just now, and their results hold nothing.
pub fn is_rehearsing() -> bool {
    rehearsal::current().is_some()
}

/// Sets a thread's variable for the length of `body`, even if that panics.
pub fn scoped<V: 'static, T>(
    variable: &'static LocalKey<Cell<V>>,
    value: V,
    body: impl FnOnce() -> T,
) -> T {
    struct Restore<V: 'static>(&'static LocalKey<Cell<V>>, Option<V>);

    impl<V> Drop for Restore<V> {
        fn drop(&mut self) {
            if let Some(outer) = self.1.take() {
                self.0.set(outer);
            }
        }
    }

    let _restore = Restore(variable, Some(variable.replace(value)));
    body()
}

/// A clone of what a [`scoped`] variable holds.
pub fn peek<V: Clone>(variable: &'static LocalKey<Cell<Option<V>>>) -> Option<V> {
    let value = variable.take();
    variable.set(value.clone());
    value
}
