"""The short examples' training steps in PyTorch, on a batch that is ready."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Step = Callable[[], object]


def training(model: nn.Module, loss: Callable[[], Tensor]) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def classifying(model: nn.Module, shape: list[int], classes: int, layout: torch.memory_format) -> Step:
    images, labels = torch.rand(shape).to(memory_format=layout), torch.randint(classes, shape[:1])
    return training(model.to(memory_format=layout), lambda: F.cross_entropy(model(images), labels))


def digits(layout: torch.memory_format, batch: int) -> Step:
    first = nn.Conv2d(1, 16, 5, padding=2), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    second = nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    model = nn.Sequential(*first, *second, nn.Flatten(), nn.Dropout(0.25), nn.Linear(32 * 6 * 6, 10))
    return classifying(model, [batch, 1, 24, 24], 10, layout)


def resnet(layout: torch.memory_format, batch: int) -> Step:
    # Only this twin needs it, and it takes seconds to import.
    import timm

    return classifying(timm.create_model("resnet18", num_classes=3), [batch, 3, 224, 224], 3, layout)


TWINS: dict[str, Callable[..., Step]] = {"digits": digits, "resnet": resnet}
