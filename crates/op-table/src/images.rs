//! Grouped and dilated convolution, group norm, average pooling and interpolation.

use plimsoll::nn::{AvgPool2d, BatchNorm1d, Flatten, Upsample};
use plimsoll::{ConvOptions, Layer, PaddingMode};

use crate::{Case, IMAGES, ODD, case};

const WIDE: &[&[usize]] = &[&[2, 8, 5, 7]];

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    case("conv_depthwise", &[&[2, 9, 5, 7], &[9, 1, 3, 3], &[9]], |x| x[0].conv2d(&x[1], x.get(2), &window(9, [2, 1], [1, 1], [1, 1]))).pytorch("F.conv2d(x[0], x[1], x[2], (2, 1), 1, 1, 9)"),
    case("conv_depth_multiplier", &[&[1, 3, 5, 4], &[6, 1, 3, 2]], |x| x[0].conv2d(&x[1], None, &window(3, [1, 1], [1, 0], [1, 1]))).pytorch("F.conv2d(x[0], x[1], None, 1, (1, 0), 1, 3)"),
    case("conv_grouped", &[&[2, 6, 5, 4], &[4, 3, 3, 3], &[4]], |x| x[0].conv2d(&x[1], x.get(2), &reflecting(window(2, [1, 1], [2, 1], [2, 1])))).pytorch("F.conv2d(F.pad(x[0], (1, 1, 2, 2), 'reflect'), x[1], x[2], 1, 0, (2, 1), 2)"),
    case("conv_dilated", &[&[2, 3, 9, 11], &[5, 3, 3, 2], &[5]], |x| x[0].conv2d(&x[1], x.get(2), &window(1, [2, 2], [2, 1], [2, 3]))).pytorch("F.conv2d(x[0], x[1], x[2], 2, (2, 1), (2, 3))"),
    case("conv_transpose_grouped", &[&[2, 4, 3, 5], &[4, 3, 3, 2], &[6]], |x| x[0].conv_transpose2d(&x[1], x.get(2), &extended([1, 2], window(2, [2, 1], [1, 0], [1, 3])))).pytorch("F.conv_transpose2d(x[0], x[1], x[2], (2, 1), (1, 0), (1, 2), 2, (1, 3))"),
    case("conv1d", &[&[2, 4, 13], &[6, 2, 3], &[6]], |x| x[0].conv1d(&x[1], x.get(2), &window(2, [2; 2], [3; 2], [3; 2]))).pytorch("F.conv1d(x[0], x[1], x[2], 2, 3, 3, 2)"),
    case("conv_transpose1d", &[&[2, 3, 5], &[3, 2, 4], &[2]], |x| x[0].conv_transpose1d(&x[1], x.get(2), &extended([1; 2], window(1, [2; 2], [1; 2], [1; 2])))).pytorch("F.conv_transpose1d(x[0], x[1], x[2], 2, 1, 1)"),
    case("group_norm", &[&[3, 12, 5, 3], &[12], &[12]], |x| (&x[0] + 3.0)?.group_norm(4, x.get(1), x.get(2), 1e-5)).pytorch("F.group_norm(x[0] + 3, 4, x[1], x[2])"),
    case("group_norm_of_sequences", ODD, |x| x[0].group_norm(1, None, None, 0.1)).pytorch("F.group_norm(x[0], 1, eps=0.1)"),
    case("group_norm_of_rows", &[&[3, 10], &[10]], |x| x[0].group_norm(2, x.get(1), None, 1e-5)).pytorch("F.group_norm(x[0], 2) * x[1]"),
    case("batch_norm1d", ODD, |x| BatchNorm1d::new(5, x[0].device())?.forward(&x[0])).pytorch("F.batch_norm(x[0], None, None, training=True)"),
    case("batch_norm1d_of_rows", &[&[7, 5]], |x| BatchNorm1d::new(5, x[0].device())?.forward(&x[0])).pytorch("F.batch_norm(x[0], None, None, training=True)"),
    case("avg_pool", WIDE, |x| x[0].avg_pool2d(2)).pytorch("F.avg_pool2d(x[0], 2)"),
    case("avg_pool_overlapping", IMAGES, |x| AvgPool2d::new([3, 2]).stride([2, 1]).padding(1).forward(&x[0])).pytorch("F.avg_pool2d(x[0], (3, 2), (2, 1), 1)"),
    case("avg_pool_without_padding", WIDE, |x| AvgPool2d::new(3).stride([1, 4]).padding(1).count_include_pad(false).forward(&x[0])).pytorch("F.avg_pool2d(x[0], 3, (1, 4), 1, count_include_pad=False)"),
    case("adaptive_avg_pool", IMAGES, |x| x[0].adaptive_avg_pool2d([3, 5])).pytorch("F.adaptive_avg_pool2d(x[0], (3, 5))"),
    case("global_avg_pool", WIDE, |x| Flatten.forward(&x[0].adaptive_avg_pool2d(1)?)).pytorch("F.adaptive_avg_pool2d(x[0], 1).flatten(1)"),
    case("bilinear", IMAGES, |x| Upsample::bilinear(2).forward(&x[0])).pytorch("F.interpolate(x[0], scale_factor=2, mode='bilinear')"),
    case("bilinear_from_corners", &[&[1, 4, 3, 2]], |x| Upsample::bilinear(3).align_corners(true).forward(&x[0])).pytorch("F.interpolate(x[0], scale_factor=3, align_corners=True, mode='bilinear')"),
    case("bilinear_to_size", WIDE, |x| x[0].resize_bilinear2d([8, 2], false)).pytorch("F.interpolate(x[0], (8, 2), mode='bilinear')"),
    case("bilinear_to_one_row", IMAGES, |x| Upsample::bilinear_to([1, 7]).align_corners(true).forward(&x[0])).pytorch("F.interpolate(x[0], (1, 7), align_corners=True, mode='bilinear')"),
    case("bilinear_from_one_pixel", &[&[2, 3, 1, 1]], |x| x[0].resize_bilinear2d([2, 3], false)).pytorch("F.interpolate(x[0], (2, 3), mode='bilinear')"),
];

pub(crate) fn window<const N: usize>(
    groups: usize,
    stride: [usize; N],
    padding: [usize; N],
    dilation: [usize; N],
) -> ConvOptions<N>
where
    ConvOptions<N>: Default,
{
    let mut options = ConvOptions::default();
    (options.groups, options.stride) = (groups, stride);
    (options.padding, options.dilation) = (padding, dilation);
    options
}

pub(crate) fn reflecting<const N: usize>(mut options: ConvOptions<N>) -> ConvOptions<N> {
    options.padding_mode = PaddingMode::Reflect;
    options
}

pub(crate) fn extended<const N: usize>(
    output_padding: [usize; N],
    mut options: ConvOptions<N>,
) -> ConvOptions<N> {
    options.output_padding = output_padding;
    options
}
