"""A CNN at work, which needs the `torch` engine."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from relayrl_nets.networks.cnn import Cnn


def convolve(cnn: Cnn, name: str, weights: Mapping[str, Tensor], image: Tensor) -> Tensor:
    def layer(index: int) -> tuple[Tensor, Tensor]:
        return weights[f"{name}.{index}.weight"], weights[f"{name}.{index}.bias"]

    values = (image.movedim(-1, -3) if cnn.channels_last else image).reshape(-1, *cnn.shape)
    for index, conv in enumerate(cnn.convs):
        weight, bias = layer(index)
        if not index:
            values = values.contiguous(memory_format=torch.channels_last).float()
            # Scaling the weights saves a pass over the images.
            values, weight = values.sub_(cnn.low) if cnn.low else values, weight * cnn.scale
        values = functional.conv2d(values, weight, bias, conv.stride, conv.padding).relu_()
    return functional.linear(values.flatten(1), *layer(len(cnn.convs))).relu_()
