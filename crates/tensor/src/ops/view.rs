//! Views, which share their input's storage.

use std::ops::{Bound, RangeBounds};

use crate::follow::{Signature, as_for_whole_batch};
use crate::layout::PerAxis;
use crate::tensor::{Call, index_range, is_composing};
use crate::{Axes, Axis, Error, Linear, Position, Result, Tensor};

/// The most views that one tensor is split into.
const MOST_PARTS: usize = 1 << 20;

/// The length that [`Tensor::reshape`] works out from the others, which is PyTorch's -1.
pub const INFER: usize = usize::MAX;

#[crate::locate_errors]
impl Tensor {
    /// The same row-major sequence under another shape: a view where the layout allows. One length may be [`INFER`].
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        if shape.contains(&INFER) {
            return self.reshape(&self.inferred(shape)?);
        }
        let call = Call::of("reshape", &[self], &(), || Signature::Reshape(shape));
        call.gives_one(self.raw().reshape(shape)?, |g, before| g.reshape(before))
    }

    fn inferred(&self, shape: &[usize]) -> Result<Vec<usize>> {
        let known = || shape.iter().filter(|&&len| len != INFER);
        let count = known().fold(1_usize, |count, &len| count.saturating_mul(len));
        if known().count() + 1 == shape.len() && self.numel().checked_rem(count) == Some(0) {
            let fill = |&len| {
                if len == INFER {
                    self.numel() / count
                } else {
                    len
                }
            };
            return Ok(shape.iter().map(fill).collect());
        }
        let wanted = format!("{shape:?}").replace(&INFER.to_string(), "INFER");
        Err(Error::Shape(format!(
            "cannot reshape {:?} to {wanted}",
            self.shape()
        )))
    }

    /// Merges the axes from `first` to `last`. `flatten(1, -1)` makes each sample one row.
    pub fn flatten(&self, first: impl Axis, last: impl Axis) -> Result<Self> {
        if self.shape().is_empty() {
            return self.reshape(&[1])?.flatten(first, last);
        }
        self.merged(self.axis("flatten", first)?, self.axis("flatten", last)?)
    }

    fn merged(&self, first: usize, last: usize) -> Result<Self> {
        let mut shape = self.shape().to_vec();
        if first > last {
            return Err(Error::Shape(format!(
                "flatten of {shape:?}: axis {first} is after axis {last}"
            )));
        }
        shape.splice(first..=last, [self.shape()[first..=last].iter().product()]);
        self.reshape(&shape)
    }

    /// A view with a new axis of length 1, which has this number in the result.
    pub fn unsqueeze(&self, axis: impl Axis) -> Result<Self> {
        let mut shape = self.shape().to_vec();
        self.doing("unsqueeze", || {
            shape.insert(axis.among(shape.len() + 1)?, 1);
            self.reshape(&shape)
        })
    }

    /// A view without `axis` if that has length 1, and otherwise the same tensor.
    pub fn squeeze(&self, axis: impl Axis) -> Result<Self> {
        let (axis, mut shape) = (self.axis("squeeze", axis)?, self.shape().to_vec());
        if as_for_whole_batch(shape.remove(axis) != 1) {
            return Ok(self.clone());
        }
        self.reshape(&shape)
    }

    /// A view whose axis `i` is this tensor's `axes[i]`.
    pub fn permute(&self, axes: &[impl Axis]) -> Result<Self> {
        self.permuted(&self.axes("permute", axes)?)
    }

    /// A view with two axes swapped.
    pub fn transpose(&self, a: impl Axis, b: impl Axis) -> Result<Self> {
        self.swapped(self.axis("transpose", a)?, self.axis("transpose", b)?)
    }

    /// Swaps the last two axes.
    pub(super) fn transposed(&self) -> Result<Self> {
        self.swapped(self.shape().len() - 2, self.shape().len() - 1)
    }

    fn swapped(&self, a: usize, b: usize) -> Result<Self> {
        let mut axes = PerAxis::from_iter(0..self.shape().len());
        axes.swap(a, b);
        self.permuted(&axes)
    }

    fn permuted(&self, axes: &[usize]) -> Result<Self> {
        let call = Call::new("permute", &[self], &axes, |_| {
            let moves = axes.iter().enumerate();
            moves
                .fold(Axes::whole(), |all, (to, &from)| {
                    all.independent(&[Some(from)], to)
                })
                .linear(Linear::Jointly)
        });
        let y = self
            .raw()
            .permute(axes)
            .map_err(|error| error.context("permute"))?;
        let mut inverse: PerAxis = (0..axes.len()).collect();
        inverse.sort_by_key(|&axis| axes[axis]);
        call.gives_one(y, move |g, _| g.permuted(&inverse))
    }

    /// A view of `len` elements of `axis`, from `start`.
    pub fn narrow(&self, axis: impl Axis, start: usize, len: usize) -> Result<Self> {
        self.narrowed(self.axis("narrow", axis)?, start, len)
    }

    fn narrowed(&self, axis: usize, start: usize, len: usize) -> Result<Self> {
        let call = Call::of("narrow", &[self], &axis, || Signature::Narrow {
            axis,
            start,
            len,
        });
        let y = self
            .raw()
            .narrow(axis, start, len)
            .map_err(|error| error.context("narrow"))?;
        call.gives(y, move |g, to| {
            if is_composing() {
                return to.give(0, |input| {
                    g.padded_with(axis, [start, input.shape[axis] - start - len], 0.0)
                });
            }
            // The parts of a split share one gradient, so their backward passes together cost one tensor's.
            to.add_to(0, |so_far, input| {
                let total = match so_far {
                    Some(total) => total.into_raw().add_at(axis, start, g.raw()),
                    None => g.raw().among_zeros(axis, [start, 1, input.shape[axis]]),
                };
                total.map(Self::from_raw)
            })
        })
    }

    /// A view of a range of `axis`. As in Python, a negative bound counts from the end, and one
    /// past either end stops there: `x.slice(1, ..-1)` is `x[:, :-1]`.
    pub fn slice<I: Position>(&self, axis: impl Axis, range: impl RangeBounds<I>) -> Result<Self> {
        self.slice_step(axis, range, 1)
    }

    /// As [`slice`](Self::slice), taking every `step`th element: `x.slice_step(0, 1.., 2)` is `x[1::2]`.
    pub fn slice_step<I: Position>(
        &self,
        axis: impl Axis,
        range: impl RangeBounds<I>,
        step: usize,
    ) -> Result<Self> {
        let bounds = [range.start_bound(), range.end_bound()]
            .map(|bound| bound.map(|index| index.widened()));
        self.sliced(self.axis("slice", axis)?, bounds, step)
    }

    fn sliced(&self, axis: usize, bounds: [Bound<i128>; 2], step: usize) -> Result<Self> {
        let range = index_range(bounds, self.shape()[axis]);
        let x = self.narrowed(axis, range.start, range.len())?;
        if step == 1 {
            Ok(x)
        } else {
            x.stepped(axis, step)
        }
    }

    fn stepped(&self, axis: usize, step: usize) -> Result<Self> {
        let call = self.stepping(axis, step);
        let y = self.doing("slice", || self.raw().step_by(axis, step))?;
        call.gives_one(y, move |g, before| {
            let spread = g.raw().among_zeros(axis, [0, step, before[axis]])?;
            g.stepping(axis, step)
                .gives_one(spread, move |g, _| g.stepped(axis, step))
        })
    }

    fn stepping(&self, axis: usize, step: usize) -> Call {
        Call::new("slice", &[self], &(axis, step), |shapes| {
            Axes::along(shapes, &[axis]).linear(Linear::Jointly)
        })
    }

    /// A view of one slice of `axis`, which is dropped. A negative index counts from the end.
    pub fn select(&self, axis: impl Axis, index: impl Position) -> Result<Self> {
        let axis = self.axis("select", axis)?;
        let index = self.doing("select", || index.within(self.shape()[axis]))?;
        self.narrowed(axis, index, 1)?.squeeze(axis)
    }

    /// Views of `len` elements of `axis` each, and a shorter last one for what is left.
    pub fn split(&self, len: usize, axis: impl Axis) -> Result<Vec<Self>> {
        self.parts("split", len, self.axis("split", axis)?)
    }

    /// Splits `axis` into at most `count` views, as long as one another but for the last.
    pub fn chunk(&self, count: usize, axis: impl Axis) -> Result<Vec<Self>> {
        let axis = self.axis("chunk", axis)?;
        let len = if count == 0 {
            0
        } else {
            self.shape()[axis].div_ceil(count).max(1)
        };
        self.parts("chunk", len, axis)
    }

    /// Splits `axis` into as many equal views as the pattern has: `let [q, k, v] = x.chunks(-1)?`.
    pub fn chunks<const N: usize>(&self, axis: impl Axis) -> Result<[Self; N]> {
        let axis = self.axis("chunks", axis)?;
        let is_even = self.shape()[axis].is_multiple_of(N);
        let parts = self.chunk(N, axis)?.try_into().ok().filter(|_| is_even);
        parts.ok_or_else(|| {
            Error::Shape(format!(
                "chunks of {:?}: axis {axis} does not make {N} equal parts",
                self.shape()
            ))
        })
    }

    fn parts(&self, name: &str, len: usize, axis: usize) -> Result<Vec<Self>> {
        let whole = self.shape()[axis];
        if len == 0 || whole.div_ceil(len) > MOST_PARTS {
            return Err(Error::Input(format!(
                "{name} of {:?}: axis {axis} must make from 1 to {MOST_PARTS} parts",
                self.shape()
            )));
        }
        let starts = (0..whole.max(1)).step_by(len);
        starts
            .map(|start| self.narrowed(axis, start, len.min(whole - start)))
            .collect()
    }

    /// A view that repeats the elements to fill `shape`, by NumPy's rule.
    #[doc(alias = "expand")]
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let call = Call::of("broadcast_to", &[self], &(), || Signature::Broadcast(shape));
        call.gives_one(self.raw().broadcast_to(shape)?, |g, _| Ok(g))
    }
}
