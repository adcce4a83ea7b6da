//! What an op finds without being passed it: its layer, and what it may do when memory is short.

use std::cell::Cell;
use std::sync::Arc;
use std::thread::LocalKey;

use crate::{Usage, rehearsal};

thread_local! {
    static LAYER: Cell<Option<Arc<str>>> = const { Cell::new(None) };
    static EVICTABLE: Cell<Evictable> = const { Cell::new(Evictable::Anything) };
}

/// Runs `body` as part of the layer with this path.
pub fn in_layer<T>(path: Option<Arc<str>>, body: impl FnOnce() -> T) -> T {
    scoped(&LAYER, path, body)
}

/// The path of the layer that is running, if it has one.
pub fn current_layer() -> Option<Arc<str>> {
    peek(&LAYER)
}

/// What may be evicted to meet a request. A caller with a cheaper remedy allows less.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evictable {
    /// A shortage is an error.
    Nothing,
    /// What a smaller micro-batch would not shrink.
    AllButActivations,
    /// The default.
    Anything,
}

impl Evictable {
    /// Runs `body` under this rule.
    pub fn during<T>(self, body: impl FnOnce() -> T) -> T {
        scoped(&EVICTABLE, self, body)
    }

    pub(crate) fn now() -> Self {
        EVICTABLE.get()
    }

    pub(crate) fn includes(self, usage: Usage) -> bool {
        self == Self::Anything || (self == Self::AllButActivations && usage != Usage::Activations)
    }
}

pub(crate) fn may_evict() -> bool {
    Evictable::now() != Evictable::Nothing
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
