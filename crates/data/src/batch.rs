//! Batches that the trainer can split. Only the piece in hand goes onto the device.

use std::ops::Range;

use plimsoll_tensor::{Device, Error, Result, Tensor};

/// Samples that can be taken a stretch at a time: a tensor along its first axis, a `Vec` of
/// [`Sample`]s, or a tuple of batches.
pub trait Batch {
    /// What a step's closure gets for a micro-batch.
    type Piece;

    /// The number of samples.
    fn samples(&self) -> Result<usize>;

    /// The places of the samples that this process holds, which is all of them except in a
    /// [`Share`](crate::Share).
    fn held_places(&self) -> Result<Range<usize>> {
        Ok(0..self.samples()?)
    }

    /// Where a loader took it from, which all ranks must agree on.
    #[doc(hidden)]
    fn origins(&self) -> Vec<String> {
        Vec::new()
    }

    /// These samples, ready for `device`.
    fn piece(&self, places: Range<usize>, device: &Device) -> Result<Self::Piece>;
}

/// One item of a [`Dataset`](crate::Dataset), on the host.
pub trait Sample {
    /// Several of them on a device.
    type Stacked;

    /// Puts samples together along a new first axis.
    fn stack(samples: &[&Self], device: &Device) -> Result<Self::Stacked>;
}

impl Batch for Tensor {
    type Piece = Self;

    fn samples(&self) -> Result<usize> {
        self.raw().layout().len_of(0)
    }

    fn piece(&self, places: Range<usize>, _: &Device) -> Result<Self> {
        self.narrow(0, places.start, places.len())
    }
}

impl<S: Sample> Batch for Vec<S> {
    type Piece = S::Stacked;

    fn samples(&self) -> Result<usize> {
        Ok(self.len())
    }

    fn piece(&self, places: Range<usize>, device: &Device) -> Result<S::Stacked> {
        let samples = self.get(places.clone()).ok_or_else(|| {
            Error::Shape(format!(
                "a batch of {} has no samples {places:?}",
                self.len()
            ))
        })?;
        S::stack(&samples.iter().collect::<Vec<_>>(), device)
    }
}

/// Numbers stack into a tensor `[samples]`.
impl Sample for f32 {
    type Stacked = Tensor;

    fn stack(samples: &[&Self], device: &Device) -> Result<Tensor> {
        let values: Vec<_> = samples.iter().map(|&&value| value).collect();
        Tensor::from_slice(&values, &[values.len()], device)
    }
}

macro_rules! tuples {
    ($(($($member:ident $position:tt),+))*) => {$(
        impl<$($member: Batch),+> Batch for ($($member,)+) {
            type Piece = ($($member::Piece,)+);

            fn samples(&self) -> Result<usize> {
                let counts = [$(self.$position.samples()?),+];
                if counts.iter().any(|&count| count != counts[0]) {
                    return Err(Error::Shape(format!("the parts of a batch have {counts:?} samples")));
                }
                Ok(counts[0])
            }

            fn held_places(&self) -> Result<Range<usize>> {
                let held = [$(self.$position.held_places()?),+];
                Ok(held.into_iter().min_by_key(Range::len).unwrap_or_default())
            }

            fn origins(&self) -> Vec<String> {
                [$(self.$position.origins()),+].concat()
            }

            fn piece(&self, places: Range<usize>, device: &Device) -> Result<Self::Piece> {
                Ok(($(self.$position.piece(places.clone(), device)?,)+))
            }
        }

        impl<$($member: Sample),+> Sample for ($($member,)+) {
            type Stacked = ($($member::Stacked,)+);

            fn stack(samples: &[&Self], device: &Device) -> Result<Self::Stacked> {
                Ok(($($member::stack(&samples.iter().map(|sample| &sample.$position).collect::<Vec<_>>(), device)?,)+))
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
