//! Two-dimensional convolution and its gradients.

mod bundle;
mod depthwise;
mod direct;
mod image;
mod partitions;
mod sweep;
mod target;
mod tile;
mod weights;
mod winograd;

use crate::{
    Cpu, Floats, FloatsMut, check,
    pool::Shared,
    simd::{Vector, dispatch},
};
use bundle::Bundle;
use image::Image;
use partitions::Partitions;
pub use target::Epilogue;
pub(crate) use target::OnSlices;
use target::Target;
pub use tile::{ConvTile, window_halo};

/// A convolution of dense `[batch, height, width, channels]` images with dense
/// `[out_channels, kernel height, kernel width, in_channels / groups]` weights. Pairs are height
/// first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    /// Samples. May be zero.
    pub batch: usize,
    /// The input's size before padding.
    pub in_size: [usize; 2],
    /// The input's channels, at least one.
    pub in_channels: usize,
    /// The output's channels, at least one.
    pub out_channels: usize,
    /// The window's taps: at least one, and reaching no further than the padded input.
    pub kernel: [usize; 2],
    /// The distance between windows, at least one.
    pub stride: [usize; 2],
    /// Pixels added on each side.
    pub padding: [usize; 2],
    /// What those pixels hold.
    pub padding_mode: PaddingMode,
    /// The distance between a window's taps, at least one.
    pub dilation: [usize; 2],
    /// Sets of channels that are convolved apart. It divides both numbers of channels.
    pub groups: usize,
}

/// What lies beyond the edge of an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PaddingMode {
    /// Zeros.
    #[default]
    Zeros,
    /// The image mirrored about its edge pixels.
    Reflect,
}

/// One of the three computations that training makes of a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConvPass {
    /// [`Cpu::conv_forward`]
    Forward,
    /// [`Cpu::conv_input_gradient`]
    InputGradient,
    /// [`Cpu::conv_weight_gradient`]
    WeightGradient,
}

impl Conv {
    /// The output's height and width. Panics if a field is outside its documented range.
    pub fn out_size(&self) -> [usize; 2] {
        [0, 1].map(|axis| {
            let (size, padding) = (self.in_size[axis], self.padding[axis]);
            let padded = padding.saturating_mul(2).saturating_add(size);
            let (kernel, dilation) = (self.kernel[axis], self.dilation[axis]);
            let reach = kernel.saturating_sub(1).saturating_mul(dilation);
            let divides = |channels: usize| channels > 0 && channels.is_multiple_of(self.groups);
            assert!(
                reach < padded
                    && padded <= isize::MAX as usize
                    && kernel.min(dilation).min(self.stride[axis]) > 0
                    && divides(self.in_channels)
                    && divides(self.out_channels)
                    && (self.padding_mode == PaddingMode::Zeros || padding < size.max(1)),
                "{self:?} is not a valid convolution"
            );
            (padded - reach - 1) / self.stride[axis] + 1
        })
    }

    /// Whether each of several output channels comes from its own input channel, and no other.
    fn is_depthwise(&self) -> bool {
        self.groups > 1 && [self.in_channels, self.out_channels] == [self.groups; 2]
    }

    fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }

    fn weights(&self) -> usize {
        check::elements(&[
            self.out_channels,
            self.kernel[0],
            self.kernel[1],
            self.in_channels / self.groups,
        ])
    }

    /// Multiply-adds, as factors.
    fn products(&self) -> [usize; 4] {
        let [height, width] = self.out_size();
        [self.batch, height, width, self.weights()]
    }

    fn input<'a>(&self, data: Floats<'a>) -> Image<'a> {
        Image {
            data,
            size: self.in_size,
            first: 0,
            channels: self.in_channels,
            pitch: self.in_channels,
            mode: self.padding_mode,
        }
    }

    fn output<'a>(&self, data: Floats<'a>) -> Image<'a> {
        Image {
            data,
            size: self.out_size(),
            first: 0,
            channels: self.out_channels,
            pitch: self.out_channels,
            mode: PaddingMode::Zeros,
        }
    }

    /// Whether each output pixel depends on the same pixel of the input, and no other.
    fn is_pointwise(&self) -> bool {
        (self.kernel, self.stride, self.padding) == ([1; 2], [1; 2], [0; 2])
    }

    /// The same convolution, with the whole batch as one row of pixels if it is pointwise.
    fn flattened(&self) -> Conv {
        let [height, width] = self.out_size();
        match self.is_pointwise() && self.batch > 0 {
            true => Conv {
                batch: 1,
                dilation: [1; 2],
                in_size: [1, check::elements(&[self.batch, height, width])],
                ..*self
            },
            false => *self,
        }
    }

    /// Checks the lengths of the input, the weight and the output.
    #[track_caller]
    fn check(&self, input: usize, weight: usize, output: usize) {
        let shape = |[height, width]: [usize; 2], channels| [self.batch, height, width, channels];
        check::length("the input", input, &shape(self.in_size, self.in_channels));
        check::length(
            "the output",
            output,
            &shape(self.out_size(), self.out_channels),
        );
        check::length("the weight", weight, &[self.weights()]);
    }
}

/// The operands of the forward pass or of the input gradient, which both slide weights over one
/// image to make another. Their lengths have been checked.
#[derive(Clone, Copy)]
struct Operands<'a> {
    source: Image<'a>,
    weight: &'a [f32],
    target: Target<'a>,
}

/// The outputs of the weight gradient. Their lengths have been checked.
struct Gradients<'a> {
    weight: &'a mut [f32],
    bias: Option<&'a mut [f32]>,
}

/// Images may be of any type, and sums are `f32`. With [`Isa::Avx512Bf16`](crate::Isa::Avx512Bf16),
/// weights that multiply a bf16 image may first be rounded to bf16, and see [`ConvTile::may_round`].
impl Cpu {
    /// The scratch that `pass` needs, whatever its types and its epilogue.
    pub fn conv_scratch(&self, tile: &ConvTile, pass: ConvPass) -> usize {
        self.bundles_scratch(tile, pass)
    }

    /// Convolves `x` with `weight`.
    pub fn conv_forward(
        &self,
        tile: &ConvTile,
        x: Floats,
        weight: &[f32],
        epilogue: OnSlices,
        y: FloatsMut,
        scratch: &mut [f32],
    ) {
        tile.part.check(x.len(), weight.len(), y.len());
        let conv = &tile.part.flattened();
        let operands = Operands {
            source: conv.input(x),
            weight,
            target: Target::new(y, conv.out_channels, epilogue),
        };
        self.slide_bundles(tile, ConvPass::Forward, operands, scratch);
    }

    /// Computes the gradient of the input from that of the output.
    ///
    /// This is also the forward pass of a transposed convolution. Pixels that no window reaches get
    /// the epilogue of zero.
    pub fn conv_input_gradient(
        &self,
        tile: &ConvTile,
        dy: Floats,
        weight: &[f32],
        epilogue: OnSlices,
        dx: FloatsMut,
        scratch: &mut [f32],
    ) {
        tile.part.check(dx.len(), weight.len(), dy.len());
        let conv = &tile.part.flattened();
        let operands = Operands {
            source: conv.output(dy),
            weight,
            target: Target::new(dx, conv.in_channels, epilogue),
        };
        self.slide_bundles(tile, ConvPass::InputGradient, operands, scratch);
    }

    /// Computes the gradient of the weight and, at little cost, that of the bias: each channel of
    /// `dy`, summed. Both are summed over the batch.
    pub fn conv_weight_gradient(
        &self,
        tile: &ConvTile,
        x: Floats,
        dy: Floats,
        dweight: &mut [f32],
        dbias: Option<&mut [f32]>,
        scratch: &mut [f32],
    ) {
        tile.part.check(x.len(), dweight.len(), dy.len());
        let conv = &tile.part.flattened();
        if let Some(dbias) = &dbias {
            check::length("the bias", dbias.len(), &[conv.out_channels]);
        }
        check::scratch(scratch, self.conv_scratch(tile, ConvPass::WeightGradient));
        let (dweight, dbias) = (Shared::new(dweight), dbias.map(Shared::new));
        self.for_bundles( tile,
            ConvPass::WeightGradient,
            scratch,
            &|cpu, bundle, room, scratch| {
                let images = [
                    conv.input(x).of(&bundle.inputs),
                    conv.output(dy).of(&bundle.outputs),
                ];
                // SAFETY: each bundle has its own weights and output channels.
                let (own, bias) = unsafe {
                    let bias = dbias.map(|all| all.slice(bundle.outputs.clone()));
                    (dweight.slice(bundle.weights.clone()), bias)
                };
                bundle.gather(own, tile.adds, room, |weight| {
                    let gradients = Gradients { weight, bias };
                    dispatch!(cpu, V => weight_gradient::<V>(cpu, tile, &bundle, images, gradients, scratch));
                });
            },
        );
    }

    fn slide_bundles(&self, tile: &ConvTile, pass: ConvPass, whole: Operands, scratch: &mut [f32]) {
        check::scratch(scratch, self.conv_scratch(tile, pass));
        self.for_bundles(tile, pass, scratch, &|cpu, bundle, room, scratch| {
            let (sources, targets) = match pass {
                ConvPass::Forward => (&bundle.inputs, &bundle.outputs),
                _ => (&bundle.outputs, &bundle.inputs),
            };
            let operands = Operands {
                source: whole.source.of(sources),
                weight: bundle.spread(&whole.weight[bundle.weights.clone()], room),
                target: whole.target.of(targets),
            };
            dispatch!(cpu, V => slide::<V>(cpu, tile, &bundle, pass, operands, scratch));
        });
    }
}

fn scratch_for<V: Vector>(cpu: &Cpu, tile: &ConvTile, bundle: &Bundle, pass: ConvPass) -> usize {
    let (conv, whole) = (&bundle.conv, &bundle.within(&tile.whole));
    let partitions = || Partitions::new(cpu, tile, conv);
    let fixed_point = winograd::fixed_point_kernel(cpu, tile);
    match (pass, winograd::suits::<V>(whole, pass)) {
        _ if conv.batch == 0 => 0,
        (ConvPass::WeightGradient, _) if whole.is_depthwise() => {
            depthwise::weight_gradient::Plan::<V>::new(cpu, conv, partitions()).scratch()
        }
        _ if whole.is_depthwise() => depthwise::slide::Plan::<V>::new(cpu, conv, pass).scratch(),
        (ConvPass::WeightGradient, true) => {
            winograd::weight_gradient::Plan::<V>::new(cpu, conv, whole, partitions(), fixed_point)
                .scratch()
        }
        (ConvPass::WeightGradient, false) => {
            direct::weight_gradient::Plan::<V>::new(cpu, conv, whole, partitions()).scratch()
        }
        (_, true) => winograd::slide::Plan::<V>::new(cpu, conv, pass, fixed_point).scratch(),
        (_, false) => direct::slide::Plan::<V>::new(cpu, conv, pass).scratch(),
    }
}

fn weight_gradient<V: Vector>(
    cpu: &Cpu,
    tile: &ConvTile,
    bundle: &Bundle,
    images: [Image; 2],
    gradients: Gradients,
    scratch: &mut [f32],
) {
    let (conv, whole) = (&bundle.conv, &bundle.within(&tile.whole));
    let partitions = Partitions::new(cpu, tile, conv);
    let fixed_point = winograd::fixed_point_kernel(cpu, tile);
    match winograd::suits::<V>(whole, ConvPass::WeightGradient) {
        _ if conv.batch == 0 => {
            gradients.weight.fill(0.0);
            gradients.bias.unwrap_or_default().fill(0.0);
        }
        _ if whole.is_depthwise() => {
            depthwise::weight_gradient::Plan::<V>::new(cpu, conv, partitions)
                .run(images, gradients, scratch)
        }
        true => {
            winograd::weight_gradient::Plan::<V>::new(cpu, conv, whole, partitions, fixed_point)
                .run(images, gradients, scratch)
        }
        false => direct::weight_gradient::Plan::<V>::new(cpu, conv, whole, partitions)
            .run(images, gradients, scratch),
    }
}

fn slide<V: Vector>(
    cpu: &Cpu,
    tile: &ConvTile,
    bundle: &Bundle,
    pass: ConvPass,
    operands: Operands,
    scratch: &mut [f32],
) {
    let (conv, whole) = (&bundle.conv, &bundle.within(&tile.whole));
    let fixed_point = winograd::fixed_point_kernel(cpu, tile);
    match winograd::suits::<V>(whole, pass) {
        _ if conv.batch == 0 => {}
        _ if whole.is_depthwise() => {
            depthwise::slide::Plan::<V>::new(cpu, conv, pass).run(operands, scratch)
        }
        true => {
            winograd::slide::Plan::<V>::new(cpu, conv, pass, fixed_point).run(operands, scratch)
        }
        false => direct::slide::Plan::<V>::new(cpu, conv, pass).run(operands, scratch),
    }
}
