//! Arithmetic, views, convolution, batch and instance norm, and the first losses.

use plimsoll::loss::{bce_with_logits_to, l1, mse, mse_to};
use plimsoll::{Buffer, ConvOptions, Layer, PaddingMode, Result, Tensor, eval_mode, nn};
use plimsoll_tensor::ops::Rectifier;
use plimsoll_tensor::{Counter, RunningStatistics};

use crate::{BROADCAST, Case, IMAGES, ODD, case};

const NORMED: &[&[usize]] = &[&[2, 8, 3, 5], &[8], &[8]];

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    case("affine", ODD, |x| x[0].affine(-1.5, 0.25)).pytorch("x[0] * -1.5 + 0.25"),
    case("abs", ODD, |x| x[0].abs()).pytorch("torch.abs(*x)"),
    case("square", ODD, |x| x[0].square()).pytorch("torch.square(*x)"),
    case("sqrt", ODD, |x| x[0].abs()?.sqrt()).pytorch("x[0].abs().sqrt()"),
    case("exp", ODD, |x| (&x[0] * 5.0)?.exp()).pytorch("(x[0] * 5).exp()"),
    case("log", ODD, |x| x[0].abs()?.log()).pytorch("x[0].abs().log()"),
    case("tanh", IMAGES, |x| (&x[0] * 3.0)?.tanh()).pytorch("(x[0] * 3).tanh()"),
    case("sigmoid", ODD, |x| (&x[0] * 6.0)?.sigmoid()).pytorch("(x[0] * 6).sigmoid()"),
    case("softplus", ODD, |x| (&x[0] * 15.0)?.softplus()).pytorch("F.softplus(x[0] * 15)"),
    case("mish", ODD, |x| (&x[0] * 4.0)?.mish()).pytorch("F.mish(x[0] * 4)"),
    case("relu", IMAGES, |x| x[0].relu()).pytorch("F.relu(*x)"),
    case("leaky_relu", IMAGES, |x| x[0].leaky_relu(0.2)).pytorch("F.leaky_relu(x[0], 0.2)"),
    case("leaky_relu_negative_slope", ODD, |x| x[0].leaky_relu(-0.5)).pytorch("F.leaky_relu(x[0], -0.5)"),
    case("numbers", ODD, |x| (2.0 - (-&x[0])?)? / 4.0 + (3.0 / &x[0])?).pytorch("(2 + x[0]) / 4 + 3 / x[0]"),
    case("add", BROADCAST, |x| &x[0] + &x[1]).pytorch("torch.add(*x)"),
    case("sub", BROADCAST, |x| &x[0] - &x[1]).pytorch("torch.sub(*x)"),
    case("mul", BROADCAST, |x| &x[0] * &x[1]).pytorch("torch.mul(*x)"),
    case("div", BROADCAST, |x| &x[0] / &x[1]).pytorch("torch.div(*x)"),
    case("mul_by_scalar_tensor", &[&[3, 5], &[]], |x| &x[0] * &x[1]).pytorch("torch.mul(*x)"),
    case("input_twice", IMAGES, |x| &x[0] * &x[0] + &x[0]).pytorch("x[0] * x[0] + x[0]"),
    case("result_twice", ODD, |x| x[0].tanh().and_then(|y| &y * y.exp() - &y)).pytorch("x[0].tanh() * x[0].tanh().exp() - x[0].tanh()"),
    case("reshape", IMAGES, |x| x[0].reshape(&[10, 21])?.square()).pytorch("x[0].reshape(10, 21).square()"),
    case("permute", IMAGES, |x| x[0].permute(&[2, 0, 3, 1])).pytorch("x[0].permute(2, 0, 3, 1)"),
    case("narrow", IMAGES, |x| x[0].narrow(2, 1, 5)?.narrow(1, 3, 2)).pytorch("x[0][:, 3:5, 1:6]"),
    case("broadcast_to", &[&[3, 1, 5]], |x| x[0].broadcast_to(&[2, 3, 7, 5])).pytorch("x[0].expand(2, 3, 7, 5)"),
    case("concat", &[&[2, 3, 5, 3], &[2, 1, 5, 3]], |x| Tensor::concat(&[x[0].clone(), x[1].clone(), x[0].clone()], 1)).pytorch("torch.cat([x[0], x[1], x[0]], 1)"),
    case("sum", IMAGES, |x| x[0].square()?.sum()).pytorch("x[0].square().sum()"),
    case("mean", ODD, |x| x[0].square()?.mean()).pytorch("x[0].square().mean()"),
    case("sum_over", IMAGES, |x| x[0].sum_over(&[0, 2])).pytorch("x[0].sum((0, 2), keepdim=True)"),
    case("mean_over", IMAGES, |x| x[0].mean_over(&[3, 1])).pytorch("x[0].mean((3, 1), keepdim=True)"),
    case("matmul", &[&[7, 37], &[37, 19]], |x| x[0].matmul(&x[1])).pytorch("torch.matmul(*x)"),
    case("matmul_with_itself", &[&[5, 9]], |x| x[0].matmul(&x[0].permute(&[1, 0])?)).pytorch("x[0] @ x[0].T"),
    case("conv", &[&[2, 3, 7, 9], &[5, 3, 3, 3], &[5]], |x| conv(x, [1, 1], [1, 1], PaddingMode::Zeros)).pytorch("F.conv2d(x[0], x[1], x[2], 1, 1)"),
    case("conv_1x1", &[&[2, 7, 5, 3], &[9, 7, 1, 1]], |x| conv(x, [1, 1], [0, 0], PaddingMode::Zeros)).pytorch("F.conv2d(*x)"),
    case("conv_uneven", &[&[1, 3, 9, 11], &[4, 3, 2, 5], &[4]], |x| conv(x, [2, 3], [0, 2], PaddingMode::Zeros)).pytorch("F.conv2d(x[0], x[1], x[2], (2, 3), (0, 2))"),
    case("conv_4x4_stride_2", &[&[2, 5, 9, 7], &[1, 5, 4, 4], &[1]], |x| conv(x, [2, 2], [1, 1], PaddingMode::Zeros)).pytorch("F.conv2d(x[0], x[1], x[2], 2, 1)"),
    case("conv_7x7_reflect", &[&[1, 3, 5, 9], &[7, 3, 7, 7], &[7]], |x| conv(x, [1, 1], [3, 3], PaddingMode::Reflect)).pytorch("F.conv2d(F.pad(x[0], (3, 3, 3, 3), 'reflect'), x[1], x[2])"),
    case("conv_reflect_stride_2", &[&[2, 3, 7, 6], &[5, 3, 3, 3]], |x| conv(x, [2, 2], [2, 1], PaddingMode::Reflect)).pytorch("F.conv2d(F.pad(x[0], (1, 1, 2, 2), 'reflect'), x[1], None, 2)"),
    case("conv_wide_reflect", &[&[1, 33, 17, 15], &[35, 33, 3, 3], &[35]], |x| conv(x, [1, 1], [1, 1], PaddingMode::Reflect)).pytorch("F.conv2d(F.pad(x[0], (1, 1, 1, 1), 'reflect'), x[1], x[2])"),
    case("conv_with_itself", &[&[3, 2, 3, 3]], |x| conv(&[x[0].clone(), x[0].clone()], [1, 1], [1, 1], PaddingMode::Zeros)).pytorch("F.conv2d(x[0], x[0], None, 1, 1)"),
    case("conv_transpose", &[&[2, 5, 3, 7], &[5, 3, 3, 3], &[3]], |x| conv_transpose(x, [2, 2], [1, 1], [1, 1])).pytorch("F.conv_transpose2d(x[0], x[1], x[2], 2, 1, 1)"),
    case("conv_transpose_uneven", &[&[1, 3, 5, 3], &[3, 7, 2, 4]], |x| conv_transpose(x, [3, 1], [0, 2], [2, 0])).pytorch("F.conv_transpose2d(x[0], x[1], None, (3, 1), (0, 2), (2, 0))"),
    case("instance_norm", &[&[2, 19, 5, 3]], |x| (&x[0] + 3.0)?.instance_norm(1e-5)).pytorch("F.instance_norm(x[0] + 3)"),
    case("instance_norm_relu", IMAGES, |x| nn::InstanceNorm2d::new().relu().forward(&x[0])).pytorch("F.relu(F.instance_norm(x[0]))"),
    case("instance_norm_plus", &[&[2, 19, 5, 3], &[2, 19, 5, 3]], |x| nn::InstanceNorm2d::new().forward_plus(&x[0], &x[1])? * &x[0]).pytorch("(F.instance_norm(x[0]) + x[1]) * x[0]"),
    case("instance_norm_leaky_relu", IMAGES, |x| nn::InstanceNorm2d::new().leaky_relu(0.2).forward(&x[0])).pytorch("F.leaky_relu(F.instance_norm(x[0]), 0.2)"),
    case("batch_norm", &[&[3, 19, 5, 3], &[19], &[19]], |x| batch_norm(x, None)).pytorch("F.batch_norm(x[0] + 3, None, None, x[1], x[2], True)"),
    case("batch_norm_relu", NORMED, |x| batch_norm(x, Some(Rectifier::Leaky(0.0)))).pytorch("F.relu(F.batch_norm(x[0] + 3, None, None, x[1], x[2], True))"),
    case("batch_norm_relu6", NORMED, |x| batch_norm(&[x[0].clone(), x[1].clone(), (x[2].to_dtype(plimsoll::DType::F32)? + 6.0)?], Some(Rectifier::Relu6))).pytorch("F.relu6(F.batch_norm(x[0] + 3, None, None, x[1], x[2] + 6, True))"),
    case("batch_norm_evaluating", NORMED, |x| eval_mode(|| batch_norm(x, Some(Rectifier::Leaky(0.2))))).pytorch("F.leaky_relu(F.batch_norm(x[0] + 3, torch.full_like(x[1], 2.75), torch.full_like(x[1], 0.5), x[1], x[2]), 0.2)"),
    case("max_pool", &[&[2, 5, 7, 6]], |x| x[0].max_pool2d(2)).pytorch("F.max_pool2d(x[0], 2)"),
    case("max_pool_overlapping", &[&[2, 4, 6, 5]], |x| nn::MaxPool2d::new(3).stride(2).padding(1).forward(&x[0])).pytorch("F.max_pool2d(x[0], 3, 2, 1)"),
    case("max_pool_with_gaps", &[&[1, 3, 9, 7]], |x| nn::MaxPool2d::new(2).stride(3).forward(&x[0])).pytorch("F.max_pool2d(x[0], 2, 3)"),
    case("upsample", IMAGES, |x| nn::Upsample::nearest(3).forward(&x[0])).pytorch("F.interpolate(x[0], scale_factor=3)"),
    case("add_upsampled", &[&[2, 8, 6, 4], &[2, 8, 3, 2]], |x| x[0].add_upsampled(&x[1])).pytorch("x[0] + F.interpolate(x[1], scale_factor=2)"),
    case("dropout", IMAGES, |x| x[0].dropout(0.3)),
    case("l1", &[&[3, 5], &[3, 5]], |x| l1(&x[0], &x[1])).pytorch("F.l1_loss(*x)"),
    case("mse", &[&[3, 5], &[3, 5]], |x| mse(&x[0], &x[1])).pytorch("F.mse_loss(*x)"),
    case("mse_to", ODD, |x| mse_to(&x[0], 1.0)).pytorch("F.mse_loss(x[0], torch.ones_like(x[0]))"),
    case("bce_with_logits_to", ODD, |x| bce_with_logits_to(&(&x[0] * 8.0)?, 0.9)).pytorch("F.binary_cross_entropy_with_logits(x[0] * 8, torch.full_like(x[0], 0.9))"),
];

/// Convolves `x[0]` with `x[1]`, and adds `x[2]` if there is one.
pub fn conv(
    x: &[Tensor],
    stride: [usize; 2],
    padding: [usize; 2],
    mode: PaddingMode,
) -> Result<Tensor> {
    let mut options = ConvOptions::default();
    (options.stride, options.padding, options.padding_mode) = (stride, padding, mode);
    x[0].conv2d(&x[1], x.get(2), &options)
}

/// As [`conv`], transposed.
pub fn conv_transpose(
    x: &[Tensor],
    stride: [usize; 2],
    padding: [usize; 2],
    extra: [usize; 2],
) -> Result<Tensor> {
    let mut options = ConvOptions::default();
    (options.stride, options.padding, options.output_padding) = (stride, padding, extra);
    x[0].conv_transpose2d(&x[1], x.get(2), &options)
}

/// The op behind the layer, which would not take its weight and bias from a case.
pub fn batch_norm(x: &[Tensor], activation: Option<Rectifier>) -> Result<Tensor> {
    let full = |value| Buffer::new(&Tensor::full(value, x[1].shape(), x[0].device())?);
    let running = RunningStatistics {
        mean: full(2.75)?,
        variance: full(0.5)?,
        batches: Counter::default(),
        momentum: 0.1,
    };
    plimsoll_tensor::ops::batch_norm(&(&x[0] + 3.0)?, [&x[1], &x[2]], &running, 1e-5, activation)
}
