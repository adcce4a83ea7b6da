//! New tensors that are made from no other's values.

use std::ops::Range;

use crate::context::next_draw;
use crate::follow::Signature;
use crate::operand::Placed;
use crate::tensor::Call;
use crate::{Axes, DType, Device, Layout, RawTensor, Result, Tensor};

impl Tensor {
    /// The whole numbers from 0 up to `len`, as `I64`.
    pub fn arange(len: usize, device: &Device) -> Result<Self> {
        Self::counting(0, 1, len, device).map_err(|error| error.context("arange"))
    }

    /// `len` evenly spaced numbers, from `first` to `last`.
    pub fn linspace(first: f64, last: f64, len: usize, device: &Device) -> Result<Self> {
        // Weighing the two ends makes both exact.
        let share = (Self::arange(len, device)? / (len.max(2) as i64 - 1).placed(device)?)?;
        (1.0 - &share)? * first + (share * last)?
    }

    /// The identity matrix, `[len, len]`.
    pub fn eye(len: usize, device: &Device) -> Result<Self> {
        let places = Self::arange(len, device)?;
        places.unsqueeze(1)?.eq(&places)?.to_dtype(DType::F32)
    }

    /// Random whole numbers spread evenly over a range, keyed as for [`normal`](Self::normal).
    pub fn randint(range: Range<i64>, shape: &[usize], device: &Device) -> Result<Self> {
        let draw = next_draw(shape);
        let call = Call::of("randint", &[], &(&range, draw.key), || {
            Signature::Random(shape)
        });
        let draw = call.locate(draw, shape);
        call.gives(RawTensor::random_whole(device, shape, range, draw)?, [])
    }

    /// A tensor of this shape and type, on this device, with one value everywhere.
    pub fn full_like(&self, value: f64) -> Result<Self> {
        self.filled_like(value, self.shape())
    }

    pub(crate) fn filled_like(&self, value: f64, shape: &[usize]) -> Result<Self> {
        let call = Call::of("full", &[], &(), || Signature::Broadcast(shape)).literal();
        let (layout, value) = (Layout::standard(self.dtype(), shape)?, call.number(value));
        let filled = match self.dtype() {
            DType::I64 => RawTensor::counting(self.device(), layout, value as i64, 0),
            DType::Bool => RawTensor::counting(self.device(), layout, (value != 0.0).into(), 0),
            _ => RawTensor::filled(self.device(), layout, value as f32),
        };
        call.gives(filled?, [])
    }

    /// Zeros of this shape and type, on this device.
    pub fn zeros_like(&self) -> Result<Self> {
        self.full_like(0.0)
    }

    /// Ones of this shape and type, on this device.
    pub fn ones_like(&self) -> Result<Self> {
        self.full_like(1.0)
    }

    pub(crate) fn counting(start: i64, step: i64, len: usize, device: &Device) -> Result<Self> {
        let layout = Layout::row_major(DType::I64, &[len])?;
        let call = Call::new("arange", &[], &[start, step], |_| Axes::whole());
        call.gives(RawTensor::counting(device, layout, start, step)?, [])
    }
}
