//! Convolution, pooling, norms and interpolation of volumes, and the rarer ways to resample images.

use plimsoll::Interpolation::{Cubic, Linear, Nearest};
use plimsoll::nn::{
    AdaptiveAvgPool3d, AvgPool2d, AvgPool3d, BatchNorm3d, InstanceNorm3d, MaxPool1d, MaxPool2d,
    MaxPool3d, Upsample,
};
use plimsoll::{Apply, GridSampling, PadWith};

use crate::images::{extended, reflecting, window};
use crate::{Case, IMAGES, ODD, case};

const VOLUMES: &[&[usize]] = &[&[2, 3, 5, 4, 3]];
const SAMPLED: &[&[usize]] = &[&[2, 3, 4, 5], &[2, 3, 2, 2]];

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    case("conv3d", &[&[2, 3, 5, 4, 3], &[2, 3, 3, 3, 3], &[2]], |x| x[0].conv3d(&x[1], x.get(2), &window(1, [1; 3], [1; 3], [1; 3]))).pytorch("F.conv3d(*x, 1, 1)"),
    case("conv3d_uneven", &[&[2, 4, 6, 3, 4], &[2, 2, 2, 1, 3], &[2]], |x| x[0].conv3d(&x[1], x.get(2), &window(2, [2, 1, 2], [4, 0, 1], [3, 1, 1]))).pytorch("F.conv3d(*x, (2, 1, 2), (4, 0, 1), (3, 1, 1), 2)"),
    case("conv3d_reflect", &[&[2, 2, 3, 3, 4], &[3, 2, 3, 3, 3]], |x| x[0].conv3d(&x[1], None, &reflecting(window(1, [1; 3], [1; 3], [1; 3])))).pytorch("F.conv3d(F.pad(x[0], [1] * 6, 'reflect'), x[1])"),
    case("conv_transpose3d", &[&[2, 3, 3, 2, 3], &[3, 2, 3, 2, 2], &[2]], |x| x[0].conv_transpose3d(&x[1], x.get(2), &extended([1, 0, 1], window(1, [2; 3], [1, 0, 0], [1; 3])))).pytorch("F.conv_transpose3d(*x, 2, (1, 0, 0), (1, 0, 1))"),
    case("max_pool3d", VOLUMES, |x| x[0].apply(&MaxPool3d::new([3, 2, 2]).stride(2).padding([1, 0, 0]).ceil_mode(true))).pytorch("F.max_pool3d(x[0], (3, 2, 2), 2, (1, 0, 0), ceil_mode=True)"),
    case("avg_pool3d", VOLUMES, |x| x[0].apply(&AvgPool3d::new(2).padding([0, 1, 0]).ceil_mode(true))).pytorch("F.avg_pool3d(x[0], 2, padding=(0, 1, 0), ceil_mode=True)"),
    case("adaptive_avg_pool3d", VOLUMES, |x| x[0].apply(&AdaptiveAvgPool3d::new([2, 3, 1]))).pytorch("F.adaptive_avg_pool3d(x[0], (2, 3, 1))"),
    case("max_pool1d", ODD, |x| x[0].apply(&MaxPool1d::new(2).ceil_mode(true))).pytorch("F.max_pool1d(x[0], 2, ceil_mode=True)"),
    case("max_pool_ceil", &[&[2, 8, 6, 5]], |x| x[0].apply(&MaxPool2d::rectangular([3, 2], [2, 2], [0, 1]).ceil_mode(true))).pytorch("F.max_pool2d(x[0], (3, 2), 2, (0, 1), ceil_mode=True)"),
    case("avg_pool_ceil", &[&[2, 3, 6, 5]], |x| x[0].apply(&AvgPool2d::new(3).stride(2).padding(1).ceil_mode(true))).pytorch("F.avg_pool2d(x[0], 3, 2, 1, ceil_mode=True)"),
    case("batch_norm3d", VOLUMES, |x| x[0].apply(&BatchNorm3d::new(3, x[0].device())?)).pytorch("F.batch_norm(x[0], None, None, training=True)"),
    case("instance_norm3d", VOLUMES, |x| x[0].apply(&InstanceNorm3d::new().leaky_relu(0.1))).pytorch("F.leaky_relu(F.instance_norm(x[0]), 0.1)"),
    case("nearest_volumes", &[&[2, 3, 2, 3, 2]], |x| x[0].apply(&Upsample::nearest(2))).pytorch("F.interpolate(x[0], scale_factor=2)"),
    case("trilinear", VOLUMES, |x| x[0].interpolate(&[7, 3, 4], Linear, false)).pytorch("F.interpolate(x[0], (7, 3, 4), mode='trilinear')"),
    case("linear_sequences", ODD, |x| x[0].interpolate(&[11], Linear, true)).pytorch("F.interpolate(x[0], 11, mode='linear', align_corners=True)"),
    case("nearest_to_size", IMAGES, |x| x[0].interpolate(&[4, 8], Nearest, false)).pytorch("F.interpolate(x[0], (4, 8))"),
    case("bicubic", IMAGES, |x| x[0].interpolate(&[4, 8], Cubic, false)).pytorch("F.interpolate(x[0], (4, 8), mode='bicubic')"),
    case("bicubic_from_corners", &[&[2, 2, 3, 4]], |x| x[0].apply(&Upsample::bicubic(2).align_corners(true))).pytorch("F.interpolate(x[0], scale_factor=2, mode='bicubic', align_corners=True)"),
    case("pixel_shuffle", &[&[2, 8, 3, 2]], |x| x[0].pixel_shuffle(2)).pytorch("F.pixel_shuffle(x[0], 2)"),
    case("pixel_unshuffle", &[&[2, 3, 4, 6]], |x| x[0].pixel_unshuffle(2)).pytorch("F.pixel_unshuffle(x[0], 2)"),
    case("grid_sample", SAMPLED, |x| x[0].grid_sample(&x[1], GridSampling::default())).pytorch("F.grid_sample(*x, align_corners=False)"),
    case("grid_sample_border", SAMPLED, |x| x[0].grid_sample(&x[1], GridSampling::default().padding(PadWith::Replicate).align_corners(true))).pytorch("F.grid_sample(*x, padding_mode='border', align_corners=True)"),
    case("grid_sample_reflect", &[&[2, 3, 3, 3], &[2, 3, 2, 2]], |x| x[0].grid_sample(&(&x[1] * 2.0)?, GridSampling::default().padding(PadWith::Reflect))).pytorch("F.grid_sample(x[0], x[1] * 2, padding_mode='reflection', align_corners=False)"),
    case("grid_sample_nearest", SAMPLED, |x| x[0].grid_sample(&x[1], GridSampling::default().nearest())? * x[1].mean_over(&[1, 2, 3])).pytorch("F.grid_sample(*x, 'nearest', align_corners=False) * x[1].mean((1, 2, 3), True)"),
    case("grid_sample_volumes", &[&[2, 2, 3, 4, 2], &[2, 1, 2, 2, 3]], |x| x[0].grid_sample(&x[1], GridSampling::default())).pytorch("F.grid_sample(*x, align_corners=False)"),
    case("affine_grid", &[&[3, 2, 3]], |x| x[0].affine_grid(&[x[0].shape()[0], 1, 4, 5], false)).pytorch("F.affine_grid(x[0], (3, 1, 4, 5), False)"),
];
