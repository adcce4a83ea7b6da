//! A data set from a closure.

use plimsoll_tensor::Result;

use crate::{Dataset, Random};

/// A [`Dataset`] of `len` samples, each of which `sample` makes from its index.
pub fn from_fn<S: Send + 'static>(
    len: usize,
    sample: impl Fn(usize, &mut Random) -> Result<S> + Send + Sync + 'static,
) -> impl Dataset<Sample = S> {
    FromFn(len, sample)
}

struct FromFn<F>(usize, F);

impl<S, F> Dataset for FromFn<F>
where
    S: Send + 'static,
    F: Fn(usize, &mut Random) -> Result<S> + Send + Sync + 'static,
{
    type Sample = S;

    fn len(&self) -> usize {
        self.0
    }

    fn sample(&self, index: usize, random: &mut Random) -> Result<S> {
        self.1(index, random)
    }
}
