"""The shape of a multi-layer perceptron, which both paths and the exporter share."""

import itertools
import math
from typing import Literal

import attrs
import numpy as np

from relayrl_backend_torch.arrays import Array, Floats
from relayrl_backend_torch.config import NetworkConfig

NORM_EPSILON = 1e-5


@attrs.frozen
class Layer:
    weight: str
    """Names the parameter [outputs, inputs + 1], whose last column is the bias."""
    norm: str | None
    """Names LayerNorm's parameter [2, outputs]: the gain, then the shift."""
    inputs: int
    outputs: int


@attrs.frozen
class Mlp:
    """Each hidden layer is linear, then LayerNorm if set, then the activation. The last is only linear."""

    name: str
    """Its parameters' names start with this and a dot."""
    inputs: int
    outputs: int
    config: NetworkConfig

    @property
    def layers(self) -> list[Layer]:
        hidden = self.config.hidden
        return [
            Layer(
                f"{self.name}.{index}",
                f"{self.name}.{index}.norm" if self.config.layer_norm and index < len(hidden) else None,
                *sizes,
            )
            for index, sizes in enumerate(itertools.pairwise((self.inputs, *hidden, self.outputs)))
        ]

    def initial(
        self,
        rng: np.random.Generator,
        *,
        scheme: Literal["orthogonal", "uniform"] = "orthogonal",
        output_gain: float = 1.0,
    ) -> dict[str, Floats]:
        """First weights: orthogonal with gain sqrt(2) and no bias, or uniform within 1/sqrt(inputs)."""
        arrays = {}
        layers = self.layers
        for layer in layers:
            weight = np.zeros((layer.outputs, layer.inputs + 1), np.float32)
            if scheme == "uniform":
                weight[:] = rng.uniform(-1, 1, weight.shape) / math.sqrt(layer.inputs)
            else:
                gain = 1.0 if layer is layers[-1] else math.sqrt(2)
                weight[:, :-1] = gain * orthogonal(rng, layer.outputs, layer.inputs)
            arrays[layer.weight] = weight
            if layer.norm:
                arrays[layer.norm] = np.array([[1], [0]], np.float32).repeat(layer.outputs, axis=1)
        arrays[layers[-1].weight] *= output_gain
        return arrays


def orthogonal(rng: np.random.Generator, rows: int, columns: int) -> Array:
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))  # Without this, QR favours some directions.
    return q if rows >= columns else q.T
