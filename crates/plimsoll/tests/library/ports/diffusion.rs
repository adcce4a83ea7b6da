use plimsoll::{nn::*, prelude::*};

#[model]
impl Attention {
    fn new(width: usize, dev: &Device) -> Result<Self> {
        Ok(Self {
            norm: GroupNorm::new(2, width, dev)?,
            qkv: Conv2d::new(width, 3 * width, 1, dev)?,
            out: Conv2d::new(width, width, 1, dev)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let qkv = x.apply(&self.norm).apply(&self.qkv)?.flatten(2, -1)?;
        let ([q, k, v], root) = (qkv.chunks(1)?, (x.shape()[1] as f64).sqrt());
        let scores = math!(Tensor::einsum("bci,bcj->bij", &[&q, &k]) / root)?;
        let mixed = Tensor::einsum("bij,bcj->bci", &[scores.softmax(-1)?, v])?;
        x + mixed.reshape(x.shape()).apply(&self.out)
    }
}

#[model]
impl Model {
    pub fn new(channels: usize, width: usize, dev: &Device) -> Result<Self> {
        Ok(Self {
            norm1: GroupNorm::new(2, channels, dev)?,
            conv1: Conv2d::new(channels, width, 3, dev)?.padding(1),
            time: Linear::new(16, 2 * width, dev)?,
            norm2: GroupNorm::new(2, width, dev)?,
            conv2: Conv2d::new(width, channels, 3, dev)?.padding(1),
            attention: Attention::new(channels, dev)?,
        })
    }

    fn forward(&self, x: &Tensor, t: &Tensor) -> Result<Tensor> {
        let angles = math!(t.unsqueeze(1) * (-Tensor::arange(8, t.device()) * 0.5).exp())?;
        let time = Tensor::concat(&[angles.sin()?, angles.cos()?], 1).apply(&self.time)?;
        let [scale, shift] = time.unsqueeze(2)?.unsqueeze(3)?.chunks(1)?;
        let h = x.apply(&self.norm1)?.silu().apply(&self.conv1);
        let h = math!((h.apply(&self.norm2) * (1 + scale) + shift).silu())?;
        (x + h.apply(&self.conv2)).apply(&self.attention)
    }

    pub fn loss(&self, images: &Tensor, noise: &Tensor, t: &Tensor) -> Result<Tensor> {
        let kept = math!((t / 64).cos().reshape(&[INFER, 1, 1, 1]).square())?;
        let noisy = math!(kept.sqrt() * images + (1 - kept).sqrt() * noise)?;
        loss::mse(&self.forward(&noisy, t)?, noise)
    }
}
