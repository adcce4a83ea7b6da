//! Convolution and its two gradients. Transposed convolution is the same three with roles swapped.

use plimsoll_cpu::{Conv, ConvPass, Cpu};
use plimsoll_cuda::Gpu;

use crate::{
    Binary, ConvWindow, CpuLaunch, CudaLaunch, DType, Device, Error, Layout, Op, Plan, RawTensor,
    Result, Unary,
};

/// What follows a convolution, in this order. The CPU does it while the sums are in registers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue<'a> {
    /// A term for each channel.
    pub bias: Option<&'a RawTensor>,
    /// A term for each element.
    pub addend: Option<&'a RawTensor>,
    /// The slope of a leaky ReLU.
    pub slope: Option<f32>,
}

impl RawTensor {
    /// Convolves `[n, in, h, w]` with a weight `[out, in / groups, kh, kw]`.
    pub fn conv(&self, weight: &Self, epilogue: Epilogue<'_>, window: ConvWindow) -> Result<Self> {
        let conv = window.geometry(self.layout().dims()?, weight.layout().dims()?)?;
        convolve(conv, ConvPass::Forward, [self, weight], epilogue)
    }

    /// From the gradient of a convolution's output, that of its input of height and width `size`.
    pub fn conv_input_gradient(
        &self,
        weight: &Self,
        epilogue: Epilogue<'_>,
        size: [usize; 2],
        window: ConvWindow,
    ) -> Result<Self> {
        let ([batch, ..], weight_dims) = (self.layout().dims::<4>()?, weight.layout().dims()?);
        let channels = weight_dims[1].saturating_mul(window.groups);
        let conv = window.geometry([batch, channels, size[0], size[1]], weight_dims)?;
        convolve(conv, ConvPass::InputGradient, [self, weight], epilogue)
    }

    /// From the gradient of a convolution's output, that of its weight.
    pub fn conv_weight_gradient(
        &self,
        input: &Self,
        kernel: [usize; 2],
        window: ConvWindow,
    ) -> Result<Self> {
        let [by_weight] = self.parameter_gradients(input, kernel, window)?;
        Ok(by_weight)
    }

    /// As [`conv_weight_gradient`](Self::conv_weight_gradient), and then the bias's gradient on a
    /// device that finds it in the same pass.
    pub fn conv_weight_and_bias_gradients(
        &self,
        input: &Self,
        kernel: [usize; 2],
        window: ConvWindow,
    ) -> Result<(Self, Option<Self>)> {
        if !fuses(self.device()) {
            return Ok((self.conv_weight_gradient(input, kernel, window)?, None));
        }
        let [by_weight, by_bias] = self.parameter_gradients(input, kernel, window)?;
        Ok((by_weight, Some(by_bias)))
    }

    fn parameter_gradients<const N: usize>(
        &self,
        input: &Self,
        kernel: [usize; 2],
        window: ConvWindow,
    ) -> Result<[Self; N]> {
        let ([_, out_channels, ..], input_dims) =
            (self.layout().dims::<4>()?, input.layout().dims()?);
        let op = Convolve {
            conv: window.geometry(
                input_dims,
                [
                    out_channels,
                    input_dims[1] / window.groups.max(1),
                    kernel[0],
                    kernel[1],
                ],
            )?,
            pass: ConvPass::WeightGradient,
            dtype: DType::F32,
            has_bias: N == 2,
            has_addend: false,
            slope: None,
        };
        op.apply([input, self].into_iter())
    }
}

/// A GPU's libraries take only a bias, so there the rest follows in place.
fn fuses(device: &Device) -> bool {
    device.gpu().is_none()
}

fn convolve(
    conv: Conv,
    pass: ConvPass,
    operands: [&RawTensor; 2],
    Epilogue {
        bias,
        addend,
        slope,
    }: Epilogue<'_>,
) -> Result<RawTensor> {
    let device = operands[0].device();
    let plain = Convolve {
        conv,
        pass,
        dtype: device.product_dtype(operands),
        has_bias: bias.is_some(),
        has_addend: false,
        slope: None,
    };
    let [.., shape] = plain.shapes();
    if let Some(stray) = addend
        .map(RawTensor::shape)
        .filter(|&addend| addend != shape)
    {
        return Err(Error::Shape(format!(
            "the addend is {stray:?}, but the result is {shape:?}"
        )));
    }
    let inputs = operands.into_iter().chain(bias);
    if fuses(device) {
        let fused = Convolve {
            dtype: addend.map_or(plain.dtype, |addend| plain.dtype.promoted(addend.dtype())),
            has_addend: addend.is_some(),
            slope,
            ..plain
        };
        return fused.apply(inputs.chain(addend)).map(|[result]| result);
    }
    let [mut result] = plain.apply(inputs)?;
    if let Some(addend) = addend {
        result = result.into_zip(Binary::Add, addend)?;
    }
    match slope {
        Some(slope) => result.into_map(Unary::LeakyRelu { slope }),
        None => Ok(result),
    }
}

/// Its tensors are two operands, the bias and the addend if it has them, and the result. In a
/// weight gradient the bias is a second result instead.
#[derive(Debug)]
struct Convolve {
    conv: Conv,
    pass: ConvPass,
    dtype: DType,
    has_bias: bool,
    has_addend: bool,
    slope: Option<f32>,
}

impl Convolve {
    fn apply<'a, const N: usize>(
        self,
        inputs: impl Iterator<Item = &'a RawTensor>,
    ) -> Result<[RawTensor; N]> {
        let inputs = inputs
            .map(RawTensor::standard)
            .collect::<Result<Vec<_>>>()?;
        inputs[0].device().apply(self, &Vec::from_iter(&inputs))
    }

    /// Those of the two operands, and of the result.
    fn shapes(&self) -> [[usize; 4]; 3] {
        let Conv {
            batch,
            in_size,
            in_channels,
            out_channels,
            kernel,
            groups,
            ..
        } = self.conv;
        let out_size = self.conv.out_size();
        let x = [batch, in_channels, in_size[0], in_size[1]];
        let y = [batch, out_channels, out_size[0], out_size[1]];
        let weight = [out_channels, in_channels / groups, kernel[0], kernel[1]];
        match self.pass {
            ConvPass::Forward => [x, weight, y],
            ConvPass::InputGradient => [y, weight, x],
            ConvPass::WeightGradient => [x, y, weight],
        }
    }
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
        let [first, second, output] = self.shapes();
        let bias = self.has_bias.then_some(&output[1..2]);
        for (layout, expected) in layouts
            .iter()
            .zip([&first[..], &second].into_iter().chain(bias))
        {
            if layout.shape() != expected {
                return Err(Error::Shape(format!(
                    "expected {expected:?}, but got {:?}",
                    layout.shape()
                )));
            }
        }
        let mut outputs = vec![Layout::standard(self.dtype, &output)?];
        if self.has_bias && self.pass == ConvPass::WeightGradient {
            outputs.push(Layout::standard(self.dtype, &output[..1])?);
        }
        let Conv {
            batch,
            in_channels,
            out_channels,
            kernel,
            ..
        } = self.conv;
        let factors = [
            [2, batch],
            [in_channels / self.conv.groups, out_channels],
            kernel,
            self.conv.out_size(),
        ];
        Ok(Plan::new(outputs).flops(factors.into_iter().flatten()))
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
        let (cpu, conv, first, second) = (
            launch.cpu,
            &self.conv,
            launch.input(0).floats(),
            launch.input(1),
        );
        let slide = match self.pass {
            ConvPass::Forward => Cpu::conv_forward,
            ConvPass::InputGradient => Cpu::conv_input_gradient,
            ConvPass::WeightGradient => {
                let (by_weight, by_bias) = if self.has_bias {
                    let [by_weight, by_bias] = launch.outputs();
                    (by_weight, Some(by_bias))
                } else {
                    let [by_weight] = launch.outputs();
                    (by_weight, None)
                };
                return cpu.conv_weight_gradient(
                    conv,
                    first,
                    second.floats(),
                    by_weight,
                    by_bias,
                    launch.scratch,
                );
            }
        };
        let epilogue = plimsoll_cpu::Epilogue {
            bias: self.has_bias.then(|| launch.inputs[2]),
            addend: self
                .has_addend
                .then(|| launch.input(launch.inputs.len() - 1).floats()),
            slope: self.slope,
        };
        let [out] = launch.typed_outputs();
        slide(
            cpu,
            conv,
            first,
            second.of(),
            epilogue,
            out.floats(),
            launch.scratch,
        );
    }

    fn cuda_takes_half(&self, place: usize) -> bool {
        !(place == 2 && self.has_bias)
    }

    fn cuda_scratch(&self, gpu: &Gpu, layouts: &[Layout], most: usize) -> Result<usize> {
        let formats = [layouts[0].dtype(), layouts[1].dtype(), self.dtype].map(DType::format);
        Ok(gpu.conv_scratch(&self.conv, self.pass, formats, most)?)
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
