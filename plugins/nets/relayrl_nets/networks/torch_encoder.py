"""A learned `Encoder` at work, which needs the `torch` engine."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from relayrl_core import ConfigError
from relayrl_nets.networks.cnn import Cnn
from relayrl_nets.networks.encoder import VECTOR, Encoder
from relayrl_nets.networks.features import port_name
from relayrl_nets.networks.memory import CARRY


def encode(encoder: Encoder, weights: Mapping[str, Tensor], inputs: Mapping[str, Tensor]) -> Tensor:
    """From what `Encoder.inputs` gave to [rows, encoder.size]. `weights` lack the network's prefix."""
    features = _encode_one_step(encoder, weights, inputs)
    if encoder.memory is None:
        return features
    if CARRY not in inputs:
        raise ConfigError(
            "algorithm.network.memory is set, but this algorithm does not learn from sequences. Remove it."
        )
    remembered: Tensor = encoder.memory(weights, features, inputs)
    return remembered


def _encode_one_step(encoder: Encoder, weights: Mapping[str, Tensor], inputs: Mapping[str, Tensor]) -> Tensor:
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
    for index, conv in enumerate(cnn.convs):
        weight, bias = layer(index)
        if not index:
            values = values.contiguous(memory_format=torch.channels_last).float()
            # Scaling the weights saves a pass over the images.
            values, weight = values.sub_(cnn.low) if cnn.low else values, weight * cnn.scale
        values = functional.conv2d(values, weight, bias, conv.stride, conv.padding).relu_()
    return functional.linear(values.flatten(1), *layer(len(cnn.convs))).relu_()
