"""A multi-layer perceptron, described once for both engines and the exporter."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import attrs
import numpy as np

from relayrl_nets.arrays import Array, Floats
from relayrl_nets.config import NetworkConfig
from relayrl_nets.networks.operations import ON_TENSORS
from relayrl_nets.tensors.functions import Tensor

Statistics = Sequence[tuple[Tensor, Tensor]]
"""For each batch normalisation of a network, in order: what it takes away, and what it then multiplies by."""
_LEAST_VARIANCE = 1e-3


@attrs.frozen
class Layer:
    name: str
    inputs: int
    outputs: int
    hidden: bool
    norm: bool

    @property
    def keys(self) -> list[str]:
        """Its parameters' names: the weight [outputs, inputs], the bias, and LayerNorm's gain and shift."""
        return [f"{self.name}.{key}" for key in ("weight", "bias", "gain", "shift")[: 4 if self.norm else 2]]


@attrs.frozen
class Mlp:
    """Each hidden layer is linear, then LayerNorm if set, then the activation. The last is only linear.

    With `batch_norm` (Ioffe and Szegedy 2015, arXiv:1502.03167), the input and each hidden layer are standardised
    over rows, in place of LayerNorm. No running statistics are kept, so such a network cannot be a policy.
    """

    name: str
    """Its parameters' names start with this and a dot."""
    inputs: int
    outputs: int
    config: NetworkConfig
    batch_norm: bool = False

    @property
    def layers(self) -> list[Layer]:
        last, widths = len(self.config.hidden), (self.inputs, *self.config.hidden, self.outputs)
        norm = self.config.layer_norm or self.batch_norm
        return [
            Layer(f"{self.name}.{n}", *sizes, hidden=n < last, norm=norm and n < last)
            for n, sizes in enumerate(itertools.pairwise(widths))
        ]

    def operations(self) -> Iterator[tuple[str, list[str]]]:
        """What the network does, in order: each operation's name, and the names of its weights."""
        if self.batch_norm:
            yield "batch_norm", []
        for layer in self.layers:
            yield "linear", layer.keys[:2]
            if layer.norm:
                yield "batch_norm" if self.batch_norm else "layer_norm", layer.keys[2:]
            if layer.hidden:
                yield self.config.activation, []

    def __call__(
        self, weight: Callable[[str], Tensor], inputs: Tensor, statistics: Statistics = ()
    ) -> Tensor:
        """[rows, inputs] to [rows, outputs]. `weight` gives a parameter by its name.

        With `batch_norm`, it needs the `statistics` that `measure` gave.
        """
        if self.batch_norm and not statistics:
            raise TypeError(
                f'The network "{self.name}" has batch_norm, so pass it the statistics from measure.'
            )
        values, unused = inputs, iter(statistics)
        for operation, keys in self.operations():
            if operation == "batch_norm":
                values = _standardise(values, *next(unused), *map(weight, keys))
            else:
                values = ON_TENSORS[operation](values, *map(weight, keys))
        return values

    def measure(self, weight: Callable[[str], Tensor], batches: Sequence[Tensor]) -> Statistics:
        """The statistics of `batch_norm` over the rows of all `batches`, which have equally many."""
        statistics: list[tuple[Tensor, Tensor]] = []
        for operation, keys in self.operations() if self.batch_norm else ():
            if operation == "batch_norm":
                mean: Tensor = sum(each.mean(0) for each in batches) / len(batches)
                variance: Tensor = sum((each - mean).square().mean(0) for each in batches) / len(batches)
                statistics.append((mean, 1 / (variance + _LEAST_VARIANCE).sqrt()))
                batches = [_standardise(each, *statistics[-1], *map(weight, keys)) for each in batches]
            else:
                batches = [ON_TENSORS[operation](each, *map(weight, keys)) for each in batches]
        return statistics

    def initial(
        self,
        rng: np.random.Generator,
        *,
        scheme: Literal["orthogonal", "uniform"] = "orthogonal",
        output_gain: float = 1.0,
    ) -> dict[str, Floats]:
        """First weights: orthogonal with gain sqrt(2) and no bias, or uniform within 1/sqrt(inputs)."""
        arrays: dict[str, Floats] = {}
        for layer in self.layers:
            affine = np.zeros((layer.outputs, layer.inputs + 1))
            if scheme == "uniform":
                affine[:] = rng.uniform(-1, 1, affine.shape) / math.sqrt(layer.inputs)
            else:
                gain = math.sqrt(2) if layer.hidden else 1.0
                affine[:, :-1] = gain * orthogonal(rng, layer.outputs, layer.inputs)
            affine *= 1.0 if layer.hidden else output_gain
            values = (affine[:, :-1], affine[:, -1], np.ones(layer.outputs), np.zeros(layer.outputs))
            arrays |= {key: value.astype(np.float32) for key, value in zip(layer.keys, values, strict=False)}
        return arrays


def _standardise(
    values: Tensor, mean: Tensor, scale: Tensor, gain: Tensor | None = None, shift: Tensor | None = None
) -> Tensor:
    standard = (values - mean) * scale
    return standard if gain is None else standard * gain + shift


def orthogonal(rng: np.random.Generator, rows: int, columns: int) -> Array:
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))  # Without this, QR favours some directions.
    return q if rows >= columns else q.T
