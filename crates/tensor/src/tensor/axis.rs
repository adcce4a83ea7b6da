use std::ops::{Bound, Range};

use crate::{Error, Result, Tensor};

/// The number of an axis. A negative one counts from the end, so -1 is the last.
pub trait Axis: Copy + sealed::Number {}

/// A place along an axis. A negative one counts from the end, so -1 is the last.
pub trait Position: Copy + sealed::Number {}

fn from_start(number: i128, len: usize) -> i128 {
    if number < 0 {
        number + len as i128
    } else {
        number
    }
}

fn place(number: i128, len: usize) -> Option<usize> {
    (usize::try_from(from_start(number, len)).ok()).filter(|&place| place < len)
}

/// The part of an axis that lies between two bounds.
pub(crate) fn index_range([start, end]: [Bound<i128>; 2], len: usize) -> Range<usize> {
    let edge = |index, past: i128| (from_start(index, len) + past).clamp(0, len as i128) as usize;
    let start = match start {
        Bound::Included(index) => edge(index, 0),
        Bound::Excluded(index) => edge(index, 1),
        Bound::Unbounded => 0,
    };
    let end = match end {
        Bound::Included(index) => edge(index, 1),
        Bound::Excluded(index) => edge(index, 0),
        Bound::Unbounded => len,
    };
    start..end.max(start)
}

impl Tensor {
    /// The place of one of this tensor's axes. An error names `op`.
    pub(crate) fn axis(&self, op: &str, axis: impl Axis) -> Result<usize> {
        self.doing(op, || axis.among(self.shape().len()))
    }

    /// The places of several of this tensor's axes, which must differ.
    pub(crate) fn axes(&self, op: &str, axes: &[impl Axis]) -> Result<Vec<usize>> {
        let mut places = Vec::new();
        for &axis in axes {
            let place = self.axis(op, axis)?;
            if places.contains(&place) {
                return self.doing(op, || {
                    Err(Error::Shape(format!("axis {place} is named twice")))
                });
            }
            places.push(place);
        }
        Ok(places)
    }
}

mod sealed {
    use super::{Error, Result, place};

    pub trait Number: Sized {
        fn widened(self) -> i128;

        /// Its place among so many axes.
        fn among(self, axes: usize) -> Result<usize> {
            let axis = self.widened();
            place(axis, axes)
                .ok_or_else(|| Error::Shape(format!("there is no axis {axis} among {axes}")))
        }

        /// Its place along an axis of this length.
        fn within(self, len: usize) -> Result<usize> {
            let index = self.widened();
            place(index, len)
                .ok_or_else(|| Error::Input(format!("index {index} is outside an axis of {len}")))
        }
    }
}

macro_rules! axes {
    ($($number:ty),*) => {$(
        impl Axis for $number {}
        impl Position for $number {}

        impl sealed::Number for $number {
            fn widened(self) -> i128 {
                self as i128
            }
        }
    )*};
}

axes!(usize, i32, i64, isize);
