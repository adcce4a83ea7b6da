//! ResNet-18 (He, Zhang, Ren and Sun, 2015), under the names that timm and torchvision use.

use plimsoll::nn::{BatchNorm2d, Conv2d, Linear, MaxPool2d, Sequential};
use plimsoll::prelude::*;

#[model]
impl ResNet {
    pub fn new(classes: usize, device: &Device) -> Result<Self> {
        let block = |widths: [usize; 2]| move |at| Block::new(widths[at], widths[1], device);
        let conv1: Conv2d = conv(3, 64, 7, device)?.stride(2);
        Ok(Self {
            conv1,
            bn1: BatchNorm2d::new(64, device)?.relu(),
            maxpool: MaxPool2d::new(3).stride(2).padding(1),
            layer1: Sequential::repeat(2, block([64, 64]))?,
            layer2: Sequential::repeat(2, block([64, 128]))?,
            layer3: Sequential::repeat(2, block([128, 256]))?,
            layer4: Sequential::repeat(2, block([256, 512]))?,
            fc: Linear::new(512, classes, device)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = x.apply(&self.conv1).apply(&self.bn1).apply(&self.maxpool);
        let x = x.apply(&self.layer1).apply(&self.layer2);
        let x = x.apply(&self.layer3).apply(&self.layer4)?;
        x.adaptive_avg_pool2d(1)?.flatten(1, -1).apply(&self.fc)
    }
}

/// One that doubles the channels halves the sides.
#[model]
impl Block {
    fn new(inputs: usize, outputs: usize, device: &Device) -> Result<Self> {
        let conv1: Conv2d = conv(inputs, outputs, 3, device)?.stride(outputs / inputs);
        let conv2: Conv2d = conv(outputs, outputs, 3, device)?;
        let mut downsample = Sequential::new();
        if outputs > inputs {
            downsample = downsample.then(conv(inputs, outputs, 1, device)?.stride(2));
            downsample = downsample.then(BatchNorm2d::new(outputs, device)?);
        }
        Ok(Self {
            conv1,
            bn1: BatchNorm2d::new(outputs, device)?.relu(),
            conv2,
            bn2: BatchNorm2d::new(outputs, device)?,
            downsample,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let y = x.apply(&self.conv1).apply(&self.bn1).apply(&self.conv2);
        math!((y.apply(&self.bn2) + x.apply(&self.downsample)).relu())
    }
}

fn conv(inputs: usize, outputs: usize, kernel: usize, device: &Device) -> Result<Conv2d> {
    let conv = Conv2d::new(inputs, outputs, kernel, device)?;
    Ok(conv.padding(kernel / 2).with_bias(false))
}
