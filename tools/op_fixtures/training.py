"""What PyTorch's optimizers, schedules and running statistics come to."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim import lr_scheduler

from .common import numbers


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


def results() -> dict[str, Tensor]:
    return {
        "adam.default": adam(),
        "adam.tuned": adam(lr=0.1, betas=(0.5, 0.9), eps=1e-3, weight_decay=0.01),
        "batch_norm.running": running_statistics(),
        "schedule.step": schedule(lambda optimizer: lr_scheduler.StepLR(optimizer, 3, 0.1)),
        "schedule.cosine": schedule(lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 7)),
    }
