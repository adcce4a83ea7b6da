"""Writes what PyTorch gives, in float64, for the op table and for Adam and the schedules.

The table mirrors crates/plimsoll/src/bin/plimsoll/op_table.rs. Needs torch and safetensors.
"""

import math
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional as F
from torch.optim import lr_scheduler

FIXTURE = Path(__file__).parent.parent / "crates/plimsoll/tests/library/fixtures/pytorch.safetensors"

Shapes = list[list[int]]
ODD: Shapes = [[3, 5, 7]]
IMAGES: Shapes = [[2, 5, 7, 3]]
NORMED: Shapes = [[2, 8, 3, 5], [8], [8]]
BROADCAST: Shapes = [[2, 3, 1, 5], [3, 7, 1]]


def reflected(x: Tensor, rows: int, columns: int) -> Tensor:
    return F.pad(x, (columns, columns, rows, rows), mode="reflect")


# fmt: off
CASES: dict[str, tuple[Shapes, Callable[..., Tensor]]] = {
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


def numbers(seed: int, shape: list[int]) -> Tensor:
    """The op table's fixed inputs."""
    state, values = seed * 0x9E3779B9 % 2**32, []
    for _ in range(math.prod(shape)):
        state = (state * 1664525 + 1013904223) % 2**32
        values.append((0.125 + (state >> 15 & 0xFFFF) / 65536) * (-1 if state >> 31 else 1))
    return torch.tensor(values, dtype=torch.float64).reshape(shape)


def ops() -> dict[str, Tensor]:
    results = {}
    for name, (shapes, op) in CASES.items():
        inputs = [numbers(seed, shape).requires_grad_() for seed, shape in enumerate(shapes, 1)]
        output = results[f"{name}.output"] = op(*inputs)
        gradients = torch.autograd.grad(output, inputs, numbers(0, list(output.shape)))
        results.update({f"{name}.gradient.{place}": gradient for place, gradient in enumerate(gradients)})
    return results


def adam(**settings: object) -> Tensor:
    """How far five steps on a quartic move the weights."""
    start = numbers(1, [3, 5, 3, 3])
    weight = start.clone().requires_grad_()
    optimizer = torch.optim.Adam([weight], **settings)
    for _ in range(5):
        optimizer.zero_grad()
        weight.pow(4).mean().backward()
        optimizer.step()
    return weight - start


def running_statistics() -> Tensor:
    """The mean and the variance after a layer has seen two batches."""
    layer = torch.nn.BatchNorm2d(5).double()
    for seed in (1, 2):
        layer(numbers(seed, [9, 5, 3, 2]) * seed + 3)
    return torch.cat([layer.running_mean, layer.running_var])


def schedule(make: Callable[[torch.optim.Optimizer], lr_scheduler.LRScheduler]) -> Tensor:
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    scheduler, rates = make(optimizer), []
    for _ in range(10):
        rates.append(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
    return torch.tensor(rates)


def main() -> None:
    results = ops() | {
        "adam.default": adam(),
        "adam.tuned": adam(lr=0.1, betas=(0.5, 0.9), eps=1e-3, weight_decay=0.01),
        "batch_norm.running": running_statistics(),
        "schedule.step": schedule(lambda optimizer: lr_scheduler.StepLR(optimizer, 3, 0.1)),
        "schedule.cosine": schedule(lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 7)),
    }
    save_file({name: value.detach().float().contiguous() for name, value in results.items()}, FIXTURE)


if __name__ == "__main__":
    main()
