//! Convolution of sequences, which are images one pixel high.

use super::conv::{Epilogue, conv_transpose2d, conv2d};
use crate::{ConvOptions, Result, Tensor};

type Convolution = fn(&Tensor, &Tensor, Epilogue<'_>, &ConvOptions) -> Result<Tensor>;

#[crate::locate_errors]
impl Tensor {
    /// Convolves sequences `[n, in, length]` with a weight `[out, in / groups, kernel]` and adds a
    /// bias `[out]`. Of each pair in `options`, it takes the second.
    pub fn conv1d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
    ) -> Result<Self> {
        conv1d(self, weight, Epilogue::of_bias(bias), options)
    }

    /// The transpose of [`conv1d`](Self::conv1d), with a weight `[in, out / groups, kernel]`.
    pub fn conv_transpose1d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
    ) -> Result<Self> {
        conv_transpose1d(self, weight, Epilogue::of_bias(bias), options)
    }
}

/// [`Tensor::conv1d`] with any epilogue.
pub fn conv1d(
    x: &Tensor,
    weight: &Tensor,
    epilogue: Epilogue<'_>,
    options: &ConvOptions,
) -> Result<Tensor> {
    convolve_rows(x, conv2d, weight, epilogue, options)
}

/// [`Tensor::conv_transpose1d`] with any epilogue.
pub fn conv_transpose1d(
    x: &Tensor,
    weight: &Tensor,
    epilogue: Epilogue<'_>,
    options: &ConvOptions,
) -> Result<Tensor> {
    convolve_rows(x, conv_transpose2d, weight, epilogue, options)
}

/// The result is a view that lies channels-last, so the next convolution converts nothing.
fn convolve_rows(
    x: &Tensor,
    convolve: Convolution,
    weight: &Tensor,
    epilogue: Epilogue<'_>,
    options: &ConvOptions,
) -> Result<Tensor> {
    let options = options.along([None, Some(1)]);
    let run = || {
        let addend = epilogue.addend.map(as_row).transpose()?;
        let epilogue = Epilogue {
            addend: addend.as_ref(),
            ..epilogue
        };
        let result = convolve(&as_row(x)?, &as_row(weight)?, epilogue, &options)?;
        let [samples, channels, _, length] = result.dims()?;
        result.reshape(&[samples, channels, length])
    };
    run().map_err(|error| {
        let (input, weight) = (x.shape(), weight.shape());
        error.context(format_args!("1-d convolution of {input:?} by {weight:?}"))
    })
}

fn as_row(sequences: &Tensor) -> Result<Tensor> {
    let [samples, channels, length] = sequences.dims()?;
    sequences.reshape(&[samples, channels, 1, length])
}
