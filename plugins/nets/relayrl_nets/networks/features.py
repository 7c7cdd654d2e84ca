"""Turns observations of any space into a network's input: in NumPy, and the same as ONNX nodes."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import attrs
import numpy as np
from gymnasium import spaces as gym

from relayrl_core import Columns, Layout
from relayrl_nets.arrays import Array, Floats
from relayrl_nets.graph import Graph
from relayrl_nets.networks.moments import RunningMoments
from relayrl_nets.saved import check_setting
from relayrl_nets.tensors.functions import Tensor

_CLIP = 10.0
_NORMALIZE = "algorithm.normalize_observations"
# A bundle does not say how many rows its normaliser saw, so it is given the weight of this many.
_ADOPTED_COUNT = 10_000.0
_PORT_DTYPES = ("bool", "int8", "int16", "int32", "int64", "uint8")


def port_name(path: str) -> str:
    return f"input.{path}" if path else "input"


def port_dtype(leaf: Any) -> np.dtype[Any]:
    """The dtype in which a graph takes a `Layout`'s leaf."""
    if isinstance(leaf.space, gym.Discrete | gym.MultiDiscrete):
        return np.dtype(np.int64)
    return np.dtype(leaf.dtype if leaf.dtype.name in _PORT_DTYPES else np.float32)


@attrs.frozen(eq=False)
class _Part:
    """One leaf. With `one_hot`, feature i is whether element `one_hot[0][i]` equals `one_hot[1][i]`."""

    path: str
    shape: tuple[int, ...]
    size: int
    dtype: np.dtype[Any]
    """The dtype of the graph's input for this leaf."""
    span: slice
    one_hot: tuple[Array, Array] | None


class Features:
    """Boxes and MultiBinary are flattened; Discrete and MultiDiscrete become one-hot.

    With `normalize`, Box elements are standardised by running moments and clipped to ±10. An element that has
    never varied becomes 0, since the network has learned nothing about it.
    Without `normalize`, only bytes are scaled, from their bounds to ±1.
    `name` prefixes its entries in a checkpoint. With `paths`, only those leaves are used.
    """

    def __init__(
        self,
        layout: Layout,
        *,
        normalize: bool = False,
        name: str = "features",
        paths: Collection[str] | None = None,
    ) -> None:
        self._name = name
        self._parts: list[_Part] = []
        self.size = 0
        for path, leaf in layout.leaves.items():
            if paths is not None and path not in paths:
                continue
            dtype, one_hot, categories = port_dtype(leaf), None, leaf.categories()
            if categories is not None and not isinstance(leaf.space, gym.MultiBinary):
                values = [np.arange(start, start + n) for start, n in zip(*categories, strict=True)]
                one_hot = np.repeat(np.arange(leaf.size), categories[1]), np.concatenate(values)
            span = slice(self.size, self.size + (leaf.size if one_hot is None else len(one_hot[0])))
            self._parts.append(_Part(path, leaf.shape, leaf.size, dtype, span, one_hot))
            self.size = span.stop

        self._boxed = np.zeros(self.size, bool)
        self._offset, self._scale = np.zeros(self.size, np.float32), np.ones(self.size, np.float32)
        for part in self._parts:
            if isinstance(space := layout.leaves[part.path].space, gym.Box):
                self._boxed[part.span] = True
                # Other Boxes' bounds are often far wider than their values, which scaling would flatten.
                if space.dtype == np.uint8:
                    low, high = (bound.ravel().astype(np.float32) for bound in (space.low, space.high))
                    self._offset[part.span] = (high + low) / 2
                    self._scale[part.span] = 2 / np.maximum(high - low, 1)
        self.moments = RunningMoments(self.size, name) if normalize and self.size else None
        self.held = False
        """While it is set, `update` moves the moments, but observations are still scaled as before."""
        self._follow_moments()
        self._is_one_box = len(self._parts) == 1 and bool(self.size and self._boxed.all())
        self._untouched = not self.scales

    def __call__(self, observations: Columns) -> Floats:
        """[rows, size]."""
        return self.scale(self.flatten(observations))

    def scale(self, flat: Floats, span: slice = slice(None)) -> Floats:
        """A scaled copy of flattened observations, or of a `span` of their features, along the last axis."""
        if self._untouched:
            return flat.copy()
        scaled: Floats = flat - self._offset[span]
        scaled *= self._scale[span]
        return scaled if self.moments is None else scaled.clip(-_CLIP, _CLIP, out=scaled)

    def rescale(self, weights: Mapping[str, Tensor], flat: Tensor) -> Tensor:
        """Scales flattened observations as `scale` does, on tensors. `weights` include `self.weights()`."""
        if self.moments is not None:
            return ((flat - weights["input_offset"]) * weights["input_scale"]).clamp(-_CLIP, _CLIP)
        return (
            flat if self._untouched else (flat - flat.new_tensor(self._offset)) * flat.new_tensor(self._scale)
        )

    @property
    def affine(self) -> tuple[Floats, Floats]:
        """What is taken from each element, and what it is then multiplied by."""
        return self._offset, self._scale

    @property
    def scales(self) -> bool:
        """Whether any element is changed on the way."""
        return self.moments is not None or bool(self._offset.any() or (self._scale != 1).any())

    def flatten(self, observations: Columns) -> Floats:
        """[rows, size], before any scaling. It may be the observations' own array."""
        if self._is_one_box and (given := observations[self._parts[0].path]).ndim == 2:
            return given.astype(np.float32, copy=False)
        rows = len(next(iter(observations.values())))
        matrix = np.empty((rows, self.size), np.float32)
        for part in self._parts:
            values = observations[part.path].reshape(rows, part.size)
            matrix[:, part.span] = values[:, part.one_hot[0]] == part.one_hot[1] if part.one_hot else values
        return matrix

    def update(self, observations: Columns) -> None:
        """Moves the running moments, if there are any."""
        if self.moments is not None:
            self.update_flat(self.flatten(observations))

    def update_flat(self, flat: Floats) -> None:
        if self.moments is not None:
            self.moments.update(flat)
            if not self.held:
                self._follow_moments()

    def release(self) -> None:
        """Ends `held`, and scales by the moments as they are by now."""
        self.held = False
        self._follow_moments()

    def refit(self, parts: Iterable[Columns]) -> None:
        """Makes the running moments those of these observations alone."""
        if self.moments is not None:
            self.moments = RunningMoments(self.size, self._name)
            for observations in parts:
                self.update(observations)

    def _follow_moments(self) -> None:
        if self.moments is not None:
            self._offset = np.where(self._boxed, self.moments.mean, 0).astype(np.float32)
            self._scale = np.where(self._boxed, self.moments.varies / self.moments.std, 1).astype(np.float32)

    def state(self) -> dict[str, Array]:
        return {} if self.moments is None else self.moments.state()

    def restore(self, arrays: Mapping[str, Array]) -> None:
        check_setting(_NORMALIZE, self.moments is not None, f"{self._name}.mean" in arrays)
        if self.moments is not None:
            self.moments.restore(arrays)
            self._follow_moments()

    def weights(self) -> dict[str, Array]:
        """The graph's initializers that change."""
        return {} if self.moments is None else {"input_offset": self._offset, "input_scale": self._scale}

    def adopt(self, weights: Mapping[str, Array]) -> None:
        """The reverse of `weights`, from a bundle's initializers."""
        check_setting(_NORMALIZE, self.moments is not None, "input_offset" in weights)
        if self.moments is not None:
            self.moments.count = _ADOPTED_COUNT
            self.moments.mean = weights["input_offset"].astype(np.float64)
            scale = weights["input_scale"].astype(np.float64)
            self.moments.variance = np.divide(1, scale**2, out=np.zeros(len(scale)), where=scale > 0)
            self._follow_moments()

    def spans(self) -> dict[str, slice]:
        """Each leaf's columns."""
        return {part.path: part.span for part in self._parts}

    def add_nodes(self, graph: Graph) -> str:
        """Adds the inputs and what `__call__` does to them, and returns the result's name."""
        return self.add_scaling(graph, self.add_flattening(graph))

    def add_flattening(self, graph: Graph) -> str:
        pieces = []
        for part in self._parts:
            value = graph.input(port_name(part.path), part.dtype, part.shape)
            if len(part.shape) != 1:
                value = graph.reshape(value, [part.size])
            if part.one_hot:
                if part.size > 1:
                    value = graph.node("Gather", value, graph.constant(part.one_hot[0], np.int64), axis=1)
                value = graph.node("Equal", value, graph.constant(part.one_hot[1], np.int64))
            pieces.append(value if part.dtype == np.float32 else graph.cast(value, np.float32))
        return graph.join(pieces)

    def add_scaling(self, graph: Graph, value: str) -> str:
        if self.moments is not None:
            offset, scale = (graph.weight(name, array) for name, array in self.weights().items())
            return graph.clip(graph.node("Mul", graph.node("Sub", value, offset), scale), -_CLIP, _CLIP)
        if self._offset.any():
            value = graph.node("Sub", value, graph.constant(self._offset, np.float32))
        if (self._scale != 1).any():
            value = graph.node("Mul", value, graph.constant(self._scale, np.float32))
        return value
