//! What can be timed.

use plimsoll_cpu::Cpu;
use plimsoll_tensor::{
    ConvWindow, Device, Epilogue, PaddingMode, Parameter, RawTensor, Result, Tensor,
};
use serde::Deserialize;

pub type Call<'a> = Box<dyn Fn() -> Result<()> + 'a>;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Job {
    /// Multiply-adds in registers.
    Ceiling {
        flops: usize,
    },
    Convolution {
        layer: Layer,
        direction: Direction,
    },
    /// A chain of ops on a few numbers, with its backward pass.
    Chain {
        op: TinyOp,
        length: usize,
    },
}

/// A convolution with a square kernel, on square images.
#[derive(Clone, Copy, PartialEq, Deserialize)]
pub struct Layer {
    input: [usize; 4],
    weight: [usize; 4],
    output: [usize; 4],
    stride: usize,
    padding: usize,
    dilation: usize,
    groups: usize,
    reflects: bool,
    is_transposed: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Forward,
    InputGradient,
    WeightGradient,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TinyOp {
    Add,
    Mul,
    Relu,
    Matmul,
}

impl Job {
    pub fn prepare<'a>(self, device: &Device, cpu: &'a Cpu) -> Result<Call<'a>> {
        match self {
            Self::Ceiling { flops } => Ok(Box::new(move || {
                cpu.spin(flops);
                Ok(())
            })),
            Self::Convolution { layer, direction } => layer.prepare(direction, device),
            Self::Chain { op, length } => op.prepare(length, device),
        }
    }
}

impl Layer {
    fn prepare(self, direction: Direction, device: &Device) -> Result<Call<'static>> {
        let random = |shape: &[usize]| -> Result<RawTensor> {
            Tensor::normal(0.0, 1.0, shape, device)?.raw().standard()
        };
        let (x, weight, dy) = (
            random(&self.input)?,
            random(&self.weight)?,
            random(&self.output)?,
        );
        let bias = random(&self.output[1..2])?;
        let window = ConvWindow {
            stride: [self.stride; 2],
            padding: [self.padding; 2],
            dilation: [self.dilation; 2],
            groups: self.groups,
            padding_mode: if self.reflects {
                PaddingMode::Reflect
            } else {
                PaddingMode::Zeros
            },
        };
        let [in_size, kernel, out_size] =
            [self.input, self.weight, self.output].map(|[_, _, size @ ..]| size);
        Ok(Box::new(move || {
            let plain = Epilogue::default();
            let biased = Epilogue {
                bias: Some(&bias),
                ..plain
            };
            match (direction, self.is_transposed) {
                (Direction::Forward, false) => x.conv(&weight, biased, window),
                (Direction::Forward, true) => {
                    x.conv_input_gradient(&weight, biased, out_size, window)
                }
                (Direction::InputGradient, false) => {
                    dy.conv_input_gradient(&weight, plain, in_size, window)
                }
                (Direction::InputGradient, true) => dy.conv(&weight, plain, window),
                (Direction::WeightGradient, false) => dy.conv_weight_gradient(&x, kernel, window),
                (Direction::WeightGradient, true) => x.conv_weight_gradient(&dy, kernel, window),
            }
            .map(drop)
        }))
    }
}

impl TinyOp {
    fn prepare(self, length: usize, device: &Device) -> Result<Call<'static>> {
        let value = if self == Self::Matmul { 0.25 } else { 1.0 };
        let weight = Parameter::new(&Tensor::full(value, &[4, 4], device)?)?;
        Ok(Box::new(move || {
            let weight = weight.tensor();
            let end = (0..length).try_fold(weight.clone(), |x, _| match self {
                Self::Add => x + &weight,
                Self::Mul => x * &weight,
                Self::Relu => x.relu(),
                Self::Matmul => x.matmul(&weight),
            })?;
            end.sum()?.backward().map(drop)
        }))
    }
}
