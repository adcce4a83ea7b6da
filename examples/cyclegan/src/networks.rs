//! The generator and the discriminator, with the parameter names of the published weights.

use plimsoll::nn::{Conv2d, ConvTranspose2d, Dropout, InstanceNorm2d, LeakyRelu, Sequential, Tanh};
use plimsoll::{Device, Error, Layer, Module, PaddingMode, Result, Tensor, Walk, WeightFile};

use crate::args::{CriticKind, Init, NetworkArgs, Norm};

const CRITIC_SLOPE: f64 = 0.2;

/// A stack of layers under the name that the reference gives it.
pub struct Network {
    name: &'static str,
    layers: Sequential,
}

impl Module for Network {
    fn visit(&self, walk: &mut Walk) {
        walk.child(self.name, &self.layers);
    }
}

impl Layer for Network {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.layers.forward(input)
    }
}

#[derive(Module)]
struct ResnetBlock {
    conv_block: Sequential,
}

impl Layer for ResnetBlock {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input + self.conv_block.forward(input)
    }
}

/// What decides a generator's layers.
#[derive(Clone, Copy, Debug)]
pub struct GeneratorShape {
    pub inputs: usize,
    pub outputs: usize,
    filters: usize,
    blocks: usize,
    norm: Norm,
    dropout: bool,
}

impl GeneratorShape {
    /// Sides are halved twice and doubled twice, so they must be multiples of this.
    pub const SIDE_STEP: usize = 4;
    /// The blocks reflect by one pixel, so they need two.
    pub const SMALLEST_SIDE: usize = 2 * Self::SIDE_STEP;
    const FIRST_BLOCK: usize = 10;

    pub fn from_flags(args: &NetworkArgs, inputs: usize, outputs: usize) -> Self {
        Self {
            inputs,
            outputs,
            filters: args.ngf,
            blocks: args.blocks,
            norm: args.norm,
            dropout: args.dropout,
        }
    }

    pub fn from_weights(file: &WeightFile) -> Result<Self> {
        let shape = |position: usize, name: &str| file.shape(&format!("model.{position}.{name}"));
        let blocks = (Self::FIRST_BLOCK..)
            .take_while(|&block| shape(block, "conv_block.1.weight").is_some())
            .count();
        let (Some(&[filters, inputs @ (1 | 3), 7, 7]), Some(&[outputs @ (1 | 3), _, 7, 7])) = (
            shape(1, "weight"),
            shape(Self::FIRST_BLOCK + blocks + 7, "weight"),
        ) else {
            return Err(Error::bad_file(
                file.path(),
                "does not hold a CycleGAN ResNet generator",
            ));
        };
        // Only with instance norm do the inner convolutions have a bias.
        let norm = if shape(1, "bias").is_some() {
            Norm::Instance
        } else {
            Norm::None
        };
        let dropout = shape(Self::FIRST_BLOCK, "conv_block.6.weight").is_some();
        Ok(Self {
            inputs,
            outputs,
            filters,
            blocks,
            norm,
            dropout,
        })
    }

    pub fn build(&self, device: &Device) -> Result<Network> {
        let Self { filters, norm, .. } = *self;
        let has_bias = norm == Norm::Instance;
        let first = mirrored_conv(self.inputs, filters, 7, device)?.with_bias(has_bias);
        let mut layers = normalise(Sequential::new().gap().then(first), norm, 0.0);
        for width in [filters, 2 * filters] {
            let down = Conv2d::new(width, 2 * width, 3, device)?
                .stride(2)
                .padding(1);
            layers = normalise(layers.then(down.with_bias(has_bias)), norm, 0.0);
        }
        for _ in 0..self.blocks {
            layers = layers.then(self.block(device)?);
        }
        for width in [2 * filters, filters] {
            let up = ConvTranspose2d::new(2 * width, width, 3, device)?
                .stride(2)
                .padding(1)
                .output_padding(1);
            layers = normalise(layers.then(up.with_bias(has_bias)), norm, 0.0);
        }
        let layers = layers
            .gap()
            .then(mirrored_conv(filters, self.outputs, 7, device)?)
            .then(Tanh);
        Ok(Network {
            name: "model",
            layers,
        })
    }

    fn block(&self, device: &Device) -> Result<ResnetBlock> {
        let (width, is_normalised) = (4 * self.filters, self.norm == Norm::Instance);
        let conv =
            || mirrored_conv(width, width, 3, device).map(|conv| conv.with_bias(is_normalised));
        let mut layers = normalise(Sequential::new().gap().then(conv()?), self.norm, 0.0);
        if self.dropout {
            layers = layers.then(Dropout(0.5));
        }
        layers = layers.gap().then(conv()?);
        if is_normalised {
            layers = layers.then(InstanceNorm2d::new());
        }
        Ok(ResnetBlock { conv_block: layers })
    }
}

/// A discriminator, which scores each patch of a picture as real or fake.
pub fn critic(args: &NetworkArgs, inputs: usize, device: &Device) -> Result<Network> {
    let (filters, norm, has_bias) = (args.ndf, args.norm, args.norm == Norm::Instance);
    let Some(halvings) = critic_halvings(args) else {
        let layers = Sequential::new()
            .then(Conv2d::new(inputs, filters, 1, device)?.leaky_relu(CRITIC_SLOPE))
            .gap()
            .then(Conv2d::new(filters, 2 * filters, 1, device)?.with_bias(has_bias));
        let last = Conv2d::new(2 * filters, 1, 1, device)?.with_bias(has_bias);
        return Ok(Network {
            name: "net",
            layers: normalise(layers, norm, CRITIC_SLOPE).then(last),
        });
    };
    let conv =
        |inputs, outputs| Conv2d::new(inputs, outputs, 4, device).map(|conv| conv.padding(1));
    let width = |level: usize| filters << level.min(3);
    let mut layers = Sequential::new()
        .then(conv(inputs, filters)?.stride(2).leaky_relu(CRITIC_SLOPE))
        .gap();
    for level in 1..=halvings {
        let stride = if level < halvings { 2 } else { 1 };
        let wider = conv(width(level - 1), width(level))?
            .stride(stride)
            .with_bias(has_bias);
        layers = normalise(layers.then(wider), norm, CRITIC_SLOPE);
    }
    Ok(Network {
        name: "model",
        layers: layers.then(conv(width(halvings), 1)?),
    })
}

/// The shortest side that both networks take. The discriminator's last two layers need 3 pixels.
pub fn smallest_training_side(args: &NetworkArgs) -> usize {
    critic_halvings(args)
        .map_or(0, |halvings| 3 << halvings)
        .max(GeneratorShape::SMALLEST_SIDE)
}

/// Draws the weights afresh as `--init-type` says, and zeroes the biases.
pub fn initialise(model: &impl Module, args: &NetworkArgs, device: &Device) -> Result<()> {
    for (_, parameter) in model.parameters() {
        let shape = parameter.shape();
        let value = if let [outputs, inputs, height, width] = shape[..] {
            let [fan_in, fan_out] =
                [inputs, outputs].map(|channels| (channels * height * width) as f64);
            let std = match args.init_type {
                Init::Normal => args.init_gain,
                Init::Xavier => args.init_gain * (2.0 / (fan_in + fan_out)).sqrt(),
                Init::Kaiming => (2.0 / fan_in).sqrt(),
            };
            Tensor::normal(0.0, std, &shape, device)?
        } else {
            Tensor::zeros(&shape, device)?
        };
        parameter.set(&value)?;
    }
    Ok(())
}

fn critic_halvings(args: &NetworkArgs) -> Option<usize> {
    match args.critic {
        CriticKind::Basic => Some(3),
        CriticKind::Layers => Some(args.critic_layers),
        CriticKind::Pixel => None,
    }
}

/// Keeps the picture's size. The reference pads in a layer of its own, hence the gap before each.
fn mirrored_conv(inputs: usize, outputs: usize, kernel: usize, device: &Device) -> Result<Conv2d> {
    Ok(Conv2d::new(inputs, outputs, kernel, device)?
        .padding(kernel / 2)
        .padding_mode(PaddingMode::Reflect))
}

/// Adds the norm and its activation, which take two positions.
fn normalise(layers: Sequential, norm: Norm, slope: f64) -> Sequential {
    match norm {
        Norm::Instance => layers.then(InstanceNorm2d::new().leaky_relu(slope)).gap(),
        Norm::None => layers.gap().then(LeakyRelu(slope)),
    }
}
