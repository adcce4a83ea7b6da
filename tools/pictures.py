"""Generated pictures that PyTorch and our programs can both be given. Needs numpy and Pillow."""

from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F


def write_pairs(root: Path, count: int, size: int | tuple[int, int]) -> list[tuple[Tensor, Tensor]]:
    """Fills root/trainA and root/trainB with smooth noise, and returns it in float64 from -1 to 1."""

    height, width = (size, size) if isinstance(size, int) else size

    def write(path: Path) -> Tensor:
        coarse = F.interpolate(torch.rand(1, 3, height // 8, width // 8), size=size, mode="bicubic")
        pixels = ((coarse + 0.05 * torch.randn_like(coarse)).clamp(0, 1) * 255).byte()
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[0].permute(1, 2, 0).numpy()).save(path)
        return pixels.double() / 127.5 - 1

    return [(write(root / f"trainA/{n:03}.png"), write(root / f"trainB/{n:03}.png")) for n in range(count)]
