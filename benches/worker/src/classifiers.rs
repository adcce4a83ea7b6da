//! An LSTM, and networks of depthwise convolutions as torchvision builds them, but without stochastic depth.

use plimsoll::nn::{
    AdaptiveAvgPool2d, BatchNorm2d, Conv2d, Dropout, Flatten, Gelu, LayerNorm, Linear, Lstm,
    Sequential,
};
use plimsoll::prelude::*;
use serde::Deserialize;

use crate::jobs::Call;

const CLASSES: usize = 1000;
const SIZE: usize = 224;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Classifier {
    MobilenetV2,
    ConvnextTiny,
    Lstm,
}

impl Classifier {
    /// A step of AdamW, on a batch that is ready.
    pub fn step(self, batch: usize, device: &Device) -> Result<Call<'static>> {
        let images = [batch, 3, SIZE, SIZE];
        let (model, shape) = match self {
            Self::MobilenetV2 => (mobilenet_v2(device)?, &images[..]),
            Self::ConvnextTiny => (convnext_tiny(device)?, &images[..]),
            Self::Lstm => (
                Sequential::new().then(Reader::new(device)?),
                &[batch, 512, 256][..],
            ),
        };
        let mut trainer = Trainer::new(device, TrainerOptions::default())?;
        let optimizer = trainer.optimizer(AdamW::new(1e-4), &model)?;
        let batch = (
            Tensor::uniform(0.0, 1.0, shape, device)?,
            Tensor::arange(batch, device)?,
        );
        Ok(Box::new(move || {
            let report = trainer.step(&batch, |step, (inputs, classes)| {
                let loss = loss::cross_entropy(&model.forward(inputs)?, classes)?;
                step.minimize(&optimizer, [("loss", loss)])
            });
            report.map(drop)
        }))
    }
}

#[derive(Module)]
struct Residual(Sequential);

impl Layer for Residual {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)? + x
    }
}

fn mobilenet_v2(device: &Device) -> Result<Sequential> {
    let activated = |conv: Conv2d, channels| -> Result<_> {
        let norm = BatchNorm2d::new(channels, device)?.relu6();
        Ok(Sequential::new().then(conv.with_bias(false)).then(norm))
    };
    let widening = |inputs, outputs| activated(Conv2d::new(inputs, outputs, 1, device)?, outputs);
    let mut model = activated(Conv2d::new(3, 32, 3, device)?.stride(2).padding(1), 32)?;
    let mut inputs = 32;
    for (outputs, blocks, stride) in [
        (16, 1, 1),
        (24, 2, 2),
        (32, 3, 2),
        (64, 4, 2),
        (96, 3, 1),
        (160, 3, 2),
        (320, 1, 1),
    ] {
        for stride in [stride, 1, 1, 1].into_iter().take(blocks) {
            let (widen, wide) = match outputs {
                16 => (Sequential::new(), inputs),
                _ => (widening(inputs, 6 * inputs)?, 6 * inputs),
            };
            let depthwise = Conv2d::grouped(wide, wide, 3, wide, device)?
                .stride(stride)
                .padding(1);
            let block = widen
                .then(activated(depthwise, wide)?)
                .then(Conv2d::new(wide, outputs, 1, device)?.with_bias(false))
                .then(BatchNorm2d::new(outputs, device)?);
            model = if inputs == outputs {
                model.then(Residual(block))
            } else {
                model.then(block)
            };
            inputs = outputs;
        }
    }
    let features = model
        .then(widening(inputs, 1280)?)
        .then(AdaptiveAvgPool2d::new(1));
    Ok(features
        .then(Flatten)
        .then(Dropout(0.2))
        .then(Linear::new(1280, CLASSES, device)?))
}

/// Applies layers that work on the last axis to an image's channels.
#[derive(Module)]
struct OverChannels<L: Layer>(L);

impl<L: Layer> Layer for OverChannels<L> {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0
            .forward(&x.permute(&[0, 2, 3, 1])?)?
            .permute(&[0, 3, 1, 2])
    }
}

#[derive(Module)]
struct Scale(Parameter);

impl Layer for Scale {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x * self.0.tensor()
    }
}

fn convnext_tiny(device: &Device) -> Result<Sequential> {
    let norm = |width| LayerNorm::new(width, device).map(|norm| norm.epsilon(1e-6));
    let block = |width| -> Result<_> {
        let perceptron = Sequential::new()
            .then(norm(width)?)
            .then(Linear::new(width, 4 * width, device)?)
            .then(Gelu)
            .then(Linear::new(4 * width, width, device)?)
            .then(Scale(Parameter::new(&Tensor::full(
                1e-6,
                &[width],
                device,
            )?)?));
        let depthwise = Conv2d::grouped(width, width, 7, width, device)?.padding(3);
        Ok(Residual(
            Sequential::new()
                .then(depthwise)
                .then(OverChannels(perceptron)),
        ))
    };
    let mut model = Sequential::new()
        .then(Conv2d::new(3, 96, 4, device)?.stride(4))
        .then(OverChannels(norm(96)?));
    for (width, blocks) in [(96, 3), (192, 3), (384, 9), (768, 3)] {
        if width > 96 {
            model = model
                .then(OverChannels(norm(width / 2)?))
                .then(Conv2d::new(width / 2, width, 2, device)?.stride(2));
        }
        for _ in 0..blocks {
            model = model.then(block(width)?);
        }
    }
    let features = model
        .then(AdaptiveAvgPool2d::new(1))
        .then(Flatten)
        .then(norm(768)?);
    Ok(features.then(Linear::new(768, CLASSES, device)?))
}

/// Classifies a sequence by the mean of an LSTM's outputs.
#[model]
impl Reader {
    fn new(device: &Device) -> Result<Self> {
        Ok(Self {
            lstm: Lstm::new(256, 256, 2, device)?.batch_first(true),
            head: Linear::new(256, CLASSES, device)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.lstm)?
            .mean_over(&[1])?
            .squeeze(1)
            .apply(&self.head)
    }
}
