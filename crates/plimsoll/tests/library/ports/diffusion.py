import torch
from torch import nn
from torch.nn import functional as F


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.GroupNorm(2, width)
        self.qkv = nn.Conv2d(width, 3 * width, 1)
        self.out = nn.Conv2d(width, width, 1)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).flatten(2).chunk(3, 1)
        weights = (torch.einsum("bci,bcj->bij", q, k) / x.shape[1] ** 0.5).softmax(-1)
        return x + self.out(torch.einsum("bij,bcj->bci", weights, v).reshape(x.shape))


class Model(nn.Module):
    def __init__(self, channels=4, width=8):
        super().__init__()
        self.norm1 = nn.GroupNorm(2, channels)
        self.conv1 = nn.Conv2d(channels, width, 3, padding=1)
        self.time = nn.Linear(16, 2 * width)
        self.norm2 = nn.GroupNorm(2, width)
        self.conv2 = nn.Conv2d(width, channels, 3, padding=1)
        self.attention = Attention(channels)

    def forward(self, x, t):
        angles = t[:, None] * torch.exp(-torch.arange(8) * 0.5)
        time = self.time(torch.cat([angles.sin(), angles.cos()], 1))
        scale, shift = time[:, :, None, None].chunk(2, 1)
        h = self.norm2(self.conv1(F.silu(self.norm1(x))))
        return self.attention(x + self.conv2(F.silu(h * (1 + scale) + shift)))

    def loss(self, images, noise, t):
        kept = torch.cos(t / 64).reshape(-1, 1, 1, 1) ** 2
        return F.mse_loss(self(kept.sqrt() * images + (1 - kept).sqrt() * noise, t), noise)
