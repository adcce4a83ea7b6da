use plimsoll::{nn::*, prelude::*};

#[model]
impl Block {
    fn new(width: usize, heads: usize, dev: &Device) -> Result<Self> {
        Ok(Self {
            norm1: LayerNorm::new(width, dev)?,
            attn: MultiheadAttention::new(width, heads, dev)?.batch_first(true),
            norm2: LayerNorm::new(width, dev)?,
            fc1: Linear::new(width, 4 * width, dev)?,
            fc2: Linear::new(4 * width, width, dev)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = (x + x.apply(&self.norm1).apply(&self.attn))?;
        let hidden = x.apply(&self.norm2).apply(&self.fc1)?.gelu();
        x + hidden.apply(&self.fc2)
    }
}

#[model]
impl Model {
    pub fn new([side, patch, width, classes]: [usize; 4], dev: &Device) -> Result<Self> {
        let tokens = (side / patch).pow(2) + 1;
        Ok(Self {
            patches: Conv2d::new(3, width, patch, dev)?.stride(patch),
            cls: Parameter::new(&Tensor::zeros(&[1, 1, width], dev)?)?,
            positions: Parameter::new(&Tensor::normal(0.0, 0.02, &[tokens, width], dev)?)?,
            blocks: Sequential::repeat(2, |_| Block::new(width, 2, dev))?,
            norm: LayerNorm::new(width, dev)?,
            head: Linear::new(width, classes, dev)?,
        })
    }

    fn forward(&self, images: &Tensor) -> Result<Tensor> {
        let x = math!(images.apply(&self.patches).flatten(2, -1).transpose(1, 2))?;
        let cls = self.cls.tensor().repeat(&[x.shape()[0], 1, 1])?;
        let x = math!(Tensor::concat(&[&cls, &x], 1) + self.positions).apply(&self.blocks);
        x.apply(&self.norm)?.index((.., 0)).apply(&self.head)
    }

    pub fn loss(&self, images: &Tensor, labels: &Tensor) -> Result<Tensor> {
        loss::cross_entropy(&self.forward(images)?, labels)
    }
}
