"""A learned `Encoder` at work, which needs the `torch` engine."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from relayrl_nets.networks.cnn import Cnn
from relayrl_nets.networks.encoder import VECTOR, Encoder
from relayrl_nets.networks.features import port_name


def encode(encoder: Encoder, weights: Mapping[str, Tensor], inputs: Mapping[str, Tensor]) -> Tensor:
    """From what `Encoder.inputs` gave to [rows, encoder.size]. `weights` lack the network's prefix."""
    if encoder.module:
        leaves = {
            path: inputs[VECTOR][:, span].reshape(-1, *encoder.layout.leaves[path].shape)
            for path, span in encoder.features.spans().items()
        }
        ordered = [leaves[p] if p in leaves else inputs[port_name(p)] for p in encoder.layout.leaves]
        return encoder.module(ordered, weights)
    pieces = [inputs[VECTOR]] if encoder.features.size else []
    for index, (path, cnn) in enumerate(encoder.cnns.items()):
        pieces.append(_convolve(cnn, f"cnn{index}", weights, inputs[port_name(path)]))
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim=1)


def _convolve(cnn: Cnn, name: str, weights: Mapping[str, Tensor], image: Tensor) -> Tensor:
    def layer(index: int) -> tuple[Tensor, Tensor]:
        return weights[f"{name}.{index}.weight"], weights[f"{name}.{index}.bias"]

    values = (image.movedim(-1, -3) if cnn.channels_last else image).reshape(-1, *cnn.shape)
    values = values.to(torch.float32, memory_format=torch.channels_last).sub_(cnn.low).mul_(cnn.scale)
    for index, conv in enumerate(cnn.convs):
        values = functional.conv2d(values, *layer(index), conv.stride, conv.padding).relu_()
    return functional.linear(values.flatten(1), *layer(len(cnn.convs))).relu_()
