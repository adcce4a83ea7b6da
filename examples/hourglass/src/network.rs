//! The network, with the parameter names of the published weights.

use plimsoll::nn::{BatchNorm2d, Conv2d, MaxPool2d, Sequential};
use plimsoll::{Device, Layer, Module, Parameter, Result, Tensor};

/// Input pixels along the side of a heatmap's cell.
pub const STRIDE: usize = 4;
/// How often an hourglass halves its input.
const DEPTH: usize = 4;
/// The input's side must be a multiple of this.
pub const SIDE_STEP: usize = STRIDE << DEPTH;
/// What the output layers keep of their usual initial values.
const QUIET_SCALE: f64 = 0.02;

/// What decides the layers.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub stacks: usize,
    pub channels: usize,
    pub joints: usize,
}

#[derive(Module)]
pub struct Hourglass {
    pre: Sequential,
    hgs: Vec<Sequential>,
    features: Vec<Sequential>,
    outs: Vec<Conv>,
    merge_features: Vec<Merge>,
    merge_preds: Vec<Merge>,
}

impl Hourglass {
    pub fn new(shape: Shape, device: &Device) -> Result<Self> {
        let Shape {
            stacks,
            channels,
            joints,
        } = shape;
        let residual = |inputs, outputs| Residual::new(inputs, outputs, device);
        let stem = Conv2d::new(3, 64, 7, device)?.stride(2).padding(3);
        let pre = Sequential::new()
            .then(Normalised::new(stem, 64, device)?)
            .then(residual(64, 128)?)
            .then(MaxPool2d::new(2))
            .then(residual(128, 128)?)
            .then(residual(128, channels)?);
        let hourglass = || Ok(Sequential::new().then(Level::new(DEPTH, channels, device)?));
        let features = || {
            let mix = Conv2d::new(channels, channels, 1, device)?;
            let layers = Sequential::new().then(residual(channels, channels)?);
            Ok(layers.then(Normalised::new(mix, channels, device)?))
        };
        let merge = |inputs| Conv::new(inputs, channels, 1, device).map(|conv| Merge { conv });
        let model = Self {
            pre,
            hgs: several(stacks, hourglass)?,
            features: several(stacks, features)?,
            outs: several(stacks, || Conv::quiet(channels, joints, device))?,
            merge_features: several(stacks - 1, || merge(channels))?,
            merge_preds: several(stacks - 1, || merge(joints))?,
        };
        model.name_layers();
        Ok(model)
    }

    /// Each stack's heatmaps, for pictures with values from 0 to 1.
    pub fn forward(&self, pictures: &Tensor) -> Result<Vec<Tensor>> {
        let (mut x, mut all_heatmaps) = (self.pre.forward(pictures)?, Vec::new());
        for stack in 0..self.hgs.len() {
            let features = self.features[stack].forward(&self.hgs[stack].forward(&x)?)?;
            let heatmaps = self.outs[stack].forward(&features)?;
            if stack < self.merge_preds.len() {
                x = self.merge_preds[stack].conv.forward_plus(&heatmaps, &x)?;
                x = self.merge_features[stack]
                    .conv
                    .forward_plus(&features, &x)?;
            }
            all_heatmaps.push(heatmaps);
        }
        Ok(all_heatmaps)
    }

    /// All parameters but those of the skip layers that never run, which need no optimizer state.
    pub fn trained_parameters(&self) -> Vec<Parameter> {
        let parameters = self.parameters();
        let idle_layers: Vec<_> = (parameters.iter())
            .filter(|(name, _)| name.ends_with(".skip_layer.conv.weight"))
            .filter(|(_, weight)| weight.shape()[0] == weight.shape()[1])
            .filter_map(|(name, _)| name.strip_suffix("weight"))
            .collect();
        (parameters.iter())
            .filter(|(name, _)| !idle_layers.iter().any(|layer| name.starts_with(layer)))
            .map(|(_, parameter)| parameter.clone())
            .collect()
    }
}

fn several<T>(count: usize, make: impl Fn() -> Result<T>) -> Result<Vec<T>> {
    (0..count).map(|_| make()).collect()
}

/// One scale of an hourglass, with all the coarser ones inside `low2`.
#[derive(Module)]
struct Level {
    up1: Residual,
    low1: Residual,
    low2: Box<dyn Layer>,
    low3: Residual,
}

impl Level {
    fn new(depth: usize, channels: usize, device: &Device) -> Result<Self> {
        let residual = || Residual::new(channels, channels, device);
        Ok(Self {
            up1: residual()?,
            low1: residual()?,
            low2: match depth {
                1 => Box::new(residual()?),
                _ => Box::new(Self::new(depth - 1, channels, device)?),
            },
            low3: residual()?,
        })
    }
}

impl Layer for Level {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let low = self.low1.forward(&input.max_pool2d(2)?)?;
        let low = self.low3.forward(&self.low2.forward(&low)?)?;
        self.up1.forward(input)?.add_upsampled(&low)
    }
}

#[derive(Module)]
struct Residual {
    bn1: BatchNorm2d,
    conv1: Conv,
    bn2: BatchNorm2d,
    conv2: Conv,
    bn3: BatchNorm2d,
    conv3: Conv,
    /// The published weights have it even where the widths agree and it is never run.
    skip_layer: Conv,
    changes_width: bool,
}

impl Residual {
    fn new(inputs: usize, outputs: usize, device: &Device) -> Result<Self> {
        let narrow = outputs / 2;
        let norm = |channels| BatchNorm2d::new(channels, device).map(BatchNorm2d::relu);
        Ok(Self {
            bn1: norm(inputs)?,
            conv1: Conv::new(inputs, narrow, 1, device)?,
            bn2: norm(narrow)?,
            conv2: Conv::new(narrow, narrow, 3, device)?,
            bn3: norm(narrow)?,
            conv3: Conv::new(narrow, outputs, 1, device)?,
            skip_layer: Conv::new(inputs, outputs, 1, device)?,
            changes_width: inputs != outputs,
        })
    }
}

impl Layer for Residual {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let mut x = self.conv1.forward(&self.bn1.forward(input)?)?;
        x = self.conv2.forward(&self.bn2.forward(&x)?)?;
        x = self.bn3.forward(&x)?;
        if self.changes_width {
            self.conv3
                .forward_plus(&x, &self.skip_layer.forward(input)?)
        } else {
            self.conv3.forward_plus(&x, input)
        }
    }
}

/// A convolution that keeps the size.
#[derive(Module)]
struct Conv {
    conv: Conv2d,
}

impl Conv {
    fn new(inputs: usize, outputs: usize, kernel: usize, device: &Device) -> Result<Self> {
        let conv = Conv2d::new(inputs, outputs, kernel, device)?.padding(kernel / 2);
        Ok(Self { conv })
    }

    /// A pointwise one whose output starts near zero, as the targets mostly are. From PyTorch's
    /// initial values the first gradients are so large that Adam holds back for many steps after.
    fn quiet(inputs: usize, outputs: usize, device: &Device) -> Result<Self> {
        let layer = Self::new(inputs, outputs, 1, device)?;
        for (_, parameter) in layer.parameters() {
            parameter.set(&(parameter.tensor().detach() * QUIET_SCALE)?)?;
        }
        Ok(layer)
    }

    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.conv.forward(input)
    }

    fn forward_plus(&self, input: &Tensor, addend: &Tensor) -> Result<Tensor> {
        self.conv.forward_plus(input, addend)
    }
}

/// A convolution, then batch norm and ReLU.
#[derive(Module)]
struct Normalised {
    conv: Conv2d,
    bn: BatchNorm2d,
}

impl Normalised {
    fn new(conv: Conv2d, outputs: usize, device: &Device) -> Result<Self> {
        let bn = BatchNorm2d::new(outputs, device)?.relu();
        Ok(Self { conv, bn })
    }
}

impl Layer for Normalised {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.bn.forward(&self.conv.forward(input)?)
    }
}

/// Carries one stack's result into the next.
#[derive(Module)]
struct Merge {
    conv: Conv,
}
