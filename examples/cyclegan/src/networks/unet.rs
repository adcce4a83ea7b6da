//! pix2pix's generator: nested levels that each halve the picture, and pass their input round the
//! levels within.

use plimsoll::nn::{Conv2d, ConvTranspose2d, Dropout, Relu, Sequential, Tanh};
use plimsoll::{Device, Layer, Module, Result, Tensor, WeightFile};

use super::{GeneratorShape, Network, SLOPE};
use crate::args::{GeneratorKind, Norm};

/// The levels from here inward are equally wide, and all but the innermost have the dropout.
const FIRST_DEEP_LEVEL: usize = 4;

/// The reference starts a level with a leaky ReLU that works in place, so what it passes round is
/// activated too. Here the layer before the level has that activation built in.
#[derive(Module)]
struct Level {
    model: Sequential,
}

impl Layer for Level {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        Tensor::concat(&[input.clone(), self.model.forward(input)?], 1)
    }
}

pub(super) fn build(shape: &GeneratorShape, halvings: usize, device: &Device) -> Result<Network> {
    let GeneratorShape { filters, norm, .. } = *shape;
    let down = |inputs, outputs| {
        Conv2d::new(inputs, outputs, 4, device)
            .map(|conv| conv.stride(2).padding(1).with_bias(norm.needs_bias()))
    };
    let up = |inputs, outputs| {
        ConvTranspose2d::new(inputs, outputs, 4, device).map(|conv| conv.stride(2).padding(1))
    };
    let width = |level: usize| filters << level.min(FIRST_DEEP_LEVEL - 1);

    let widest = width(halvings);
    let innermost = Sequential::new()
        .gap()
        .then(down(widest, widest)?.relu())
        .gap()
        .then(up(widest, widest)?.with_bias(norm.needs_bias()));
    let mut model = norm.plain(innermost, widest, device)?;
    for level in (1..halvings - 1).rev() {
        let (outer, inner) = (width(level - 1), width(level));
        let layers = Sequential::new().gap().then(down(outer, inner)?);
        let layers = (norm.fused(layers, inner, SLOPE, device)?)
            .then(Level { model })
            .then(Relu)
            .then(up(2 * inner, outer)?.with_bias(norm.needs_bias()));
        model = norm.plain(layers, outer, device)?;
        if shape.dropout && level >= FIRST_DEEP_LEVEL {
            model = model.then(Dropout(0.5));
        }
    }
    let layers = Sequential::new()
        .then(down(shape.inputs, filters)?.leaky_relu(SLOPE))
        .then(Level { model })
        .then(Relu)
        .then(up(2 * filters, shape.outputs)?)
        .then(Tanh);
    Ok(Network {
        name: "model.model",
        layers,
    })
}

pub(super) fn recognise(file: &WeightFile, dropout: bool) -> Option<GeneratorShape> {
    let (&[filters, inputs, 4, 4], &[_, outputs, 4, 4]) = (
        file.shape("model.model.0.weight")?,
        file.shape("model.model.3.weight")?,
    ) else {
        return None;
    };
    let has_level = |halvings: &usize| {
        let path = ".3.model".repeat(halvings - 2);
        file.shape(&format!("model.model.1.model{path}.1.weight"))
            .is_some()
    };
    let halvings = GeneratorKind::UNET_HALVINGS.take_while(has_level).last()?;
    Some(GeneratorShape {
        inputs,
        outputs,
        filters,
        kind: GeneratorKind::Unet { halvings },
        norm: Norm::recognise(file, "model.model.1.model.1", "model.model.1.model.2"),
        dropout,
        has_place_for_dropout: false,
    })
}
