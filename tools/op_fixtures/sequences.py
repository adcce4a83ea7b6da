"""Batched products, softmax, attention, layer norms and the losses on classes."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from .common import IMAGES, ODD, Cases, Shapes, numbers

PAIR: Shapes = [[3, 5], [3, 5]]
CROSS: Shapes = [[2, 2, 5, 7], [2, 2, 9, 7], [2, 2, 9, 3]]
attend = F.scaled_dot_product_attention


def classes(*shape: int) -> Tensor:
    return (torch.arange(math.prod(shape)) * 3 % 5).reshape(shape)


def multihead(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    layer = torch.nn.MultiheadAttention(6, 2, batch_first=True, dtype=torch.float64)
    for seed, parameter in enumerate(layer.parameters(), 10):
        parameter.data = numbers(seed, list(parameter.shape)) / 2
    return layer(queries, keys, values)[0]


# fmt: off
CASES: Cases = {
    "matmul_of_vectors": ([[19], [19]], torch.matmul),
    "matmul_by_vector": ([[2, 3, 7], [7]], torch.matmul),
    "matmul_of_vector_by_batch": ([[7], [2, 7, 3]], torch.matmul),
    "matmul_by_one_matrix": ([[2, 3, 7], [1, 1, 7, 5]], torch.matmul),
    "matmul_broadcast": ([[2, 1, 5, 19], [3, 19, 7]], torch.matmul),
    "matmul_of_five_axes": ([[3, 5], [2, 3, 2, 5, 4]], torch.matmul),
    "linear": ([[2, 3, 7], [19, 7], [19]], F.linear),
    "attention": (CROSS, attend),
    "attention_causal": (
        [[1, 1, 133, 3], [1, 1, 131, 3], [1, 1, 131, 2]], lambda *x: attend(*x, is_causal=True, scale=2)),
    "attention_wide": ([[1, 1, 3, 67], [1, 1, 4, 67], [1, 1, 4, 65]], attend),
    "attention_padded": (CROSS, lambda *x: attend(*x, classes(2, 1, 1, 9).bool())),
    "attention_biased": (CROSS, lambda *x: attend(*x, classes(2, 5, 9) + torch.ones(5, 9).tril().log().double())),
    "multihead_attention": ([[2, 3, 6], [2, 5, 6], [2, 5, 6]], multihead),
    "gelu": (IMAGES, lambda x: F.gelu(x * 4)),
    "gelu_tanh": (ODD, lambda x: F.gelu(x * 4, approximate="tanh")),
    "silu": (ODD, lambda x: F.silu(x * 8)),
    "softmax": ([[3, 37]], lambda x: (x * 4).softmax(-1)),
    "softmax_of_channels": (IMAGES, lambda x: x.softmax(1)),
    "log_softmax": (ODD, lambda x: (x * 4).log_softmax(0)),
    "log_softmax_long": ([[2, 1043]], lambda x: x.log_softmax(1)),
    "layer_norm": ([[2, 5, 37], [37], [37]], lambda x, w, b: F.layer_norm(x + 3, [37], w, b)),
    "layer_norm_of_two_axes": ([[3, 5, 7], [5, 7]], lambda x, w: F.layer_norm(x, [5, 7], w, eps=0.1)),
    "rms_norm": ([[2, 3, 2, 19], [19]], lambda x, w: F.rms_norm(x, [19], w, 1e-2)),
    "cross_entropy": ([[3, 5, 37]], lambda x: F.cross_entropy(x.transpose(1, 2) * 4, classes(3, 5))),
    "cross_entropy_each_long": (
        [[2, 1043]], lambda x: F.cross_entropy(x, classes(2), reduction="none", label_smoothing=0.2)),
    "cross_entropy_of_channels": (
        IMAGES, lambda x: F.cross_entropy(x * 4, classes(2, 7, 3), ignore_index=3, label_smoothing=0.1)),
    "bce_with_logits": (PAIR, lambda x, y: F.binary_cross_entropy_with_logits(x * 8, y.sigmoid())),
    "huber": (PAIR, F.huber_loss),
    "huber_each": (PAIR, lambda x, y: F.huber_loss(x, y, reduction="none", delta=0.5)),
}
# fmt: on
