import torch
from torch import nn
from torch.nn import functional as F


class Model(nn.Module):
    def __init__(self, pixels=36, hidden=12, latent=3):
        super().__init__()
        self.encoder = nn.Linear(pixels, hidden)
        self.mean = nn.Linear(hidden, latent)
        self.log_var = nn.Linear(hidden, latent)
        self.expand = nn.Linear(latent, hidden)
        self.decoder = nn.Linear(hidden, pixels)

    def encode(self, x):
        hidden = self.encoder(x).relu()
        return self.mean(hidden), self.log_var(hidden)

    def decode(self, z):
        return self.decoder(self.expand(z).relu())

    def loss(self, images, noise):
        x = images.flatten(1)
        mean, log_var = self.encode(x)
        logits = self.decode(mean + noise * torch.exp(0.5 * log_var))
        error = F.binary_cross_entropy_with_logits(logits, x, reduction="sum")
        divergence = -0.5 * (1 + log_var - mean**2 - log_var.exp()).sum()
        return (error + divergence) / len(x)
