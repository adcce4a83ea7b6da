//! Two-dimensional convolution and its gradients.

mod direct;

mod image;
mod sweep;
mod weights;
mod winograd;

use crate::{
    Cpu, check,
    pool::Shared,
    simd::{Vector, dispatch},
};
use image::Image;

/// A convolution of dense `[batch, height, width, channels]` images with dense
/// `[out_channels, kernel height, kernel width, in_channels]` weights. Pairs are height first.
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
    /// The window's size: at least one, and no larger than the padded input.
    pub kernel: [usize; 2],
    /// The distance between windows, at least one.
    pub stride: [usize; 2],
    /// Pixels added on each side.
    pub padding: [usize; 2],
    /// What those pixels hold.
    pub padding_mode: PaddingMode,
}

/// What lies beyond the edge of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PaddingMode {
    /// Zeros.
    Zeros,
    /// The image mirrored about its edge pixels. The padding must be smaller than the image.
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
            assert!(
                (1..=padded).contains(&self.kernel[axis])
                    && padded <= isize::MAX as usize
                    && self
                        .in_channels
                        .min(self.out_channels)
                        .min(self.stride[axis])
                        > 0
                    && (self.padding_mode == PaddingMode::Zeros || padding < size.max(1)),
                "{self:?} is not a valid convolution"
            );
            (padded - self.kernel[axis]) / self.stride[axis] + 1
        })
    }

    fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }

    fn weights(&self) -> usize {
        check::elements(&[
            self.out_channels,
            self.kernel[0],
            self.kernel[1],
            self.in_channels,
        ])
    }

    /// Multiply-adds, as factors.
    fn products(&self) -> [usize; 4] {
        let [height, width] = self.out_size();
        [self.batch, height, width, self.weights()]
    }

    fn input<'a>(&self, data: &'a [f32]) -> Image<'a> {
        Image {
            data,
            size: self.in_size,
            channels: self.in_channels,
            mode: self.padding_mode,
        }
    }

    fn output<'a>(&self, data: &'a [f32]) -> Image<'a> {
        Image {
            data,
            size: self.out_size(),
            channels: self.out_channels,
            mode: PaddingMode::Zeros,
        }
    }

    #[track_caller]
    fn check(&self, input: &[f32], weight: &[f32], output: &[f32]) {
        for (name, image) in [
            ("the input", self.input(input)),
            ("the output", self.output(output)),
        ] {
            let [height, width] = image.size;
            check::dense(
                name,
                image.data,
                &[self.batch, height, width, image.channels],
            );
        }
        check::dense("the weight", weight, &[self.weights()]);
    }
}

/// The operands of the forward pass or of the input gradient, which both slide weights over one
/// image to make another. Their lengths have been checked.
#[derive(Clone, Copy)]
struct Operands<'a> {
    source: Image<'a>,
    weight: &'a [f32],
    bias: Option<&'a [f32]>,
    target: Shared<'a>,
}

impl Cpu {
    /// The scratch that `pass` needs.
    pub fn conv_scratch(&self, conv: &Conv, pass: ConvPass) -> usize {
        dispatch!(self, V => scratch_for::<V>(self, conv, pass))
    }

    /// Convolves `x` with `weight`, and adds a `bias` for each output channel.
    pub fn conv_forward(
        &self,
        conv: &Conv,
        x: &[f32],
        weight: &[f32],
        bias: Option<&[f32]>,
        y: &mut [f32],
        scratch: &mut [f32],
    ) {
        conv.check(x, weight, y);
        bias.inspect(|bias| check::dense("the bias", bias, &[conv.out_channels]));
        let operands = Operands {
            source: conv.input(x),
            weight,
            bias,
            target: Shared::new(y),
        };
        dispatch!(self, V => slide::<V>(self, conv, ConvPass::Forward, operands, scratch));
    }

    /// Computes the gradient of the input from that of the output.
    ///
    /// This is also the forward pass of a transposed convolution, for which it adds a `bias` for
    /// each input channel. Pixels that no window reaches get only that.
    pub fn conv_input_gradient(
        &self,
        conv: &Conv,
        dy: &[f32],
        weight: &[f32],
        bias: Option<&[f32]>,
        dx: &mut [f32],
        scratch: &mut [f32],
    ) {
        conv.check(dx, weight, dy);
        bias.inspect(|bias| check::dense("the bias", bias, &[conv.in_channels]));
        let operands = Operands {
            source: conv.output(dy),
            weight,
            bias,
            target: Shared::new(dx),
        };
        dispatch!(self, V => slide::<V>(self, conv, ConvPass::InputGradient, operands, scratch));
    }

    /// Computes the gradient of the weight, summed over the batch.
    pub fn conv_weight_gradient(
        &self,
        conv: &Conv,
        x: &[f32],
        dy: &[f32],
        dweight: &mut [f32],
        scratch: &mut [f32],
    ) {
        conv.check(x, dweight, dy);
        check::scratch(scratch, self.conv_scratch(conv, ConvPass::WeightGradient));

        let (x, dy) = (conv.input(x), conv.output(dy));
        dispatch!(self, V => weight_gradient::<V>(self, conv, [x, dy], dweight, scratch));
    }
}

fn scratch_for<V: Vector>(cpu: &Cpu, conv: &Conv, pass: ConvPass) -> usize {
    match (pass, winograd::suits::<V>(conv)) {
        _ if conv.batch == 0 => 0,
        (ConvPass::WeightGradient, true) => {
            winograd::weight_gradient::Plan::<V>::new(cpu, conv).scratch()
        }
        (ConvPass::WeightGradient, false) => {
            direct::weight_gradient::Plan::<V>::new(cpu, conv).scratch()
        }
        (_, true) => winograd::slide::Plan::<V>::new(cpu, conv, pass).scratch(),
        (_, false) => direct::slide::Plan::<V>::new(cpu, conv, pass).scratch(),
    }
}

fn weight_gradient<V: Vector>(
    cpu: &Cpu,
    conv: &Conv,
    [x, dy]: [Image; 2],
    dweight: &mut [f32],
    scratch: &mut [f32],
) {
    match winograd::suits::<V>(conv) {
        _ if conv.batch == 0 => cpu.fill(0.0, dweight),
        true => winograd::weight_gradient::Plan::<V>::new(cpu, conv).run(x, dy, dweight, scratch),
        false => direct::weight_gradient::Plan::<V>::new(cpu, conv).run(x, dy, dweight, scratch),
    }
}

fn slide<V: Vector>(
    cpu: &Cpu,
    conv: &Conv,
    pass: ConvPass,
    operands: Operands,
    scratch: &mut [f32],
) {
    check::scratch(scratch, scratch_for::<V>(cpu, conv, pass));
    match winograd::suits::<V>(conv) {
        _ if conv.batch == 0 => {}
        true => winograd::slide::Plan::<V>::new(cpu, conv, pass).run(operands, scratch),
        false => direct::slide::Plan::<V>::new(cpu, conv, pass).run(operands, scratch),
    }
}
