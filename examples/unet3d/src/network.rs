//! The 3-D U-Net (Çiçek and others, 2016), with nnU-Net's instance norm and leaky ReLU.

use plimsoll::nn::{Conv3d, ConvTranspose3d, InstanceNorm3d, MaxPool3d, Sequential};
use plimsoll::prelude::*;

const HALVINGS: usize = 3;

#[derive(Module)]
pub struct UNet {
    /// These three lists start at full size.
    down: Vec<Sequential>,
    enlarge: Vec<ConvTranspose3d>,
    up: Vec<Sequential>,
    head: Conv3d,
}

impl UNet {
    pub fn new(channels: usize, classes: usize, device: &Device) -> Result<Self> {
        let mut down = vec![block(1, channels, device)?];
        let (mut enlarge, mut up) = (Vec::new(), Vec::new());
        for width in (0..HALVINGS).map(|level| channels << level) {
            down.push(block(width, 2 * width, device)?);
            enlarge.push(ConvTranspose3d::new(2 * width, width, 2, device)?.stride(2));
            up.push(block(2 * width, width, device)?);
        }
        let head = Conv3d::new(channels, classes, 1, device)?;
        Ok(Self {
            down,
            enlarge,
            up,
            head,
        })
    }

    fn at_level(&self, level: usize, x: &Tensor) -> Result<Tensor> {
        let skip = x.apply(&self.down[level])?;
        if level == HALVINGS {
            return Ok(skip);
        }
        let deeper = self.at_level(level + 1, &skip.apply(&MaxPool3d::new(2))?);
        Tensor::concat(&[skip, deeper.apply(&self.enlarge[level])?], 1).apply(&self.up[level])
    }
}

impl Layer for UNet {
    fn forward(&self, volumes: &Tensor) -> Result<Tensor> {
        self.at_level(0, volumes).apply(&self.head)
    }
}

fn block(inputs: usize, outputs: usize, device: &Device) -> Result<Sequential> {
    let mut block = Sequential::new();
    for inputs in [inputs, outputs] {
        let conv = Conv3d::new(inputs, outputs, 3, device)?.padding(1);
        block = block.then(conv.with_bias(false));
        block = block.then(InstanceNorm3d::new().leaky_relu(0.01));
    }
    Ok(block)
}
