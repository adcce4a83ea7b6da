use plimsoll_nn::{Module, Walk};
use plimsoll_tensor::{Error, Result, Stash, Tensor, follow};

use crate::Step;

const NAME: &str = "the image pool";

/// Earlier fakes, shown to a discriminator now and then so that it does not forget them
/// (Shrivastava et al., 2017). Make it a field of the model, and checkpoints hold it.
///
/// Samples go through it one at a time, in the order of the batch, so a step that uses it once can
/// be split. Each [rank](plimsoll_tensor::Rank) has a pool of its own.
#[derive(Debug)]
pub struct ImagePool {
    capacity: usize,
    pictures: Stash,
}

impl Module for ImagePool {
    fn visit(&self, walk: &mut Walk) {
        walk.child("pictures", &self.pictures);
    }
}

impl ImagePool {
    /// An empty pool for so many pictures. With 0 it hands every fake straight back.
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            pictures: Stash::default(),
        }
    }

    /// Stands in for `count` earlier fakes of this shape, with one sample, in a dry run.
    pub fn fill_with_blanks(&self, count: usize, like: &Tensor) -> Result<()> {
        let (device, dtype) = (like.device(), like.device().precision().dtype());
        let blanks = (0..count.min(self.capacity))
            .map(|_| Tensor::zeros(like.shape(), device)?.to_dtype(dtype));
        self.pictures.set(&blanks.collect::<Result<Vec<_>>>()?)
    }

    /// Takes a fake for each sample, and gives a detached one back. While filling, it keeps and
    /// returns each. Once full, each has an even chance of trading places with a stored one.
    pub fn exchange<P>(&self, step: &Step<'_, P>, fakes: &Tensor) -> Result<Tensor> {
        let (fakes, samples) = (fakes.detach(), step.places().len());
        if fakes.shape().first() != Some(&samples) {
            return Err(Error::Shape(format!(
                "{NAME}: expected a fake for each of {samples} samples, but got {:?}",
                fakes.shape()
            )));
        }
        if self.capacity == 0 {
            return Ok(fakes);
        }
        follow::in_order(NAME, &self.pictures, &fakes, || {
            let (mut stored, mut shown) = (self.pictures.get(), Vec::new());
            stored.truncate(self.capacity);
            for (sample, mut random) in step.random().into_iter().enumerate() {
                let mut fake = fakes.narrow(0, sample, 1)?;
                if stored.len() < self.capacity {
                    stored.push(fake.clone());
                } else if random.chance(0.5) {
                    std::mem::swap(&mut fake, &mut stored[random.below(self.capacity)]);
                }
                shown.push(fake);
            }
            self.pictures.set(&stored)?;
            Tensor::concat(&shown, 0)
        })
    }
}
