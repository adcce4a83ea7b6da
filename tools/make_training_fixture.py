"""Writes what PyTorch's optimizers, schedules and running statistics come to. Needs torch and safetensors."""

from collections.abc import Callable

import torch
from make_op_fixtures import numbers, save
from torch import Tensor
from torch.optim import SGD, Adagrad, Adam, AdamW, Optimizer, lr_scheduler
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn


def descent(make: Callable[[Tensor, Tensor], Optimizer], clip: float | None = None, decay: float = 0) -> Tensor:
    """How far five steps on a quartic move two weights, or their moving averages."""
    starts = [numbers(1, [3, 5, 3, 3]), numbers(2, [7])]
    weights = torch.nn.ParameterList(start.clone() for start in starts)
    optimizer, averages = make(*weights), AveragedModel(weights, multi_avg_fn=get_ema_multi_avg_fn(decay))
    for _ in range(5):
        optimizer.zero_grad()
        (weights[0].pow(4).mean() + weights[1].pow(4).mean()).backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(weights, clip)
        optimizer.step()
        averages.update_parameters(weights)
    return torch.cat([(end - start).flatten() for end, start in zip(averages.module, starts)])


def plateaus(mode: str) -> Tensor:
    optimizer = SGD([torch.zeros(1)], 1.0)
    scheduler, rates = lr_scheduler.ReduceLROnPlateau(optimizer, mode, 0.5, 1, 0.1, min_lr=0.1), []
    for metric in [5, 4, 3.9, 4.2, 3, 6, 6.1, 3, 7, 1, 1, 1, 1, 1, 1]:
        scheduler.step(metric)
        rates.append(scheduler.get_last_lr()[0])
    return torch.tensor(rates)


def warm_cosine(optimizer: Optimizer) -> lr_scheduler.LRScheduler:
    parts = [lr_scheduler.LinearLR(optimizer, 0.25, total_iters=3), lr_scheduler.CosineAnnealingLR(optimizer, 6, 0.1)]
    return lr_scheduler.SequentialLR(optimizer, parts, [3])


def running_statistics() -> Tensor:
    """The mean and the variance after a layer has seen two batches."""
    layer = torch.nn.BatchNorm2d(5).double()
    for seed in (1, 2):
        layer(numbers(seed, [9, 5, 3, 2]) * seed + 3)
    return torch.cat([layer.running_mean, layer.running_var])


def schedule(make: Callable[[Optimizer], lr_scheduler.LRScheduler]) -> Tensor:
    optimizer = SGD([torch.zeros(1)], 1.0)
    scheduler, rates = make(optimizer), []
    for _ in range(10):
        rates.append(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
    return torch.tensor(rates)


def results() -> dict[str, Tensor]:
    return {
        "adam.default": descent(lambda *weights: Adam(weights)),
        "adam.tuned": descent(lambda *weights: Adam(weights, 0.1, (0.5, 0.9), 1e-3, 0.01)),
        "adamw": descent(lambda *weights: AdamW(weights, 0.1)),
        "adamw.groups": descent(
            lambda a, b: AdamW([{"params": a}, {"params": b, "lr": 0.025, "weight_decay": 0}], 0.1, weight_decay=0.3)
        ),
        "sgd": descent(lambda *weights: SGD(weights, 0.5)),
        "sgd.momentum": descent(lambda *weights: SGD(weights, 0.3, 0.9, weight_decay=0.05)),
        "sgd.nesterov": descent(lambda *weights: SGD(weights, 0.3, 0.9, nesterov=True)),
        "sgd.clipped": descent(lambda *weights: SGD(weights, 0.5, weight_decay=0.05), clip=0.3),
        "sgd.averaged": descent(lambda *weights: SGD(weights, 0.5), decay=0.7),
        "adagrad": descent(lambda *weights: Adagrad(weights, 0.1, weight_decay=0.02), clip=0.3, decay=0.7),
        "plateau.min": plateaus("min"),
        "plateau.max": plateaus("max"),
        "schedule.warm_cosine": schedule(warm_cosine),
        "batch_norm.running": running_statistics(),
        "schedule.step": schedule(lambda optimizer: lr_scheduler.StepLR(optimizer, 3, 0.1)),
        "schedule.cosine": schedule(lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 7)),
    }


if __name__ == "__main__":
    save("training", results())
