//! How a convolution's window moves, and the checks of it.

use plimsoll_cpu::Conv;

use crate::{Error, PaddingMode, Result, Tensor};

/// Strides, paddings and dilations above this are refused, which keeps arithmetic on sizes from overflowing.
const MAX_STEP: usize = 1 << 16;

/// How a convolution's window moves. The default is stride 1, no padding, no dilation and one group.
///
/// For volumes it is a `ConvOptions<3>`, with the depth first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConvOptions<const N: usize = 2> {
    /// The step between windows, down and across.
    pub stride: [usize; N],
    /// Pixels added above and below, and left and right.
    pub padding: [usize; N],
    /// What those pixels hold. A transposed convolution takes only zeros.
    pub padding_mode: PaddingMode,
    /// Rows and columns added to the end of a transposed convolution's output.
    pub output_padding: [usize; N],
    /// The distance between the pixels that a window reads, down and across.
    pub dilation: [usize; N],
    /// Equal sets of channels that are convolved apart. With one for each channel it is depthwise.
    pub groups: usize,
}

impl<const N: usize> Default for ConvOptions<N> {
    fn default() -> Self {
        Self {
            stride: [1; N],
            padding: [0; N],
            padding_mode: PaddingMode::Zeros,
            output_padding: [0; N],
            dilation: [1; N],
            groups: 1,
        }
    }
}

impl<const N: usize> ConvOptions<N> {
    /// Those for a height and a width that stand for these of its axes. `None` is an axis of length 1.
    #[doc(hidden)]
    pub fn along(&self, axes: [Option<usize>; 2]) -> ConvOptions {
        let pair = |all: [usize; N], plain| axes.map(|axis| axis.map_or(plain, |axis| all[axis]));
        ConvOptions {
            stride: pair(self.stride, 1),
            padding: pair(self.padding, 0),
            padding_mode: self.padding_mode,
            output_padding: pair(self.output_padding, 0),
            dilation: pair(self.dilation, 1),
            groups: self.groups,
        }
    }

    /// With dilation, a transposed convolution's output padding can span whole strides. They are those of more input, of zeros.
    pub(super) fn with_spare_strides(&self, input: &Tensor) -> Result<Tensor> {
        let mut input = input.clone();
        for (axis, (extra, stride)) in (2..).zip(self.output_padding.into_iter().zip(self.stride)) {
            if (1..=extra).contains(&stride) {
                input = input.padded_with(axis, [0, extra / stride], 0.0)?;
            }
        }
        Ok(input)
    }
}

impl ConvOptions {
    /// The pixels from a window's first tap to its last.
    fn extent(&self, kernel: [usize; 2], axis: usize) -> usize {
        let reach = kernel[axis].saturating_sub(1);
        reach.saturating_mul(self.dilation[axis]).saturating_add(1)
    }

    /// The convolution whose input gradient a pass over images and a weight of these shapes is.
    pub(super) fn transposed_geometry(
        &self,
        [batch, _, size @ ..]: [usize; 4],
        weight: [usize; 4],
    ) -> Result<Conv> {
        if self.padding_mode != PaddingMode::Zeros {
            return Err(Error::Input(
                "a transposed convolution pads only with zeros".into(),
            ));
        }
        let [_, channels, kernel @ ..] = weight;
        let [height, width] = self.transposed_size(size, kernel)?;
        self.geometry(
            [batch, channels.saturating_mul(self.groups), height, width],
            weight,
        )
    }

    pub(super) fn forward_geometry(&self, images: [usize; 4], weight: [usize; 4]) -> Result<Conv> {
        if self.output_padding != [0; 2] {
            return Err(Error::Input(
                "only a transposed convolution takes output padding".into(),
            ));
        }
        self.geometry(images, weight)
    }

    /// The height and width that a transposed convolution makes from `size`.
    fn transposed_size(&self, size: [usize; 2], kernel: [usize; 2]) -> Result<[usize; 2]> {
        let extra = self.output_padding;
        let side = |axis: usize| {
            let reach = size[axis].checked_sub(1)?.checked_mul(self.stride[axis])?;
            let padded = reach
                .checked_add(self.extent(kernel, axis))?
                .checked_add(extra[axis])?;
            padded
                .checked_sub(self.padding[axis].checked_mul(2)?)
                .filter(|&side| (1..=isize::MAX as usize / 2).contains(&side))
        };
        if (0..2).any(|axis| extra[axis] >= self.stride[axis].max(self.dilation[axis])) {
            return Err(Error::Shape(format!(
                "output padding {extra:?} must be less than the stride {:?} or the dilation {:?}",
                self.stride, self.dilation
            )));
        }
        side(0).zip(side(1)).map(Into::into).ok_or_else(|| {
            Error::Shape(format!(
                "an input of {}×{} leaves no output with padding {:?}",
                size[0], size[1], self.padding
            ))
        })
    }

    /// The convolution of images and a weight of these shapes.
    fn geometry(
        &self,
        [batch, in_channels, height, width]: [usize; 4],
        weight: [usize; 4],
    ) -> Result<Conv> {
        let Self {
            stride,
            padding,
            padding_mode,
            dilation,
            groups,
            ..
        } = *self;
        let [out_channels, channels_in_group, kernel @ ..] = weight;
        let expected_channels = channels_in_group.saturating_mul(groups);
        let in_size = [height, width];
        let on_any_axis = |wrong: &dyn Fn(usize) -> bool| wrong(0) || wrong(1);
        let problem = if weight.contains(&0) {
            format!("the weight {weight:?} is empty")
        } else if !out_channels.is_multiple_of(groups) {
            format!("{groups} groups do not divide the first axis of the weight {weight:?}")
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
        } else if on_any_axis(&|axis| !(1..=MAX_STEP).contains(&dilation[axis])) {
            format!("dilation {dilation:?} must be from 1 to {MAX_STEP}")
        } else if on_any_axis(&|axis| {
            in_size[axis] == 0 || in_size[axis] + 2 * padding[axis] < self.extent(kernel, axis)
        }) {
            let dilated = match dilation {
                [1, 1] => String::new(),
                _ => format!(" and dilation {dilation:?}"),
            };
            format!(
                "an input of {height}×{width} is too small for a {}×{} kernel with padding {padding:?}{dilated}",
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
                dilation: [0, 1].map(|axis| if kernel[axis] > 1 { dilation[axis] } else { 1 }),
                groups,
            });
        };
        Err(Error::Shape(problem))
    }
}
