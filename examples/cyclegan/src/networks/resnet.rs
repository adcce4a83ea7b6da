//! CycleGAN's generator: two halvings, residual blocks, and two doublings.

use plimsoll::nn::{Conv2d, ConvTranspose2d, Dropout, InstanceNorm2d, Sequential, Tanh};
use plimsoll::{Device, Layer, Module, PaddingMode, Result, Tensor, WeightFile};

use super::{GeneratorShape, Network};
use crate::args::{GeneratorKind, Norm};

const FIRST_BLOCK: usize = 10;

#[derive(Module)]
struct ResnetBlock {
    conv_block: Sequential,
    /// The block's last layer, where that can also add the input.
    norm: Option<InstanceNorm2d>,
}

impl Layer for ResnetBlock {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let residual = self.conv_block.forward(input)?;
        match &self.norm {
            Some(norm) => norm.forward_plus(&residual, input),
            None => input + residual,
        }
    }
}

pub(super) fn build(shape: &GeneratorShape, blocks: usize, device: &Device) -> Result<Network> {
    let GeneratorShape { filters, norm, .. } = *shape;
    let has_bias = norm.needs_bias();
    let first = mirrored_conv(shape.inputs, filters, 7, device)?.with_bias(has_bias);
    let mut layers = norm.activated(Sequential::new().gap().then(first), filters, 0.0, device)?;
    for width in [filters, 2 * filters] {
        let down = Conv2d::new(width, 2 * width, 3, device)?
            .stride(2)
            .padding(1);
        layers = norm.activated(
            layers.then(down.with_bias(has_bias)),
            2 * width,
            0.0,
            device,
        )?;
    }
    for _ in 0..blocks {
        layers = layers.then(block(shape, device)?);
    }
    for width in [2 * filters, filters] {
        let up = ConvTranspose2d::new(2 * width, width, 3, device)?
            .stride(2)
            .padding(1)
            .output_padding(1);
        layers = norm.activated(layers.then(up.with_bias(has_bias)), width, 0.0, device)?;
    }
    let last = mirrored_conv(filters, shape.outputs, 7, device)?;
    Ok(Network {
        name: "model",
        layers: layers.gap().then(last).then(Tanh),
    })
}

pub(super) fn recognise(file: &WeightFile) -> Option<GeneratorShape> {
    let shape = |position: usize, name: &str| file.shape(&format!("model.{position}.{name}"));
    let blocks = (FIRST_BLOCK..)
        .take_while(|&block| shape(block, "conv_block.1.weight").is_some())
        .count();
    let (&[filters, inputs, 7, 7], &[outputs, _, 7, 7]) = (
        shape(1, "weight")?,
        shape(FIRST_BLOCK + blocks + 7, "weight")?,
    ) else {
        return None;
    };
    // With batch norm and no dropout, that position holds the norm's scales.
    let dropout = shape(FIRST_BLOCK, "conv_block.6.weight").is_some_and(|shape| shape.len() == 4);
    Some(GeneratorShape {
        inputs,
        outputs,
        filters,
        kind: GeneratorKind::Resnet { blocks },
        norm: Norm::recognise(file, "model.1", "model.2"),
        dropout,
        has_place_for_dropout: dropout,
    })
}

fn block(shape: &GeneratorShape, device: &Device) -> Result<ResnetBlock> {
    let (width, norm) = (4 * shape.filters, shape.norm);
    let conv =
        || mirrored_conv(width, width, 3, device).map(|conv| conv.with_bias(norm.needs_bias()));
    let layers = norm.fused(Sequential::new().gap().then(conv()?), width, 0.0, device)?;
    // Without a position of its own, dropout takes that of the fused activation.
    let layers = if shape.has_place_for_dropout {
        layers.gap()
    } else {
        layers
    };
    let layers = if shape.dropout {
        layers.then(Dropout(0.5))
    } else {
        layers.gap()
    };
    let layers = layers.gap().then(conv()?);
    let (conv_block, norm) = match norm {
        Norm::Instance => (layers, Some(InstanceNorm2d::new())),
        _ => (norm.plain(layers, width, device)?, None),
    };
    Ok(ResnetBlock { conv_block, norm })
}

/// Keeps the picture's size. The reference pads in a layer of its own, hence the gap before each.
fn mirrored_conv(inputs: usize, outputs: usize, kernel: usize, device: &Device) -> Result<Conv2d> {
    Ok(Conv2d::new(inputs, outputs, kernel, device)?
        .padding(kernel / 2)
        .padding_mode(PaddingMode::Reflect))
}
