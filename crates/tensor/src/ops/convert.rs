//! The same values in another type, or on another device.

use crate::tensor::Call;
use crate::{DType, Device, Linear, RawTensor, Result, Tensor};

#[crate::locate_errors]
impl Tensor {
    /// The same values on `device`, copied unless they are there already. Gradients come back.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        let (call, home) = (
            Call::linear("to_device", &[self], Linear::Jointly),
            self.device().clone(),
        );
        call.gives_one(self.raw().to_device(device)?, move |g, _| {
            g.to_device(&home)
        })
    }

    /// The values in another type, copied unless they have it already. Gradients come back in this
    /// tensor's type.
    ///
    /// Floats are rounded to nearest. `I64` drops a fraction, saturates, and takes NaN as 0.
    /// `Bool` is true for whatever is not zero.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        self.clone().into_dtype(dtype)
    }

    pub(crate) fn into_dtype(self, dtype: DType) -> Result<Self> {
        if self.dtype() == dtype {
            return Ok(self);
        }
        let linear = if dtype.is_float() {
            Linear::Jointly
        } else {
            Linear::Never
        };
        Call::linear("to_dtype", &[&self], linear)
            .gives_one(self.raw().to_dtype(dtype)?, |g, _| Ok(g))
    }
}

impl RawTensor {
    /// The values rounded to another type, copied unless they have it already. What a view
    /// repeats is converted once.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if self.dtype() == dtype {
            return Ok(self.clone());
        }
        let stored = self.without_repeats();
        let converted = stored.converted(dtype, &stored.layout().order())?;
        converted.repeated_to(self.shape())
    }
}
