"""The shapes and inputs that the tables share."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

Shapes = list[list[int]]
Cases = dict[str, tuple[Shapes, Callable[..., Tensor]]]

ODD: Shapes = [[3, 5, 7]]
IMAGES: Shapes = [[2, 5, 7, 3]]
BROADCAST: Shapes = [[2, 3, 1, 5], [3, 7, 1]]


def numbers(seed: int, shape: list[int]) -> Tensor:
    """The op table's fixed inputs."""
    state, values = seed * 0x9E3779B9 % 2**32, []
    for _ in range(math.prod(shape)):
        state = (state * 1664525 + 1013904223) % 2**32
        values.append((0.125 + (state >> 15 & 0xFFFF) / 65536) * (-1 if state >> 31 else 1))
    return torch.tensor(values, dtype=torch.float64).reshape(shape)
