//! Convolution of sequences, which are images one pixel high.

use crate::{ConvEpilogue, ConvOptions, Result, Tensor};

type Convolution = fn(&Tensor, &Tensor, ConvEpilogue<'_>, &ConvOptions) -> Result<Tensor>;

impl Tensor {
    /// Convolves sequences `[n, in, length]` with a weight `[out, in / groups, kernel]` and adds a
    /// bias `[out]`. Of each pair in `options`, it takes the second.
    pub fn conv1d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
    ) -> Result<Self> {
        self.conv1d_then(weight, ConvEpilogue::of_bias(bias), options)
    }

    /// The transpose of [`conv1d`](Self::conv1d), with a weight `[in, out / groups, kernel]`.
    pub fn conv_transpose1d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
    ) -> Result<Self> {
        self.conv_transpose1d_then(weight, ConvEpilogue::of_bias(bias), options)
    }

    #[doc(hidden)]
    pub fn conv1d_then(
        &self,
        weight: &Self,
        epilogue: ConvEpilogue<'_>,
        options: &ConvOptions,
    ) -> Result<Self> {
        self.convolve_rows(Self::conv2d_then, weight, epilogue, options)
    }

    #[doc(hidden)]
    pub fn conv_transpose1d_then(
        &self,
        weight: &Self,
        epilogue: ConvEpilogue<'_>,
        options: &ConvOptions,
    ) -> Result<Self> {
        self.convolve_rows(Self::conv_transpose2d_then, weight, epilogue, options)
    }

    /// The result is a view that lies channels-last, so the next convolution converts nothing.
    fn convolve_rows(
        &self,
        convolve: Convolution,
        weight: &Self,
        epilogue: ConvEpilogue<'_>,
        options: &ConvOptions,
    ) -> Result<Self> {
        let options = ConvOptions {
            stride: [1, options.stride[1]],
            padding: [0, options.padding[1]],
            output_padding: [0, options.output_padding[1]],
            dilation: [1, options.dilation[1]],
            ..*options
        };
        let run = || {
            let addend = epilogue.addend.map(as_row).transpose()?;
            let epilogue = ConvEpilogue {
                addend: addend.as_ref(),
                ..epilogue
            };
            let result = convolve(&as_row(self)?, &as_row(weight)?, epilogue, &options)?;
            let [samples, channels, _, length] = result.dims()?;
            result.reshape(&[samples, channels, length])
        };
        run().map_err(|error| {
            let (input, weight) = (self.shape(), weight.shape());
            error.context(format_args!("1-d convolution of {input:?} by {weight:?}"))
        })
    }
}

fn as_row(sequences: &Tensor) -> Result<Tensor> {
    let [samples, channels, length] = sequences.dims()?;
    sequences.reshape(&[samples, channels, 1, length])
}
