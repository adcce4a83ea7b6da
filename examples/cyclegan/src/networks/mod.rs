//! The generators and the discriminator, with the parameter names of the published weights.

mod critic;
mod init;
mod resnet;
mod unet;

use plimsoll::nn::{BatchNorm2d, InstanceNorm2d, LeakyRelu, Sequential};
use plimsoll::{Device, Error, Layer, Module, Result, Tensor, Walk, WeightFile};

use crate::args::{GeneratorKind, NetworkArgs, Norm};
pub use critic::critic;
pub use init::initialise;

/// Of every leaky ReLU.
const SLOPE: f64 = 0.2;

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

/// What decides a generator's layers.
#[derive(Clone, Copy, Debug)]
pub struct GeneratorShape {
    pub inputs: usize,
    pub outputs: usize,
    pub kind: GeneratorKind,
    filters: usize,
    norm: Norm,
    dropout: bool,
    /// Whether a ResNet's blocks have a position for dropout, which shifts the names after it.
    has_place_for_dropout: bool,
}

impl GeneratorShape {
    pub fn from_flags(args: &NetworkArgs, inputs: usize, outputs: usize) -> Self {
        Self {
            inputs,
            outputs,
            kind: args.generator,
            filters: args.ngf,
            norm: args.norm,
            dropout: args.dropout,
            has_place_for_dropout: args.dropout,
        }
    }

    /// `args` says only what the weights cannot: whether a U-Net has dropout.
    pub fn from_weights(file: &WeightFile, args: &NetworkArgs) -> Result<Self> {
        resnet::recognise(file)
            .or_else(|| unet::recognise(file, args.dropout))
            .filter(|shape| matches!((shape.inputs, shape.outputs), (1 | 3, 1 | 3)))
            .ok_or_else(|| {
                Error::bad_file(file.path(), "does not hold a ResNet or U-Net generator")
            })
    }

    /// Obeys the flags for dropout that are among the `given`, and returns those that the weights overrule.
    pub fn obey(
        &mut self,
        args: &NetworkArgs,
        given: &[String],
        [inputs, outputs]: [&'static str; 2],
    ) -> Vec<String> {
        let is_given = |flag: &str| given.iter().any(|given| given == flag);
        if is_given("dropout") || is_given("no_dropout") {
            self.dropout = args.dropout;
        }
        let channels = |flag| {
            if flag == "input_nc" {
                args.input_nc
            } else {
                args.output_nc
            }
        };
        let agreements = [
            ("generator", "netG", args.generator == self.kind),
            ("ngf", "ngf", args.ngf == self.filters),
            ("norm", "norm", args.norm == self.norm),
            (inputs, inputs, channels(inputs) == self.inputs),
            (outputs, outputs, channels(outputs) == self.outputs),
        ];
        let overruled = agreements
            .into_iter()
            .filter(|&(field, _, agrees)| is_given(field) && !agrees);
        overruled
            .map(|(_, flag, _)| format!("--{}", flag.replace('_', "-")))
            .collect()
    }

    pub fn build(&self, device: &Device) -> Result<Network> {
        match self.kind {
            GeneratorKind::Resnet { blocks } => resnet::build(self, blocks, device),
            GeneratorKind::Unet { halvings } => unet::build(self, halvings, device),
        }
    }
}

/// The lengths that a picture's sides may have.
#[derive(Clone, Copy, Debug)]
pub struct Sides {
    pub multiple_of: usize,
    pub smallest: usize,
}

impl Sides {
    pub fn of_generator(kind: GeneratorKind) -> Self {
        let (multiple_of, smallest) = match kind {
            // The blocks reflect by one pixel, so they need two.
            GeneratorKind::Resnet { .. } => (4, 8),
            GeneratorKind::Unet { halvings } => (1 << halvings, 1 << halvings),
        };
        Self {
            multiple_of,
            smallest,
        }
    }

    /// Those that the discriminator takes too.
    pub fn for_training(args: &NetworkArgs) -> Self {
        let sides = Self::of_generator(args.generator);
        Self {
            smallest: sides.smallest.max(critic::smallest_side(args)),
            ..sides
        }
    }
}

impl Norm {
    /// The reference gives the convolution before a norm a bias only under instance norm.
    fn needs_bias(self) -> bool {
        self == Self::Instance
    }

    /// From the names of such a convolution and of the norm after it.
    fn recognise(file: &WeightFile, conv: &str, norm: &str) -> Self {
        if file.shape(&format!("{norm}.weight")).is_some() {
            Self::Batch
        } else if file.shape(&format!("{conv}.bias")).is_some() {
            Self::Instance
        } else {
            Self::None
        }
    }

    /// Adds the norm, which takes one position.
    fn plain(self, layers: Sequential, channels: usize, device: &Device) -> Result<Sequential> {
        Ok(match self {
            Self::Instance => layers.then(InstanceNorm2d::new()),
            Self::Batch => layers.then(BatchNorm2d::new(channels, device)?),
            Self::None => layers.gap(),
        })
    }

    /// Adds the norm with a leaky ReLU built in, which take one position.
    fn fused(
        self,
        layers: Sequential,
        channels: usize,
        slope: f64,
        device: &Device,
    ) -> Result<Sequential> {
        Ok(match self {
            Self::Instance => layers.then(InstanceNorm2d::new().leaky_relu(slope)),
            Self::Batch => layers.then(BatchNorm2d::new(channels, device)?.leaky_relu(slope)),
            Self::None => layers.then(LeakyRelu(slope)),
        })
    }

    /// Adds the norm and its activation, which take two positions.
    fn activated(
        self,
        layers: Sequential,
        channels: usize,
        slope: f64,
        device: &Device,
    ) -> Result<Sequential> {
        self.fused(layers, channels, slope, device)
            .map(Sequential::gap)
    }
}
