"""The training steps of the short examples and three classifiers in PyTorch, on a batch that is ready."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Step = Callable[[], object]


def autocast(network: nn.Module) -> nn.Module:
    """Runs its forward pass in bf16."""
    network.forward = torch.autocast("cpu", torch.bfloat16)(network.forward)
    return network


def training(model: nn.Module, loss: Callable[[], Tensor], clips: bool = False) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        if clips:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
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


def mobilenet_v2(layout: torch.memory_format, batch: int) -> Step:
    from torchvision import models

    return classifying(models.mobilenet_v2(), [batch, 3, 224, 224], 1000, layout)


def convnext_tiny(layout: torch.memory_format, batch: int) -> Step:
    from torchvision import models

    return classifying(models.convnext_tiny(stochastic_depth_prob=0.0), [batch, 3, 224, 224], 1000, layout)


class Reader(nn.Module):
    """Classifies a sequence by the mean of an LSTM's outputs."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(256, 256, 2, batch_first=True), nn.Linear(256, 1000)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(x)[0].mean(1))


def lstm(layout: torch.memory_format, batch: int) -> Step:
    return classifying(Reader(), [batch, 512, 256], 1000, layout)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [16, 32, 64]
        self.down = nn.ModuleList([self.block(1, 16), *(self.block(width, 2 * width) for width in widths)])
        self.enlarge = nn.ModuleList(nn.ConvTranspose3d(2 * width, width, 2, 2) for width in widths)
        self.up = nn.ModuleList(self.block(2 * width, width) for width in widths)
        self.head = nn.Conv3d(16, 3, 1)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        convs = [nn.Conv3d(width, outputs, 3, padding=1, bias=False) for width in (inputs, outputs)]
        return nn.Sequential(*(nn.Sequential(it, nn.InstanceNorm3d(outputs), nn.LeakyReLU(0.01, True)) for it in convs))

    def at_level(self, level: int, x: Tensor) -> Tensor:
        skip = self.down[level](x)
        if level == len(self.up):
            return skip
        deeper = self.at_level(level + 1, F.max_pool3d(skip, 2))
        return self.up[level](torch.cat([skip, self.enlarge[level](deeper)], 1))


def unet3d(layout: torch.memory_format, batch: int, side: int) -> Step:
    layout = torch.channels_last_3d if layout == torch.channels_last else layout
    model, weights = UNet().to(memory_format=layout), torch.tensor([0.5, 1.0, 4.0])
    scans, classes = torch.rand(batch, 1, *[side] * 3).to(memory_format=layout), torch.randint(3, [batch, *[side] * 3])

    def loss() -> Tensor:
        logits = model.head(model.at_level(0, scans))
        chances, truth = logits.softmax(1).movedim(1, -1), F.one_hot(classes, 3)
        overlap, guessed, labelled = (it.sum((0, 1, 2, 3))[1:] for it in (chances * truth, chances, truth))
        return 1 - ((2 * overlap + 1) / (guessed + labelled + 1)).mean() + F.cross_entropy(logits, classes, weights)

    return training(model, loss)


def gpt(
    _: torch.memory_format, batch: int, vocabulary: int, context: int, width: int, layers: int, is_bf16: bool = False
) -> Step:
    from transformers import GPT2Config, GPT2LMHeadModel

    # The fused GELU and attention are the fastest that it offers.
    config = GPT2Config(activation_function="gelu_pytorch_tanh", attn_implementation="sdpa", use_cache=False)
    config.update({"vocab_size": vocabulary, "n_positions": context, "n_embd": width, "n_layer": layers})
    config.update({"n_head": width // 64, "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0})
    model, tokens = GPT2LMHeadModel(config), torch.randint(vocabulary, [batch, 129])

    @torch.autocast("cpu", torch.bfloat16, enabled=is_bf16)
    def loss() -> Tensor:
        return F.cross_entropy(model(tokens[:, :-1]).logits.flatten(0, 1), tokens[:, 1:].flatten())

    return training(model, loss, clips=True)


TWINS: dict[str, Callable[..., Step]] = {
    twin.__name__: twin for twin in (digits, resnet, mobilenet_v2, convnext_tiny, lstm, unet3d, gpt)
}
