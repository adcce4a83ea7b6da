"""Writes a WGAN-GP critic's loss and gradients, from PyTorch in float64. Needs torch and safetensors."""

import torch
from make_op_fixtures import numbers, save
from torch import Tensor
from torch.nn import functional as F

SHAPES = [[8, 3, 4, 4], [8], [16, 8, 4, 4], [16], [1, 16, 3, 3], [1]]
IMAGES = [8, 3, 32, 32]


def critic(w: list[Tensor], images: Tensor) -> Tensor:
    x = F.leaky_relu(F.conv2d(images, w[0], w[1], 2, 1), 0.2)
    x = F.leaky_relu(F.instance_norm(F.conv2d(x, w[2], w[3], 2, 1)), 0.2)
    return F.conv2d(x, w[4], w[5], 1, 1)


def main() -> None:
    w = [numbers(seed, shape).requires_grad_() for seed, shape in enumerate(SHAPES, 1)]
    real, fake, mix = numbers(20, IMAGES), numbers(21, IMAGES), numbers(22, [IMAGES[0], 1, 1, 1]).abs() / 2
    between = ((real - fake) * mix + fake).requires_grad_()
    (slopes,) = torch.autograd.grad(critic(w, between).sum() / 64, between, create_graph=True)
    penalty = (slopes.flatten(1).norm(2, 1) - 1).square().mean()
    loss = critic(w, fake).mean() - critic(w, real).mean() + 10 * penalty
    parts = {"loss": loss, "penalty": penalty}
    gradients = {
        f"{name}.gradients": torch.cat(
            [it.flatten() for it in torch.autograd.grad(part, w, retain_graph=True, materialize_grads=True)]
        )
        for name, part in parts.items()
    }
    save("penalty", parts | gradients)


if __name__ == "__main__":
    main()
