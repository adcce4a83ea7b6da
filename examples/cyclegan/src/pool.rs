use plimsoll::{Module, Result, Stash, Step, Tensor};

/// Earlier fakes, shown to a discriminator now and then so that it does not forget them.
#[derive(Module)]
pub struct ImagePool {
    capacity: usize,
    pictures: Stash,
}

impl ImagePool {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            pictures: Stash::default(),
        }
    }

    /// Stands in for `count` earlier fakes like this one, in a dry run.
    pub fn fill_with_blanks(&self, count: usize, like: &Tensor) -> Result<()> {
        let (device, dtype) = (like.device(), like.device().precision().dtype());
        let blanks = (0..count.min(self.capacity))
            .map(|_| Tensor::zeros(like.shape(), device)?.to_dtype(dtype));
        self.pictures.set(&blanks.collect::<Result<Vec<_>>>()?)
    }

    /// While filling, keeps and returns each fake. Once full, each has an even chance of trading
    /// places with a stored one.
    pub fn exchange<P>(&self, step: &Step<'_, P>, fakes: &Tensor) -> Result<Tensor> {
        if self.capacity == 0 {
            return Ok(fakes.detach());
        }
        let (mut stored, mut shown) = (self.pictures.get(), Vec::new());
        stored.truncate(self.capacity);
        for (sample, mut random) in step.random().into_iter().enumerate() {
            let mut fake = fakes.detach().narrow(0, sample, 1)?;
            if stored.len() < self.capacity {
                stored.push(fake.clone());
            } else if random.chance(0.5) {
                std::mem::swap(&mut fake, &mut stored[random.below(self.capacity)]);
            }
            shown.push(fake);
        }
        self.pictures.set(&stored)?;
        Tensor::concat(&shown, 0)
    }
}
