"""The default network for an image: its shape, its first weights and its ONNX nodes."""

import math

import attrs
import numpy as np
from gymnasium import spaces as gym

from relayrl_core import ConfigError
from relayrl_nets.arrays import Floats
from relayrl_nets.graph import Graph
from relayrl_nets.networks.mlp import orthogonal

_LARGE_SIDE = 36  # The least that the layers for large images can take.
_MOST_CELLS = 400


@attrs.frozen
class Conv:
    channels: int
    kernel: int
    stride: int
    padding: int

    def side(self, before: int) -> int:
        return (before + 2 * self.padding - self.kernel) // self.stride + 1


class Cnn:
    """Convolutions and one linear layer, each followed by ReLU. Pixels are scaled to [0, 1] first.

    For large images the kernels and strides are those of Mnih et al. 2015, with half the channels unless `nature`.
    """

    def __init__(self, space: gym.Box, nature: bool = False) -> None:
        shape = space.shape
        self.channels_last = len(shape) > 2 and shape[-1] <= shape[-3]
        *planes, height, width = (*shape[:-3], shape[-1], *shape[-3:-1]) if self.channels_last else shape
        self.shape = (math.prod(planes), height, width)
        """Channels first, with any stacked frames among the channels."""
        self.low = float(space.low.min())
        self.scale = 1 / max(float(space.high.max()) - self.low, 1)
        large = min(height, width) >= _LARGE_SIDE
        if nature and not large:
            raise ConfigError(
                f'algorithm.network.cnn is "nature", which needs sides of at least {_LARGE_SIDE}, but an image has '
                f'{height} by {width}. Use "small".'
            )
        self.size = 512 if nature else 256 if large else 128
        if large:
            first = 32 if nature else 16
            self.convs = [Conv(first, 8, 4, 0), Conv(2 * first, 4, 2, 0), Conv(2 * first, 3, 1, 0)]
        else:
            strides = [2 if min(height, width) > side else 1 for side in (16, 8)]
            self.convs = [Conv(16, 3, strides[0], 1), Conv(32, 3, strides[1], 1)]
        for conv in self.convs:
            height, width = conv.side(height), conv.side(width)
        while height * width > _MOST_CELLS and not nature:
            self.convs.append(conv := Conv(32, 3, 2, 1))
            height, width = conv.side(height), conv.side(width)
        self.flat = self.convs[-1].channels * height * width
        self._rank = len(shape)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of its weights. Layer i has `i.weight` and `i.bias`, and the last is the linear one."""
        before = [self.shape[0], *(conv.channels for conv in self.convs)]
        matrices: list[tuple[int, ...]] = [
            (c.channels, n, c.kernel, c.kernel) for c, n in zip(self.convs, before, strict=False)
        ]
        shapes: dict[str, tuple[int, ...]] = {}
        for index, shape in enumerate([*matrices, (self.size, self.flat)]):
            shapes |= {f"{index}.weight": shape, f"{index}.bias": shape[:1]}
        return shapes

    def cost(self) -> int:
        """Multiplications for one image."""
        (_, height, width), total = self.shape, self.size * self.flat
        for index, conv in enumerate(self.convs):
            height, width = conv.side(height), conv.side(width)
            total += height * width * math.prod(self.shapes()[f"{index}.weight"])
        return total

    def initial(self, rng: np.random.Generator, uniform: bool = False) -> dict[str, Floats]:
        arrays = {key: np.zeros(shape, np.float32) for key, shape in self.shapes().items()}
        for array in arrays.values():
            if array.ndim > 1 and uniform:
                array[:] = rng.uniform(-1, 1, array.shape) / math.sqrt(array[0].size)
            elif array.ndim > 1:
                array[:] = math.sqrt(2) * orthogonal(rng, len(array), array[0].size).reshape(array.shape)
        return arrays

    def add_nodes(self, graph: Graph, image: str, prefix: str) -> str:
        """`prefix` goes before the names of its weights, which the caller adds."""
        if self.channels_last:
            last = self._rank
            image = graph.node("Transpose", image, perm=[*range(last - 2), last, last - 2, last - 1])
        value = graph.cast(image if self._rank == 3 else graph.reshape(image, self.shape), np.float32)
        if self.low:
            value = graph.node("Sub", value, graph.constant(self.low, np.float32))
        value = graph.node("Mul", value, graph.constant(self.scale, np.float32))
        names = [(f"{prefix}{i}.weight", f"{prefix}{i}.bias") for i in range(len(self.convs) + 1)]
        for conv, weights in zip(self.convs, names, strict=False):
            value = graph.node("Conv", value, *weights, strides=[conv.stride] * 2, pads=[conv.padding] * 4)
            value = graph.node("Relu", value)
        return graph.node("Relu", graph.node("Gemm", graph.reshape(value, [self.flat]), *names[-1], transB=1))
