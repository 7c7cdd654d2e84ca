"""The tuned path: an MLP's forward and backward passes in NumPy, on buffers that are made once.

Activations are [features, rows] above a row of ones. So a layer with its bias is one matrix
product, and so is its gradient.
"""

import functools
import itertools
from collections.abc import Callable

import attrs
import numpy as np

from relayrl_backend_torch.arrays import Array, Floats, aligned_zeros
from relayrl_backend_torch.mlp import NORM_EPSILON, Layer, Mlp
from relayrl_backend_torch.parameters import Parameters
from relayrl_backend_torch.tanh import bind_tanh

_CHUNK_ROWS = 2304
_KEPT_SIZES = 32
_LARGE_PRODUCT, _LIVE_SHARE = 1 << 22, 0.85


@attrs.frozen(eq=False)
class _Weights:
    """Views of one layer's parameters and gradients."""

    matrix: Floats
    gradient: Floats
    backward: Floats
    """The matrix without its bias, transposed."""
    norm: Floats | None
    norm_gradient: Floats | None


@attrs.frozen(eq=False)
class _Stage:
    """Views of the buffers for one layer's input, at one number of rows."""

    padded: Floats
    values: Floats
    """`padded` without its row of ones."""
    delta: Floats
    scratch: Floats
    normed: Floats
    inverse_std: Floats
    activate: Callable[[], object]


class TunedMlp:
    """Remembers one forward pass. For two at once, make two over the same parameters."""

    def __init__(self, mlp: Mlp, parameters: Parameters) -> None:
        self._mlp = mlp
        self._weights = [_view_weights(layer, parameters) for layer in mlp.layers]
        self._widths = [layer.inputs for layer in mlp.layers]
        self._tanh = mlp.config.activation == "tanh"
        self._capacity = self._rows = 0
        self._by_rows: dict[int, list[_Stage]] = {}
        self._stages: list[_Stage] = []

    @staticmethod
    def chunks(start: int, stop: int) -> list[slice]:
        """Splits rows into near-equal parts whose activations stay in the last level of the cache."""
        count = -((start - stop) // _CHUNK_ROWS)
        if count <= 1:
            return [slice(start, stop)]
        size = -((start - stop) // (16 * count)) * 16  # Whole vector registers.
        return [slice(*pair) for pair in itertools.pairwise([*range(start, stop, size), stop])]

    def predict(self, inputs: Floats) -> Floats:
        """[rows, inputs] to [rows, outputs], for any number of rows."""
        return np.concatenate([self.forward(inputs[rows].T).T for rows in self.chunks(0, len(inputs))])

    def forward(self, inputs: Floats) -> Floats:
        """[inputs, rows] to a new array [outputs, rows]."""
        if inputs.shape[1] != self._rows:
            self._resize(inputs.shape[1])
        below = self._stages[0]
        below.values[...] = inputs
        for weights, stage in zip(self._weights, self._stages[1:], strict=False):
            np.matmul(weights.matrix, below.padded, stage.values)
            if weights.norm is not None:
                _normalize(stage, weights.norm)
            stage.activate()
            below = stage
        return self._weights[-1].matrix @ below.padded

    def backward(self, delta: Floats, *, add: bool = False) -> None:
        """Sets the weights' gradients, or adds to them, given the last outputs' gradient [outputs, rows]."""
        self._descend(delta, learn=True, add=add)

    def input_gradient(self, delta: Floats, *, learn: bool = False, add: bool = False) -> Floats:
        """The inputs' gradient, [inputs, rows]. Only with `learn` does it also do what `backward` does."""
        return self._weights[0].backward @ self._descend(delta, learn=learn, add=add)

    def keep(self, rows: Array) -> None:
        """Narrows the last forward pass to the rows with these indices, of which there is at least one."""
        names = ("values", "normed", "inverse_std") if self._mlp.config.layer_norm else ("values",)
        kept = [
            [getattr(stage, name).take(rows, -1, mode="clip") for name in names] for stage in self._stages
        ]
        self._resize(len(rows))
        for stage, arrays in zip(self._stages, kept, strict=True):
            for name, array in zip(names, arrays, strict=True):
                getattr(stage, name)[...] = array

    def _descend(self, delta: Floats, *, learn: bool, add: bool) -> Floats:
        """Returns the gradient of the first layer's product."""
        for index in reversed(range(len(self._weights))):
            weights, stage = self._weights[index], self._stages[index]
            backward = weights.backward
            if (live := self._live_units(index)) is not None:
                delta, backward = delta[live], weights.matrix[live][:, :-1].T
                if learn and not add:
                    weights.gradient[...] = 0
                if learn:
                    weights.gradient[live] += delta @ stage.padded.T
            elif learn and add:
                np.add(weights.gradient, delta @ stage.padded.T, weights.gradient)
            elif learn:
                np.matmul(delta, stage.padded.T, weights.gradient)
            if index == 0:
                break
            # For a single output, matmul leaves BLAS for a slow loop of its own, and dot does not.
            product = np.dot if len(delta) == 1 else np.matmul
            product(backward, delta, stage.delta)
            delta, slope = stage.delta, stage.scratch
            if self._tanh:
                np.subtract(1, np.square(stage.values, slope), slope)
            else:
                np.greater(stage.values, 0, slope)
            delta *= slope
            below = self._weights[index - 1]
            if below.norm is not None:
                _unnormalize(stage, below.norm, below.norm_gradient if learn else None, add)
        return delta

    def _live_units(self, index: int) -> Array | None:
        """The ReLU units of a layer that some row switched on, if it pays to leave out the others.

        They have no gradient, and in a trained wide layer they are often a third.
        """
        weights = self._weights[index]
        if self._tanh or weights.norm is not None or not 0 < index < len(self._weights) - 1:
            return None
        if weights.matrix.size * self._rows < _LARGE_PRODUCT:
            return None
        live = np.flatnonzero(self._stages[index + 1].values.max(axis=1))
        return live if 0 < len(live) <= _LIVE_SHARE * len(weights.matrix) else None

    def _resize(self, rows: int) -> None:
        """Every size uses the same memory, so ragged batches leave it level."""
        if rows > self._capacity:
            self._capacity = rows + rows // 8
            self._buffers = [
                [aligned_zeros((width + 1) * self._capacity) for _ in range(3)] for width in self._widths
            ]
            self._scratch, self._zeros = (aligned_zeros(max(self._widths) * self._capacity) for _ in range(2))
            self._by_rows.clear()
        if rows not in self._by_rows:
            if len(self._by_rows) >= _KEPT_SIZES:
                del self._by_rows[next(iter(self._by_rows))]
            self._by_rows[rows] = [self._view_stage(index, rows) for index in range(len(self._widths))]
        self._rows, self._stages = rows, self._by_rows[rows]
        for stage in self._stages:
            stage.padded[-1] = 1

    def _view_stage(self, index: int, rows: int) -> _Stage:
        width = self._widths[index]
        padded, delta, norm = (b[: (width + 1) * rows].reshape(width + 1, rows) for b in self._buffers[index])
        scratch, zeros = (b[: width * rows].reshape(width, rows) for b in (self._scratch, self._zeros))
        values = padded[:-1]
        # Against an array of zeros, maximum is three times as quick as against the scalar.
        relu = functools.partial(np.maximum, values, zeros, out=values)
        activate = bind_tanh(values) if self._tanh and index else relu
        return _Stage(padded, values, delta[:-1], scratch, norm[:-1], norm[-1], activate)


def _view_weights(layer: Layer, parameters: Parameters) -> _Weights:
    matrix = parameters[layer.weight]
    return _Weights(
        matrix,
        parameters.gradient(layer.weight),
        matrix[:, :-1].T,
        parameters[layer.norm][:, :, None] if layer.norm else None,
        parameters.gradient(layer.norm) if layer.norm else None,
    )


def _normalize(stage: _Stage, norm: Floats) -> None:
    """LayerNorm (Ba et al. 2016, arXiv:1607.06450) of `stage.values`, in place."""
    values, normed = stage.values, stage.normed
    np.subtract(values, values.mean(axis=0), normed)
    variance = np.einsum("fr,fr->r", normed, normed) / len(values)
    np.divide(1, np.sqrt(variance + NORM_EPSILON), stage.inverse_std)
    normed *= stage.inverse_std
    np.multiply(normed, norm[0], values)
    values += norm[1]


def _unnormalize(stage: _Stage, norm: Floats, gradient: Floats | None, add: bool) -> None:
    """Carries `stage.delta` back through LayerNorm, in place."""
    delta, normed = stage.delta, stage.normed
    if gradient is not None:
        if not add:
            gradient[...] = 0
        gradient[0] += np.einsum("fr,fr->f", delta, normed)
        gradient[1] += delta.sum(axis=1)
    delta *= norm[0]
    along = np.einsum("fr,fr->r", delta, normed) / len(delta)
    delta -= delta.mean(axis=0)
    delta -= np.multiply(normed, along, stage.scratch)
    delta *= stage.inverse_std
