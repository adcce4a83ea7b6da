//! Convolution and its two gradients. Transposed convolution is the same three with roles swapped.

use plimsoll_cpu::{Conv, ConvPass, Cpu, Epilogue};
use plimsoll_cuda::Gpu;

use crate::{
    CpuLaunch, CudaLaunch, DType, Error, Layout, Op, PaddingMode, Plan, RawTensor, Result,
};

/// Strides and paddings above this are refused, which keeps arithmetic on sizes from overflowing.
const MAX_STEP: usize = 1 << 16;

/// How a convolution's window moves, as height then width.
#[derive(Clone, Copy, Debug)]
pub struct ConvWindow {
    /// The step between windows.
    pub stride: [usize; 2],
    /// Pixels added on each side.
    pub padding: [usize; 2],
    /// What those pixels hold.
    pub padding_mode: PaddingMode,
}

impl ConvWindow {
    /// The height and width that a transposed convolution makes from `size`.
    pub fn transposed_size(
        &self,
        size: [usize; 2],
        kernel: [usize; 2],
        extra: [usize; 2],
    ) -> Result<[usize; 2]> {
        let side = |axis: usize| {
            let reach = size[axis].checked_sub(1)?.checked_mul(self.stride[axis])?;
            let padded = reach.checked_add(kernel[axis])?.checked_add(extra[axis])?;
            padded
                .checked_sub(self.padding[axis].checked_mul(2)?)
                .filter(|&side| side > 0)
        };
        if extra[0] >= self.stride[0] || extra[1] >= self.stride[1] {
            return Err(Error::Shape(format!(
                "output padding {extra:?} must be less than the stride {:?}",
                self.stride
            )));
        }
        side(0).zip(side(1)).map(Into::into).ok_or_else(|| {
            Error::Shape(format!(
                "an input of {}×{} leaves no output with padding {:?}",
                size[0], size[1], self.padding
            ))
        })
    }

    fn geometry(
        &self,
        [batch, in_channels, height, width]: [usize; 4],
        weight: [usize; 4],
    ) -> Result<Conv> {
        let Self {
            stride,
            padding,
            padding_mode,
        } = *self;
        let [out_channels, expected_channels, kernel @ ..] = weight;
        let in_size = [height, width];
        let on_any_axis = |wrong: &dyn Fn(usize) -> bool| wrong(0) || wrong(1);
        let problem = if weight.contains(&0) {
            format!("the weight {weight:?} is empty")
        } else if in_channels != expected_channels {
            format!(
                "expected {expected_channels} input channels, but the input is {:?}",
                [batch, in_channels, height, width]
            )
        } else if on_any_axis(&|axis| {
            stride[axis] == 0 || stride[axis].max(padding[axis]) > MAX_STEP
        }) {
            format!(
                "stride {stride:?} must be from 1, and with padding {padding:?} at most {MAX_STEP}"
            )
        } else if on_any_axis(&|axis| {
            in_size[axis] == 0 || in_size[axis] + 2 * padding[axis] < kernel[axis]
        }) {
            format!(
                "an input of {height}×{width} is too small for a {}×{} kernel with padding {padding:?}",
                kernel[0], kernel[1]
            )
        } else if padding_mode == PaddingMode::Reflect
            && on_any_axis(&|axis| padding[axis] >= in_size[axis])
        {
            format!("an input of {height}×{width} is too small to reflect by {padding:?}")
        } else {
            return Ok(Conv {
                batch,
                in_size,
                in_channels,
                out_channels,
                kernel,
                stride,
                padding,
                padding_mode,
            });
        };
        Err(Error::Shape(problem))
    }
}

impl RawTensor {
    /// Convolves `[n, in, h, w]` with a weight `[out, in, kh, kw]`.
    pub fn conv(&self, weight: &Self, bias: Option<&Self>, window: ConvWindow) -> Result<Self> {
        let conv = window.geometry(self.layout().dims()?, weight.layout().dims()?)?;
        convolve(conv, ConvPass::Forward, [self, weight], bias)
    }

    /// From the gradient of a convolution's output, that of its input of height and width `size`.
    pub fn conv_input_gradient(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        size: [usize; 2],
        window: ConvWindow,
    ) -> Result<Self> {
        let ([batch, ..], weight_dims) = (self.layout().dims::<4>()?, weight.layout().dims()?);
        let conv = window.geometry([batch, weight_dims[1], size[0], size[1]], weight_dims)?;
        convolve(conv, ConvPass::InputGradient, [self, weight], bias)
    }

    /// From the gradient of a convolution's output, that of its weight.
    pub fn conv_weight_gradient(
        &self,
        input: &Self,
        kernel: [usize; 2],
        window: ConvWindow,
    ) -> Result<Self> {
        let ([_, out_channels, ..], input_dims) =
            (self.layout().dims::<4>()?, input.layout().dims()?);
        let conv = window.geometry(
            input_dims,
            [out_channels, input_dims[1], kernel[0], kernel[1]],
        )?;
        convolve(conv, ConvPass::WeightGradient, [input, self], None)
    }
}

fn convolve(
    conv: Conv,
    pass: ConvPass,
    operands: [&RawTensor; 2],
    bias: Option<&RawTensor>,
) -> Result<RawTensor> {
    let inputs = operands
        .into_iter()
        .chain(bias)
        .map(RawTensor::standard)
        .collect::<Result<Vec<_>>>()?;
    let inputs: Vec<_> = inputs.iter().collect();
    let device = operands[0].device();
    let dtype = match pass {
        ConvPass::WeightGradient => DType::F32,
        _ => device.product_dtype(operands),
    };
    let [result] = device.apply(
        Convolve {
            conv,
            pass,
            dtype,
            has_bias: bias.is_some(),
        },
        &inputs,
    )?;
    Ok(result)
}

#[derive(Debug)]
struct Convolve {
    conv: Conv,
    pass: ConvPass,
    dtype: DType,
    has_bias: bool,
}

impl Op for Convolve {
    fn name(&self) -> &'static str {
        match self.pass {
            ConvPass::Forward => "convolution",
            ConvPass::InputGradient => "transposed convolution",
            ConvPass::WeightGradient => "convolution's weight gradient",
        }
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let Conv {
            batch,
            in_size,
            in_channels,
            out_channels,
            kernel,
            ..
        } = self.conv;
        let out_size = self.conv.out_size();
        let x = [batch, in_channels, in_size[0], in_size[1]];
        let y = [batch, out_channels, out_size[0], out_size[1]];
        let weight = [out_channels, in_channels, kernel[0], kernel[1]];
        let [first, second, output] = match self.pass {
            ConvPass::Forward => [x, weight, y],
            ConvPass::InputGradient => [y, weight, x],
            ConvPass::WeightGradient => [x, y, weight],
        };
        for (layout, expected) in layouts.iter().zip([&first[..], &second, &[output[1]]]) {
            if layout.shape() != expected {
                return Err(Error::Shape(format!(
                    "expected {expected:?}, but got {:?}",
                    layout.shape()
                )));
            }
        }
        let plan = Plan::new([Layout::standard(self.dtype, &output)?]);
        Ok(plan.flops(y.into_iter().chain([2, in_channels, kernel[0], kernel[1]])))
    }

    fn cpu_scratch(&self, cpu: &Cpu, _: &[Layout]) -> usize {
        cpu.conv_scratch(&self.conv, self.pass)
    }

    fn cpu_takes_half(&self, place: usize) -> bool {
        let is_weight = place == 1 && self.pass != ConvPass::WeightGradient;
        let is_bias = place == 2 && self.has_bias;
        !is_weight && !is_bias
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let ([out], [first, second]) = (launch.typed_outputs(), [0, 1].map(|at| launch.input(at)));
        let (cpu, conv, first, scratch) = (launch.cpu, &self.conv, first.floats(), launch.scratch);
        let epilogue = Epilogue {
            bias: launch.inputs.get(2).copied(),
            ..Epilogue::default()
        };
        match self.pass {
            ConvPass::Forward => {
                cpu.conv_forward(conv, first, second.of(), epilogue, out.floats(), scratch)
            }
            ConvPass::InputGradient => {
                cpu.conv_input_gradient(conv, first, second.of(), epilogue, out.floats(), scratch)
            }
            ConvPass::WeightGradient => {
                cpu.conv_weight_gradient(conv, first, second.floats(), out.of(), None, scratch)
            }
        }
    }

    fn cuda_scratch(&self, gpu: &Gpu, _: &[Layout], most: usize) -> Result<usize> {
        Ok(gpu.conv_scratch(&self.conv, self.pass, most)?)
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let CudaLaunch {
            gpu,
            inputs,
            outputs,
            scratch,
            ..
        } = launch;
        let (operands, bias) = ([inputs[0], inputs[1]], inputs.get(2).copied());
        Ok(gpu.conv(&self.conv, self.pass, operands, bias, outputs[0], scratch)?)
    }
}
