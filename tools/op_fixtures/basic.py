"""Arithmetic, views, convolution, batch and instance norm, and the first losses."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .common import BROADCAST, IMAGES, ODD, Cases, Shapes

NORMED: Shapes = [[2, 8, 3, 5], [8], [8]]


def reflected(x: Tensor, rows: int, columns: int) -> Tensor:
    return F.pad(x, (columns, columns, rows, rows), mode="reflect")


# fmt: off
CASES: Cases = {
    "affine": (ODD, lambda x: x * -1.5 + 0.25),
    "abs": (ODD, torch.abs),
    "square": (ODD, torch.square),
    "sqrt": (ODD, lambda x: x.abs().sqrt()),
    "exp": (ODD, lambda x: (x * 5).exp()),
    "log": (ODD, lambda x: x.abs().log()),
    "tanh": (IMAGES, lambda x: (x * 3).tanh()),
    "sigmoid": (ODD, lambda x: (x * 6).sigmoid()),
    "softplus": (ODD, lambda x: F.softplus(x * 15)),
    "relu": (IMAGES, F.relu),
    "leaky_relu": (IMAGES, lambda x: F.leaky_relu(x, 0.2)),
    "leaky_relu_negative_slope": (ODD, lambda x: F.leaky_relu(x, -0.5)),
    "numbers": (ODD, lambda x: (2 + x) / 4 + 3 / x),
    "add": (BROADCAST, torch.add),
    "sub": (BROADCAST, torch.sub),
    "mul": (BROADCAST, torch.mul),
    "div": (BROADCAST, torch.div),
    "mul_by_scalar_tensor": ([[3, 5], []], torch.mul),
    "input_twice": (IMAGES, lambda x: x * x + x),
    "result_twice": (ODD, lambda x: x.tanh() * x.tanh().exp() - x.tanh()),
    "reshape": (IMAGES, lambda x: x.reshape(10, 21).square()),
    "permute": (IMAGES, lambda x: x.permute(2, 0, 3, 1)),
    "narrow": (IMAGES, lambda x: x[:, 3:5, 1:6]),
    "broadcast_to": ([[3, 1, 5]], lambda x: x.expand(2, 3, 7, 5)),
    "concat": ([[2, 3, 5, 3], [2, 1, 5, 3]], lambda a, b: torch.cat([a, b, a], 1)),
    "sum": (IMAGES, lambda x: x.square().sum()),
    "mean": (ODD, lambda x: x.square().mean()),
    "sum_over": (IMAGES, lambda x: x.sum((0, 2), keepdim=True)),
    "mean_over": (IMAGES, lambda x: x.mean((3, 1), keepdim=True)),
    "matmul": ([[7, 37], [37, 19]], torch.matmul),
    "matmul_with_itself": ([[5, 9]], lambda x: x @ x.T),
    "conv": ([[2, 3, 7, 9], [5, 3, 3, 3], [5]], lambda x, w, b: F.conv2d(x, w, b, 1, 1)),
    "conv_1x1": ([[2, 7, 5, 3], [9, 7, 1, 1]], F.conv2d),
    "conv_uneven": ([[1, 3, 9, 11], [4, 3, 2, 5], [4]], lambda x, w, b: F.conv2d(x, w, b, (2, 3), (0, 2))),
    "conv_4x4_stride_2": ([[2, 5, 9, 7], [1, 5, 4, 4], [1]], lambda x, w, b: F.conv2d(x, w, b, 2, 1)),
    "conv_7x7_reflect": ([[1, 3, 5, 9], [7, 3, 7, 7], [7]], lambda x, w, b: F.conv2d(reflected(x, 3, 3), w, b)),
    "conv_reflect_stride_2": ([[2, 3, 7, 6], [5, 3, 3, 3]], lambda x, w: F.conv2d(reflected(x, 2, 1), w, None, 2)),
    "conv_wide_reflect": ([[1, 33, 17, 15], [35, 33, 3, 3], [35]], lambda x, w, b: F.conv2d(reflected(x, 1, 1), w, b)),
    "conv_with_itself": ([[3, 2, 3, 3]], lambda x: F.conv2d(x, x, None, 1, 1)),
    "conv_transpose": ([[2, 5, 3, 7], [5, 3, 3, 3], [3]], lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1, 1)),
    "conv_transpose_uneven": (
        [[1, 3, 5, 3], [3, 7, 2, 4]], lambda x, w: F.conv_transpose2d(x, w, None, (3, 1), (0, 2), (2, 0))),
    "instance_norm": ([[2, 19, 5, 3]], lambda x: F.instance_norm(x + 3)),
    "instance_norm_relu": (IMAGES, lambda x: F.relu(F.instance_norm(x))),
    "instance_norm_leaky_relu": (IMAGES, lambda x: F.leaky_relu(F.instance_norm(x), 0.2)),
    "batch_norm": ([[3, 19, 5, 3], [19], [19]], lambda x, w, b: F.batch_norm(x + 3, None, None, w, b, True)),
    "batch_norm_relu": (NORMED, lambda x, w, b: F.relu(F.batch_norm(x + 3, None, None, w, b, True))),
    "batch_norm_evaluating": (NORMED, lambda x, w, b: F.leaky_relu(
        F.batch_norm(x + 3, torch.full_like(w, 2.75), torch.full_like(w, 0.5), w, b), 0.2)),
    "max_pool": ([[2, 5, 7, 6]], lambda x: F.max_pool2d(x, 2)),
    "max_pool_overlapping": ([[2, 4, 6, 5]], lambda x: F.max_pool2d(x, 3, 2, 1)),
    "max_pool_with_gaps": ([[1, 3, 9, 7]], lambda x: F.max_pool2d(x, 2, 3)),
    "upsample": (IMAGES, lambda x: F.interpolate(x, scale_factor=3)),
    "add_upsampled": ([[2, 8, 6, 4], [2, 8, 3, 2]], lambda x, low: x + F.interpolate(low, scale_factor=2)),
    "l1": ([[3, 5], [3, 5]], F.l1_loss),
    "mse": ([[3, 5], [3, 5]], F.mse_loss),
    "mse_to": (ODD, lambda x: F.mse_loss(x, torch.ones_like(x))),
    "bce_with_logits_to": (ODD, lambda x: F.binary_cross_entropy_with_logits(x * 8, torch.full_like(x, 0.9))),
}
# fmt: on
