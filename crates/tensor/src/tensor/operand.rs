use crate::follow::Signature;
use crate::tensor::Call;
use crate::{DType, Device, Layout, RawTensor, Result, Tensor};

/// A tensor, or an `f64`, `f32`, `i64` or `bool` that stands for a tensor with no axes.
///
/// Operands broadcast, and their types are promoted as in PyTorch: booleans give way to whole
/// numbers, and those to floats. A number never widens a tensor of its own kind.
pub trait Operand: sealed::Placed {}

mod sealed {
    use super::{Device, Result, Tensor};

    pub trait Placed {
        /// A number is made on this device. A tensor stays where it is.
        fn placed(&self, device: &Device) -> Result<Tensor>;

        fn number(&self) -> Option<f64> {
            None
        }
    }
}

pub(crate) use sealed::Placed;

impl Operand for Tensor {}
impl Operand for &Tensor {}
impl Operand for f64 {}
impl Operand for f32 {}
impl Operand for i64 {}
impl Operand for bool {}

impl Placed for Tensor {
    fn placed(&self, _: &Device) -> Result<Tensor> {
        Ok(self.clone())
    }
}

impl Placed for &Tensor {
    fn placed(&self, device: &Device) -> Result<Tensor> {
        (**self).placed(device)
    }
}

impl Placed for f64 {
    fn number(&self) -> Option<f64> {
        Some(*self)
    }

    fn placed(&self, device: &Device) -> Result<Tensor> {
        Tensor::full(*self, &[], device)
    }
}

impl Placed for f32 {
    fn number(&self) -> Option<f64> {
        Some((*self).into())
    }

    fn placed(&self, device: &Device) -> Result<Tensor> {
        f64::from(*self).placed(device)
    }
}

impl Placed for i64 {
    fn number(&self) -> Option<f64> {
        Some(*self as f64)
    }

    fn placed(&self, device: &Device) -> Result<Tensor> {
        whole(*self, DType::I64, device)
    }
}

impl Placed for bool {
    fn placed(&self, device: &Device) -> Result<Tensor> {
        whole((*self).into(), DType::Bool, device)
    }
}

fn whole(number: i64, dtype: DType, device: &Device) -> Result<Tensor> {
    // One that `f64` cannot hold must be the whole batch's already.
    let large = (number.unsigned_abs() > 1 << f64::MANTISSA_DIGITS).then_some(number);
    let call = Call::of("full", &[], &large, || Signature::Broadcast(&[])).literal();
    let number = large.unwrap_or_else(|| call.number(number as f64) as i64);
    call.gives_constant(RawTensor::counting(
        device,
        Layout::row_major(dtype, &[])?,
        number,
        0,
    )?)
}
