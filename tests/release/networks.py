"""The own networks that the releases' runs name in their configs. They must stay as they are."""

import torch
from torch import nn


class Scaled(nn.Module):
    def __init__(self, space, width):
        super().__init__()
        self.register_buffer("scale", torch.linspace(0.5, 1.5, space.shape[0]))
        self.layer = nn.Linear(space.shape[0], width)

    def forward(self, observations):
        return nn.functional.gelu(self.layer(observations * self.scale))


class Corners(nn.Module):
    """Sees the first pixel of each frame in a stack, so that large frames need few weights."""

    def __init__(self, space, width):
        super().__init__()
        self.register_buffer("scale", torch.linspace(0.004, 0.008, space.shape[0]))
        self.layer = nn.Linear(space.shape[0], width)

    def forward(self, observations):
        return nn.functional.gelu(self.layer(observations[:, :, 0, 0].float() * self.scale))
