//! Padding, flipping, repeating and triangles, composed from other ops.

use crate::follow::as_for_whole_batch;
use crate::{Axis, Error, Result, Tensor};

/// What [`Tensor::pad`] puts beyond the ends of an axis.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum PadWith {
    /// This value.
    Constant(f64),
    /// The axis mirrored about its end elements. It must be longer than the padding.
    Reflect,
    /// The end elements.
    Replicate,
    /// The axis again, from its other end.
    Circular,
}

#[crate::locate_errors]
impl Tensor {
    /// Lengthens the last axes. As in PyTorch, `amounts` has a pair for each, from the last axis
    /// backwards: `[left, right, top, bottom]` for images.
    pub fn pad(&self, amounts: &[usize], with: PadWith) -> Result<Self> {
        self.doing("pad", || {
            let (pairs, odd) = amounts.as_chunks();
            if !odd.is_empty() || pairs.len() > self.shape().len() {
                return Err(Error::Shape(format!(
                    "{amounts:?} is not a pair for each of the last axes"
                )));
            }
            let axes = (0..self.shape().len()).rev().zip(pairs);
            (axes.filter(|(_, pair)| **pair != [0, 0]))
                .try_fold(self.clone(), |x, (axis, &pair)| x.padded(axis, pair, with))
        })
    }

    fn padded(&self, axis: usize, [before, after]: [usize; 2], with: PadWith) -> Result<Self> {
        if let PadWith::Constant(value) = with {
            return self.padded_with(axis, [before, after], value);
        }
        let len = self.shape()[axis];
        if len == 0 || (with == PadWith::Reflect && before.max(after) >= len) {
            return Err(Error::Shape(format!(
                "axis {axis} is too short to pad by {before} and {after} with {with:?}"
            )));
        }
        let (total, last) = (
            len.saturating_add(before).saturating_add(after),
            len as i64 - 1,
        );
        let places = Self::counting((before as i64).wrapping_neg(), 1, total, self.device())?;
        let sources = match with {
            PadWith::Reflect => last - (last - places.abs()?)?.abs()?,
            PadWith::Circular => places.remainder(last + 1),
            _ => places.clamp(0, last),
        };
        self.picked(axis, &sources?)
    }

    pub(super) fn padded_with(
        &self,
        axis: usize,
        [before, after]: [usize; 2],
        value: f64,
    ) -> Result<Self> {
        let filling = self.filled_like(value, &[])?;
        let margin = |len| {
            let mut shape = self.shape().to_vec();
            shape[axis] = len;
            filling.broadcast_to(&shape)
        };
        Self::concat(&[margin(before)?, self.clone(), margin(after)?], axis)
    }

    /// Reverses the elements along each of `axes`.
    pub fn flip(&self, axes: &[impl Axis]) -> Result<Self> {
        self.flipped(&self.axes("flip", axes)?)
    }

    fn flipped(&self, axes: &[usize]) -> Result<Self> {
        self.doing("flip", || {
            axes.iter().try_fold(self.clone(), |x, &axis| {
                let len = x.shape()[axis];
                x.picked(axis, &Self::counting(len as i64 - 1, -1, len, x.device())?)
            })
        })
    }

    /// Moves the elements `shift` places along `axis`. Those that leave one end come in at the other.
    pub fn roll(&self, shift: isize, axis: impl Axis) -> Result<Self> {
        let axis = self.axis("roll", axis)?;
        let len = self.shape()[axis];
        let moved = shift.rem_euclid(len.max(1) as isize) as usize;
        Self::concat(
            &[
                self.narrow(axis, len - moved, moved)?,
                self.narrow(axis, 0, len - moved)?,
            ],
            axis,
        )
    }

    /// Lays whole copies side by side, so many along each axis. More counts add leading axes.
    pub fn repeat(&self, counts: &[usize]) -> Result<Self> {
        self.doing("repeat", || {
            let Some(added) = counts.len().checked_sub(self.shape().len()) else {
                return Err(Error::Shape(format!(
                    "{counts:?} is not a count for each axis"
                )));
            };
            let mut shape = [&vec![1; added], self.shape()].concat();
            let mut x = self.reshape(&shape)?;
            for (axis, &count) in counts.iter().enumerate() {
                if as_for_whole_batch(count == 1) {
                    continue;
                }
                let [outer, rest] =
                    [&shape[..axis], &shape[axis..]].map(|lengths| lengths.iter().product());
                shape[axis] = shape[axis].saturating_mul(count);
                x = x
                    .reshape(&[outer, 1, rest])?
                    .broadcast_to(&[outer, count, rest])?
                    .reshape(&shape)?;
            }
            Ok(x)
        })
    }

    /// Zeroes what lies above a diagonal of the last two axes. The main one is 0, and the next above it 1.
    pub fn tril(&self, diagonal: i64) -> Result<Self> {
        self.triangle("tril", diagonal, |columns, edge| columns.gt(edge))
    }

    /// Zeroes what lies below a diagonal of the last two axes, numbered as for [`tril`](Self::tril).
    pub fn triu(&self, diagonal: i64) -> Result<Self> {
        self.triangle("triu", diagonal, |columns, edge| columns.lt(edge))
    }

    /// `is_cut` compares each column with the one where the diagonal crosses each row.
    fn triangle(
        &self,
        name: &str,
        diagonal: i64,
        is_cut: fn(Self, Self) -> Result<Self>,
    ) -> Result<Self> {
        self.doing(name, || {
            let &[.., rows, columns] = self.shape() else {
                return Err(Error::Shape("expected at least 2 axes".into()));
            };
            let edge = Self::counting(diagonal.min(columns as i64), 1, rows, self.device())?;
            let cut = is_cut(Self::arange(columns, self.device())?, edge.unsqueeze(1)?)?;
            self.masked_fill(&cut, 0)
        })
    }
}
