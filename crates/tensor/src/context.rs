//! All that an op or a layer finds without being passed it. Each thread has one context, and a part
//! of it changes for the length of a closure.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::Arc;

use crate::follow::Pass;
use crate::label::Outputs;
use crate::random_stream::Stream;
use crate::rehearsal::Rehearsal;
use crate::{Transaction, Usage};

pub(crate) struct Context {
    pub(crate) is_recording: Cell<bool>,
    is_training: Cell<bool>,
    moves_statistics: Cell<bool>,
    pub(crate) stream: Cell<Stream>,
    layer: Cell<Option<Arc<str>>>,
    evictable: Cell<Evictable>,
    /// The bytes past which a smaller micro-batch is the cheaper remedy.
    pub(crate) most_activations: Cell<Option<usize>>,
    pub(crate) transaction: Cell<Option<Transaction>>,
    pub(crate) rehearsal: Cell<Option<Rc<Rehearsal>>>,
    /// What a summary has seen of the layers.
    pub(crate) watched: Cell<Option<Rc<RefCell<Outputs>>>>,
    pub(crate) pass: Cell<Option<Rc<RefCell<Pass>>>>,
    /// Whether ops report to the pass just now.
    pub(crate) is_following: Cell<bool>,
    pub(crate) is_taking_piece: Cell<bool>,
    pub(crate) hides_panics: Cell<bool>,
}

thread_local! {
    // It owns nothing outside a scope, and every op reads it, which is faster without a destructor.
    static CONTEXT: ManuallyDrop<Context> = const {
        ManuallyDrop::new(Context {
            is_recording: Cell::new(true),
            is_training: Cell::new(true),
            moves_statistics: Cell::new(true),
            stream: Cell::new(Stream::seeded(0)),
            layer: Cell::new(None),
            evictable: Cell::new(Evictable::Anything), most_activations: Cell::new(None),
            transaction: Cell::new(None),
            rehearsal: Cell::new(None),
            watched: Cell::new(None),
            pass: Cell::new(None),
            is_following: Cell::new(false),
            is_taking_piece: Cell::new(false),
            hides_panics: Cell::new(false),
        })
    };
}

type Part<V> = fn(&Context) -> &Cell<V>;

#[inline]
pub(crate) fn get<V: Copy>(part: Part<V>) -> V {
    CONTEXT.with(|context| part(context).get())
}

/// Gives what was there.
#[inline]
pub(crate) fn set<V>(part: Part<V>, value: V) -> V {
    CONTEXT.with(|context| part(context).replace(value))
}

#[inline]
pub(crate) fn peek<V: Clone>(part: Part<Option<V>>) -> Option<V> {
    let value = set(part, None);
    set(part, value.clone());
    value
}

/// Undoes a change to the context when it is dropped, as in a panic too.
pub(crate) struct Scope<V>(Part<V>, Option<V>);

impl<V> Scope<V> {
    #[inline]
    pub(crate) fn enter(part: Part<V>, value: V) -> Self {
        Self(part, Some(set(part, value)))
    }
}

impl<V> Drop for Scope<V> {
    #[inline]
    fn drop(&mut self) {
        self.1.take().map(|outer| set(self.0, outer));
    }
}

#[inline]
pub(crate) fn scoped<V, T>(part: Part<V>, value: V, body: impl FnOnce() -> T) -> T {
    let _scope = Scope::enter(part, value);
    body()
}

/// Runs `body` without recording anything for gradients.
pub fn no_grad<T>(body: impl FnOnce() -> T) -> T {
    scoped(|it| &it.is_recording, false, body)
}

/// Runs `body` recording for gradients, even inside [`no_grad`] or a trainer's evaluation.
pub fn enable_grad<T>(body: impl FnOnce() -> T) -> T {
    scoped(|it| &it.is_recording, true, body)
}

/// Runs `body` with layers in evaluation mode, in which dropout does nothing and batch norm goes
/// by its running statistics.
pub fn eval_mode<T>(body: impl FnOnce() -> T) -> T {
    scoped(|it| &it.is_training, false, body)
}

/// Runs `body` with layers in training mode, which is the default.
pub fn train_mode<T>(body: impl FnOnce() -> T) -> T {
    scoped(|it| &it.is_training, true, body)
}

/// Runs `body` so that batch norm leaves its running statistics alone. In training mode it still
/// normalises by the batch. Use it for a forward pass that repeats another.
pub fn frozen_statistics<T>(body: impl FnOnce() -> T) -> T {
    scoped(|it| &it.moves_statistics, false, body)
}

pub(crate) fn is_moving_statistics() -> bool {
    get(|it| &it.moves_statistics)
}

/// Whether layers are in training mode.
pub fn is_training() -> bool {
    get(|it| &it.is_training)
}

pub(crate) fn is_recording() -> bool {
    get(|it| &it.is_recording)
}

/// Runs `body` as part of the layer with this path.
pub(crate) fn in_layer<T>(path: Option<Arc<str>>, body: impl FnOnce() -> T) -> T {
    scoped(|it| &it.layer, path, body)
}

pub(crate) fn current_layer() -> Option<Arc<str>> {
    peek(|it| &it.layer)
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
        scoped(|it| &it.evictable, self, body)
    }

    pub(crate) fn now() -> Self {
        get(|it| &it.evictable)
    }

    pub(crate) fn includes(self, usage: Usage) -> bool {
        self == Self::Anything || (self == Self::AllButActivations && usage != Usage::Activations)
    }
}

pub(crate) fn may_evict() -> bool {
    Evictable::now() != Evictable::Nothing
}
