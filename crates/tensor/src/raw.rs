use std::fmt;
use std::sync::Arc;

use crate::residency::Value;
use crate::{DType, Device, Layout, Order, Result, Usage, is_rehearsing};

/// An immutable array on a device, without a gradient. Clones and views share storage.
#[derive(Clone)]
pub struct RawTensor {
    value: Arc<Value>,
    layout: Layout,
    /// What errors call it, and its views.
    name: Option<Arc<str>>,
}

impl RawTensor {
    /// Where the elements lie.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.layout.dtype()
    }

    /// The device that holds the elements.
    pub fn device(&self) -> &Device {
        &self.value.device
    }

    /// What this tensor shares with its clones and views alone, unless a rehearsal made it.
    pub fn storage_id(&self) -> Option<u64> {
        self.value.id
    }

    /// The same tensor, under a name for errors to give, such as "parameter head.weight".
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// The same storage, as a new tensor.
    pub(crate) fn with_layout(self, layout: Layout) -> Self {
        Self::new(self.value, layout)
    }

    pub(crate) fn describe(&self) -> String {
        format!(
            "{} {:?}",
            self.name.as_deref().unwrap_or("a tensor"),
            self.shape()
        )
    }

    /// Books this tensor's storage under another kind of use.
    pub fn book_as(&self, usage: Usage) {
        self.value.book_as(usage);
    }

    /// Says that this view will soon be read, in case it lies in a file.
    pub(crate) fn read_ahead(&self) {
        self.value.read_ahead(&self.layout.without_repeats());
    }

    /// A view with the axes in another order.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        Ok(self.view(self.layout.permute(axes)?))
    }

    /// A view of `len` elements of one axis.
    pub fn narrow(&self, axis: usize, start: usize, len: usize) -> Result<Self> {
        Ok(self.view(self.layout.narrow(axis, start, len)?))
    }

    /// A view of every `step`th element of one axis, from the first.
    pub fn step_by(&self, axis: usize, step: usize) -> Result<Self> {
        Ok(self.view(self.layout.step_by(axis, step)?))
    }

    /// A view that repeats the elements to fill `shape`.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        Ok(self.view(self.layout.broadcast_to(shape)?))
    }

    /// A view with length 1 along each axis that only repeats an element.
    pub(crate) fn without_repeats(&self) -> Self {
        self.view(self.layout.without_repeats())
    }

    /// Undoes [`without_repeats`](Self::without_repeats).
    pub(crate) fn repeated_to(self, shape: &[usize]) -> Result<Self> {
        if self.shape() == shape {
            return Ok(self);
        }
        self.broadcast_to(shape)
    }

    /// The same row-major sequence under another shape: a view where the layout allows.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        match self.layout.reshape(shape)? {
            Some(layout) => Ok(self.view(layout)),
            None => self
                .dense_in(&Order::row_major(self.shape().len()))?
                .reshape(shape),
        }
    }

    /// The elements along one axis, in the order in which they lie.
    pub fn flat(&self) -> Result<Self> {
        self.permute(&self.layout.order().0)?
            .reshape(&[self.layout.count()])
    }

    /// The same values side by side in this order, copied only if they are not already.
    pub fn dense_in(&self, order: &Order) -> Result<Self> {
        if self.layout.is_dense_in(order) {
            return Ok(self.clone());
        }
        self.copy_in(order)
    }

    /// The same values in the [standard order](Order::standard).
    pub fn standard(&self) -> Result<Self> {
        self.dense_in(&Order::standard(self.shape().len()))
    }

    /// The same values, dense in this order and the whole of their storage, booked for keeping.
    /// A view is copied, so that it does not keep a larger tensor alive, and so is a tensor
    /// that is already kept for something else.
    pub fn kept_as(&self, usage: Usage, order: &Order) -> Result<Self> {
        let is_free_to_book = [usage, Usage::Activations].contains(&self.value.usage());
        let kept = if self.fills_storage() && is_free_to_book {
            self.dense_in(order)?
        } else {
            self.copy_in(order)?
        };
        kept.value.settle()?;
        kept.book_as(usage);
        Ok(kept)
    }

    fn fills_storage(&self) -> bool {
        self.layout.count() == self.value.count && self.layout.is_dense_in(&self.layout.order())
    }

    /// Whether an op could take over this tensor's buffer.
    pub fn is_exclusive(&self) -> bool {
        Arc::strong_count(&self.value) == 1 && self.fills_storage()
    }

    /// Moves to a buffer of its own unless it has one, so that an update needs no memory.
    pub fn make_exclusive(&mut self) -> Result<()> {
        if is_rehearsing() {
            return Ok(());
        }
        while !(self.fills_storage() && self.value.claim()) {
            let copy = self.copy_in(&self.layout.order())?;
            copy.book_as(self.value.usage());
            *self = copy;
        }
        self.value.settle()
    }

    /// A dense tensor that is the whole of `value`.
    pub(crate) fn new(value: Arc<Value>, layout: Layout) -> Self {
        Self {
            value,
            layout,
            name: None,
        }
    }

    pub(crate) fn value(&self) -> &Arc<Value> {
        &self.value
    }

    fn view(&self, layout: Layout) -> Self {
        Self {
            value: Arc::clone(&self.value),
            layout,
            name: self.name.clone(),
        }
    }
}

impl fmt::Debug for RawTensor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{:?}{:?} on {}",
            self.layout.dtype(),
            self.shape(),
            self.device()
        )
    }
}
