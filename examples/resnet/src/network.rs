//! ResNet-18 (He, Zhang, Ren and Sun, 2015), under the names that timm and torchvision use.

use plimsoll::nn::{BatchNorm2d, Conv2d, Flatten, Linear, MaxPool2d, Sequential};
use plimsoll::{Device, Layer, Module, Result, Tensor};

#[derive(Module)]
pub struct ResNet {
    conv1: Conv2d,
    bn1: BatchNorm2d,
    maxpool: MaxPool2d,
    layer1: Sequential,
    layer2: Sequential,
    layer3: Sequential,
    layer4: Sequential,
    pub fc: Linear,
}

impl ResNet {
    pub fn new(classes: usize, device: &Device) -> Result<Self> {
        let stage = |inputs, outputs, stride| -> Result<_> {
            let first = Sequential::new().then(Block::new(inputs, outputs, stride, device)?);
            Ok(first.then(Block::new(outputs, outputs, 1, device)?))
        };
        Ok(Self {
            conv1: conv(3, 64, 7, device)?.stride(2),
            bn1: BatchNorm2d::new(64, device)?.relu(),
            maxpool: MaxPool2d::new(3).stride(2).padding(1),
            layer1: stage(64, 64, 1)?,
            layer2: stage(64, 128, 2)?,
            layer3: stage(128, 256, 2)?,
            layer4: stage(256, 512, 2)?,
            fc: Linear::new(512, classes, device)?,
        })
    }
}

impl Layer for ResNet {
    fn forward(&self, images: &Tensor) -> Result<Tensor> {
        let mut x = self
            .maxpool
            .forward(&self.bn1.forward(&self.conv1.forward(images)?)?)?;
        for stage in [&self.layer1, &self.layer2, &self.layer3, &self.layer4] {
            x = stage.forward(&x)?;
        }
        self.fc
            .forward(&Flatten.forward(&x.adaptive_avg_pool2d(1)?)?)
    }
}

#[derive(Module)]
struct Block {
    conv1: Conv2d,
    bn1: BatchNorm2d,
    conv2: Conv2d,
    bn2: BatchNorm2d,
    /// Empty where the input already has the output's shape.
    downsample: Sequential,
}

impl Block {
    fn new(inputs: usize, outputs: usize, stride: usize, device: &Device) -> Result<Self> {
        Ok(Self {
            conv1: conv(inputs, outputs, 3, device)?.stride(stride),
            bn1: BatchNorm2d::new(outputs, device)?.relu(),
            conv2: conv(outputs, outputs, 3, device)?,
            bn2: BatchNorm2d::new(outputs, device)?,
            downsample: match stride {
                1 => Sequential::new(),
                _ => Sequential::new()
                    .then(conv(inputs, outputs, 1, device)?.stride(stride))
                    .then(BatchNorm2d::new(outputs, device)?),
            },
        })
    }
}

impl Layer for Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let y = self.bn1.forward(&self.conv1.forward(x)?)?;
        let y = self.bn2.forward(&self.conv2.forward(&y)?)?;
        (y + self.downsample.forward(x)?)?.relu()
    }
}

fn conv(inputs: usize, outputs: usize, kernel: usize, device: &Device) -> Result<Conv2d> {
    Ok(Conv2d::new(inputs, outputs, kernel, device)?
        .padding(kernel / 2)
        .with_bias(false))
}
