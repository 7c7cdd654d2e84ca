"""The own network that the releases' runs name in their configs. It must stay as it is."""

import torch
from torch import nn


class Scaled(nn.Module):
    def __init__(self, space, width):
        super().__init__()
        self.register_buffer("scale", torch.linspace(0.5, 1.5, space.shape[0]))
        self.layer = nn.Linear(space.shape[0], width)

    def forward(self, observations):
        return nn.functional.gelu(self.layer(observations * self.scale))
