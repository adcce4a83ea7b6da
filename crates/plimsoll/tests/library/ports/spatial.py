import torch
from torch import nn
from torch.nn import functional as F


class Model(nn.Module):
    def __init__(self, classes=5):
        super().__init__()
        self.look = nn.Conv2d(1, 4, 5)
        self.theta = nn.Linear(4 * 4 * 4, 6)
        self.conv = nn.Conv2d(1, 6, 3)
        self.head = nn.Linear(6 * 5 * 5, classes)
        nn.init.zeros_(self.theta.weight)
        self.theta.bias.data = torch.tensor([1.0, 0, 0, 0, 1, 0])

    def align(self, x):
        theta = self.theta(F.max_pool2d(self.look(x), 2).relu().flatten(1))
        grid = F.affine_grid(theta.view(-1, 2, 3), x.shape, align_corners=False)
        return F.grid_sample(x, grid, align_corners=False)

    def forward(self, x):
        x = F.max_pool2d(self.conv(self.align(x)), 2).relu()
        return self.head(x.flatten(1)).log_softmax(1)

    def loss(self, images, labels):
        return F.nll_loss(self(images), labels)
