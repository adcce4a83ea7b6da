//! Indexing several axes in one call.

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use crate::{Error, Position, Result, Tensor};

/// What [`Tensor::index`] takes for one axis: a place, a range of places, or a `&Tensor` of them.
pub trait Indexer: sealed::One {}

/// One [`Indexer`], or a tuple of up to six.
pub trait Indexers: sealed::Several {}

mod sealed {
    use super::{Result, Tensor};

    pub trait One {
        const IS_TENSOR: bool = false;

        fn take(self, x: &Tensor, axis: usize) -> Result<Tensor>;
    }

    pub trait Several {
        fn take_all(self, x: &Tensor) -> Result<Tensor>;
    }
}

use sealed::{One, Several};

#[crate::locate_errors]
impl Tensor {
    /// Indexes the leading axes as Python does: `x.index((.., 0, 1..))` is `x[:, 0, 1:]`. A place drops
    /// its axis, and a negative one counts from the end. One of the indices may be a tensor of places, none of them negative.
    pub fn index(&self, indices: impl Indexers) -> Result<Self> {
        indices.take_all(self)
    }
}

impl<I: One> Indexer for I {}
impl<I: Several> Indexers for I {}

impl<P: Position> One for P {
    fn take(self, x: &Tensor, axis: usize) -> Result<Tensor> {
        x.select(axis, self)
    }
}

impl One for RangeFull {
    fn take(self, x: &Tensor, axis: usize) -> Result<Tensor> {
        x.axis("index", axis).map(|_| x.clone())
    }
}

impl One for &Tensor {
    const IS_TENSOR: bool = true;

    fn take(self, x: &Tensor, axis: usize) -> Result<Tensor> {
        x.index_select(axis, self)
    }
}

macro_rules! ranges {
    ($($range:ident),*) => {$(
        impl<P: Position> One for $range<P> {
            fn take(self, x: &Tensor, axis: usize) -> Result<Tensor> {
                x.slice(axis, self)
            }
        }
    )*};
}

ranges!(Range, RangeFrom, RangeTo, RangeInclusive, RangeToInclusive);

impl<I: Indexer> Several for I {
    fn take_all(self, x: &Tensor) -> Result<Tensor> {
        self.take(x, 0)
    }
}

/// The last axis goes first, so that those before it keep their numbers.
macro_rules! tuples {
    ($(($($member:ident),+) [$($axis:tt)+];)*) => {$(
        impl<$($member: Indexer),+> Several for ($($member,)+) {
            fn take_all(self, x: &Tensor) -> Result<Tensor> {
                if [$(usize::from($member::IS_TENSOR)),+].iter().sum::<usize>() > 1 {
                    return Err(Error::Input("index takes at most one tensor; for pairs of places, use gather".into()));
                }
                Ok(x.clone())$(.and_then(|x| self.$axis.take(&x, $axis)))+
            }
        }
    )*};
}

tuples! {
    (A, B) [1 0];
    (A, B, C) [2 1 0];
    (A, B, C, D) [3 2 1 0];
    (A, B, C, D, E) [4 3 2 1 0];
    (A, B, C, D, E, F) [5 4 3 2 1 0];
}
