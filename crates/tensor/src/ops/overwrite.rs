//! Elementwise ops that take over the buffer of an input which nothing else holds.
//!
//! The result has no recipe, and loses nothing by that: a recipe dies with its input. Its bits, type
//! and layout are those of the op that makes a new tensor, so nothing shows which of the two ran.

use plimsoll_cpu::Strided;

use super::elementwise::{binary_name, unary_name};
use crate::{
    Binary, CpuLaunch, CudaLaunch, DType, ElementsMut, Error, Layout, Op, Plan, RawTensor, Result,
    Unary, Usage, rehearsal,
};

impl RawTensor {
    /// As [`map`](Self::map), in place where it can be.
    pub fn into_map(mut self, function: Unary) -> Result<Self> {
        if !self.is_spare_for(self.mapped_dtype(function)) {
            return self.map(function);
        }
        self.overwrite(Overwrite::Map(function), None)?;
        Ok(self.unnamed())
    }

    /// As [`zip`](Self::zip), in place where it can be.
    pub fn into_zip(mut self, function: Binary, other: &Self) -> Result<Self> {
        let is_alike = self.shape() == other.shape() && other.dtype().is_float();
        if !is_alike || !self.is_spare_for(Self::common_dtype(&[&self, other])) {
            return self.zip(function, other);
        }
        self.overwrite(Overwrite::Zip(function), Some(other))?;
        Ok(self.unnamed())
    }

    /// The sum, in the place of either term where it can be.
    pub fn into_sum(self, other: Self) -> Result<Self> {
        if self.layout() == other.layout() && !self.is_exclusive() {
            return other.into_zip(Binary::Add, &self);
        }
        self.into_zip(Binary::Add, &other)
    }

    /// Adds a tensor of the same shape and any type, in place where nothing else holds this one.
    pub fn accumulate(&mut self, addend: &Self) -> Result<()> {
        if self.is_exclusive() {
            return self.overwrite(Overwrite::Zip(Binary::Add), Some(addend));
        }
        *self = self.zip_as(Binary::Add, addend, self.dtype())?;
        Ok(())
    }

    fn is_spare_for(&self, result: DType) -> bool {
        let is_alike = self.dtype() == result && result.is_float();
        is_alike && self.is_exclusive() && self.value().usage() == Usage::Activations
    }

    fn overwrite(&mut self, op: Overwrite, other: Option<&Self>) -> Result<()> {
        // In a real run a dropped value may be holding the input, and the result then needs room.
        if let Some(rehearsal) = rehearsal::current() {
            let other = other.map_or(0, |other| other.value().bytes());
            rehearsal.note_op(op.name(), 2 * self.value().bytes() + other);
        }
        let device = self.device().clone();
        device.update(op, other.as_slice(), &mut [self])?;
        device.note_order(&self.layout().order(), other.as_slice());
        Ok(())
    }
}

#[derive(Debug)]
enum Overwrite {
    Map(Unary),
    /// The target is the first operand.
    Zip(Binary),
}

impl Op for Overwrite {
    fn name(&self) -> &'static str {
        match *self {
            Self::Map(function) => unary_name(function),
            Self::Zip(function) => binary_name(function),
        }
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        match layouts {
            [other, target] if other.shape() != target.shape() => Err(Error::Shape(format!(
                "cannot combine {:?} into {:?}",
                other.shape(),
                target.shape()
            ))),
            _ => Ok(Plan::new([]).flops([layouts[0].count()])),
        }
    }

    fn cpu_takes_half(&self, _: usize) -> bool {
        true
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [target] = launch.typed_outputs().map(ElementsMut::floats);
        match *self {
            Self::Map(function) => launch.cpu.unary_in_place(function, target),
            Self::Zip(function) => {
                let (other, order) = (&launch.layouts[0], launch.layouts[1].order());
                let (shape, strides) =
                    (order.arrange(other.shape()), order.arrange(other.strides()));
                let other = Strided {
                    data: launch.input(0).floats(),
                    strides: &strides,
                };
                launch.cpu.binary_in_place(function, &shape, target, other);
            }
        }
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (target, out) = (&launch.layouts[launch.inputs.len()], launch.outputs[0]);
        let order = target.order();
        let (shape, strides) = (
            order.arrange(target.shape()),
            order.arrange(target.strides()),
        );
        let target = plimsoll_cuda::Strided {
            data: out,
            strides: &strides,
        };
        Ok(match *self {
            Self::Map(function) => launch.gpu.unary(function, &shape, target, out),
            Self::Zip(function) => {
                let strides = &order.arrange(launch.layouts[0].strides());
                let other = plimsoll_cuda::Strided {
                    data: launch.inputs[0],
                    strides,
                };
                launch.gpu.binary(function, &shape, target, other, out)
            }
        }?)
    }
}
