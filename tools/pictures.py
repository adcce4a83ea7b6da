"""Generated pictures that PyTorch and our programs can both be given. Needs numpy and Pillow."""

from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F


def write_pairs(root: Path, count: int, size: int) -> list[tuple[Tensor, Tensor]]:
    """Fills root/trainA and root/trainB with smooth noise, and returns it in float64 from -1 to 1."""

    def write(path: Path) -> Tensor:
        coarse = F.interpolate(torch.rand(1, 3, size // 8, size // 8), size=size, mode="bicubic")
        pixels = ((coarse + 0.05 * torch.randn_like(coarse)).clamp(0, 1) * 255).byte()
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[0].permute(1, 2, 0).numpy()).save(path)
        return pixels.double() / 127.5 - 1

    return [(write(root / f"trainA/{n:03}.png"), write(root / f"trainB/{n:03}.png")) for n in range(count)]
