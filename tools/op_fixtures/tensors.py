"""Elementwise maths, comparisons, reductions and indexing. Related ops share a case, as its sum."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from .common import BROADCAST, IMAGES, ODD, Cases, Shapes

SMALL: Shapes = [[3, 4, 5]]


def indices(shape: list[int], length: int) -> Tensor:
    places = torch.arange(math.prod(shape))
    return ((places**2 // 3 + places) % length).reshape(shape)


def rounding(x: Tensor) -> Tensor:
    y = x * 2
    return (y.floor() + y.ceil() * 2 + y.round() * 4 + y.trunc() * 8 + y.sign()) * x


def scatter_add(x: Tensor, terms: Tensor) -> Tensor:
    # PyTorch has no gradient for terms that reach further than the indices.
    return x.scatter_add(1, indices([2, 6, 5], 4), terms[:2, :6])


# fmt: off
CASES: Cases = {
    "pow_number": (SMALL, lambda x: x**3 + x.abs() ** -0.7 + x**0),
    "pow": (BROADCAST, lambda a, b: a.abs() ** b),
    "reciprocals": (SMALL, lambda x: x.abs().rsqrt() + x.reciprocal()),
    "angles": (SMALL, lambda x: (x * 4).sin() + (x * 2).cos() + x.tan()),
    "atan2": (BROADCAST, torch.atan2),
    "erf": (SMALL, lambda x: (x * 2).erf()),
    "logarithms": (SMALL, lambda x: x.abs().log1p() + x.expm1() + x.abs().log2() - x.abs().log10()),
    "rounding": ([[2, 7]], rounding),
    "remainder": ([[2, 3], [3]], lambda a, b: (a * 3) % b + (a * 3).div(b, rounding_mode="floor")),
    "minimum_maximum": ([[2, 1, 3], [4, 1]], lambda a, b: a.minimum(b) + a.maximum(b) * 2 + a.maximum(a)),
    "clamp": ([[4, 5], [5], [4, 1]], lambda x, least, most: x.clamp(-0.5, 0.75) + x.clamp(least, most)),
    "if_else": (BROADCAST, lambda a, b: torch.where((a > 0) ^ (b <= 0), a, b)),
    "masked_fill": (BROADCAST, lambda a, b: (a * b).masked_fill(b < 0, 2.5)),
    "extremes": ([[2, 2, 3]], lambda x: x.amax((0, -1), True) + x.amin(1, True) + x.max() - x.min()),
    "max_of_equals": ([[2, 2, 3]], lambda x: x.repeat(1, 1, 2).amax(2, True)),
    "prod": (SMALL, lambda x: x.prod(1, True) + x.relu().prod(0, True) + x[1].prod()),
    "var_std": (ODD, lambda x: x.var((0, 2), False, True) + x.std(1, True, True) + x.var() + x.std()),
    "norm": (SMALL, lambda x: torch.cat([x.norm(p, 1, True) for p in (1, 2, 3, math.inf)], 1) + x.norm()),
    "logsumexp": (IMAGES, lambda x: (x * 4).logsumexp((1, 3), True) + x.flatten().logsumexp(0)),
    "cumsum": (IMAGES, lambda x: x.cumsum(1) + x.cumsum(-1)),
    "topk_sort": (SMALL, lambda x: x.topk(2, 1).values + x.sort(-1).values[:, :2]),
    "argmax_argmin": (SMALL, lambda x: x.gather(1, x.argmax(1, True)) * x.argmin(0)),
    "index_select": (IMAGES, lambda x: x[:, :, indices([3, 4], 7)]),
    "index_select_of_a_shared_table": ([[5, 3]], lambda x: F.embedding(indices([5], 5), x) * x),
    "gather": (SMALL, lambda x: x.gather(1, indices([3, 6, 4], 4))),
    "scatter_add": ([[3, 4, 5], [3, 7, 5]], scatter_add),
    "index_add": ([[3, 4, 5], [3, 7, 5]], lambda x, terms: x.index_add(1, indices([7], 4), terms)),
    "one_hot": (SMALL, lambda x: x * F.one_hot(indices([3, 4], 5), 5)),
    "slices": (IMAGES, lambda x: x[:, :-1, 1::2, -2]),
    "axes": (IMAGES, lambda x: x.transpose(1, -1).unsqueeze(2).flatten(1, 3)[1:].squeeze(0)),
    "split_stack": (ODD, lambda x: torch.stack(x.split(3, -1)[:2], 1) * x.chunk(4, 2)[3].unsqueeze(1)),
    "pad_constant": (SMALL, lambda x: F.pad(x, (1, 2, 0, 3), value=0.5)),
    "pad_reflect": (SMALL, lambda x: F.pad(x, (4, 2, 0, 3), mode="reflect")),
    "pad_replicate": (SMALL, lambda x: F.pad(x, (6, 2, 1, 3), mode="replicate")),
    "pad_circular": (SMALL, lambda x: F.pad(x, (1, 2, 4, 0), mode="circular")),
    "flip_roll": (IMAGES, lambda x: x.flip(1, -1).roll(-9, 2)),
    "repeat": ([[2, 3]], lambda x: x.repeat(2, 3, 2)),
    "triangles": (SMALL, lambda x: x.tril(1) + x.triu(-1) * 2),
}
