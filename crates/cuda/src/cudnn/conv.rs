//! One pass of a convolution as a graph.

use plimsoll_cpu::{Conv, ConvPass};

use super::builder::{Builder, Form, To};
use super::descriptor::Answer;
use super::descriptor::Value::{self, DataType, Float, Integers, Part};
use crate::Format;
use crate::api::cudnn::sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
use crate::api::cudnn::sys::cudnnDataType_t::CUDNN_DATA_FLOAT;
use crate::api::cudnn::sys::cudnnPointwiseMode_t::CUDNN_POINTWISE_ADD;
use crate::api::cudnn::{Attribute, Attribute::*, Kind, Kind::*};

/// A pass with zero padding, whose arrays all have `format`. Sums are in `f32`. The arrays are `x`, the
/// weight and `y`, and then those of any fusion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ConvGraph {
    pub conv: Conv,
    pub pass: ConvPass,
    pub format: Format,
    pub fusion: Option<Fusion>,
}

/// What follows a forward pass in cuDNN's own kernels: an addend, always a bias, and a ReLU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fusion {
    pub has_addend: bool,
    pub has_relu: bool,
}

/// The place of a pass's result among `x`, the weight and `y`.
pub(crate) fn written_by(pass: ConvPass) -> usize {
    match pass {
        ConvPass::InputGradient => 0,
        ConvPass::WeightGradient => 1,
        ConvPass::Forward => 2,
    }
}

impl ConvGraph {
    pub(super) fn write(&self, graph: &mut Builder) -> Answer<()> {
        let conv = &self.conv;
        let mut array = |lens, size| graph.array(Form::channels_last(self.format, lens, size));
        let arrays = [
            array([conv.batch, conv.in_channels], conv.in_size)?,
            array(
                [conv.out_channels, conv.in_channels / conv.groups],
                conv.kernel,
            )?,
            array([conv.batch, conv.out_channels], conv.out_size())?,
        ];
        let [padding, stride, dilation] =
            [conv.padding, conv.stride, conv.dilation].map(|pair| pair.map(|len| len as i64));
        let window = graph.cudnn.describe(
            CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
            &[
                (CUDNN_ATTR_CONVOLUTION_COMP_TYPE, DataType(CUDNN_DATA_FLOAT)),
                (
                    CUDNN_ATTR_CONVOLUTION_CONV_MODE,
                    Value::ConvolutionMode(CUDNN_CROSS_CORRELATION),
                ),
                (CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Integers(&[2])),
                (CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, Integers(&padding)),
                (CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, Integers(&padding)),
                (CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, Integers(&stride)),
                (CUDNN_ATTR_CONVOLUTION_DILATIONS, Integers(&dilation)),
            ],
        )?;
        let ((kind, names), place) = (operation_of(self.pass), written_by(self.pass));
        let [x, weight, y] = arrays.each_ref().map(|array| Part(&array.descriptor));
        let mut inputs = Vec::from_iter(names.into_iter().zip([
            x,
            weight,
            y,
            Part(&window),
            Float(1.0),
            Float(0.0),
        ]));
        let ((output, _), result) = (inputs.remove(place), &arrays[place]);
        let Some(Fusion {
            has_addend,
            has_relu,
        }) = self.fusion
        else {
            return graph
                .operation(kind, &inputs, (output, To::Array(result)))
                .map(drop);
        };
        let between = To::Virtual(result.form.with_type(CUDNN_DATA_FLOAT));
        let mut sums = graph.operation(kind, &inputs, (output, between))?;
        if has_addend {
            let addend = graph.array(result.form)?;
            sums = graph.map(CUDNN_POINTWISE_ADD, &[&sums, &addend])?;
        }
        let bias = graph.array(Form::channels_last(
            self.format,
            [1, conv.out_channels],
            [1, 1],
        ))?;
        sums = graph.map_to(
            CUDNN_POINTWISE_ADD,
            &[&sums, &bias],
            if has_relu { between } else { To::Array(result) },
        )?;
        if has_relu {
            graph.relu(&sums, To::Array(result))?;
        }
        Ok(())
    }
}

/// With its names for `x`, the weight, `y`, the window, and the shares of the new result and the old.
fn operation_of(pass: ConvPass) -> (Kind, [Attribute; 6]) {
    match pass {
        ConvPass::Forward => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
            ],
        ),
        ConvPass::InputGradient => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
            ],
        ),
        ConvPass::WeightGradient => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
            ],
        ),
    }
}
