use plimsoll::{nn::*, prelude::*};

#[model]
impl Model {
    pub fn new([pixels, hidden, latent]: [usize; 3], dev: &Device) -> Result<Self> {
        Ok(Self {
            encoder: Linear::new(pixels, hidden, dev)?,
            mean: Linear::new(hidden, latent, dev)?,
            log_var: Linear::new(hidden, latent, dev)?,
            expand: Linear::new(latent, hidden, dev)?,
            decoder: Linear::new(hidden, pixels, dev)?,
        })
    }

    fn encode(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        let hidden = x.apply(&self.encoder)?.relu()?;
        Ok((hidden.apply(&self.mean)?, hidden.apply(&self.log_var)?))
    }

    fn decode(&self, z: &Tensor) -> Result<Tensor> {
        z.apply(&self.expand)?.relu().apply(&self.decoder)
    }

    pub fn loss(&self, images: &Tensor, noise: &Tensor) -> Result<Tensor> {
        let x = images.flatten(1, -1)?;
        let (mean, log_var) = self.encode(&x)?;
        let logits = self.decode(&math!(mean + noise * (0.5 * log_var).exp())?)?;
        let error = loss::each::bce_with_logits(&logits, &x)?.sum()?;
        let divergence = math!(-0.5 * (1 + log_var - mean.square() - log_var.exp()).sum())?;
        math!((error + divergence) / x.shape()[0])
    }
}
