"""Named weights that lie in one flat vector."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from relayrl_nets.arrays import Array
from relayrl_nets.saved import check_shapes
from relayrl_nets.weights.compute import Compute


def polyak(targets: Any, source: Any, tau: Any) -> None:
    """Moves `targets` the share `tau` of the way to `source`, in place."""
    targets -= source
    targets *= 1 - tau
    targets += source


class Parameters:
    """Named views of the vector `values`, which an optimiser moves as a whole."""

    def __init__(self, initial: Mapping[str, Array], compute: Compute) -> None:
        self.compute = compute
        self.values = compute.zeros(sum(array.size for array in initial.values()))
        self.spans: dict[str, slice] = {}
        self._shapes = {name: array.shape for name, array in initial.items()}
        stop = 0
        for name, array in initial.items():
            self.spans[name] = slice(stop, stop := stop + array.size)
        self.load(initial)

    def __getitem__(self, name: str) -> Any:
        return self.values[self.spans[name]].reshape(self._shapes[name])

    def arrays(self) -> dict[str, Array]:
        """The weights in NumPy. On the CPU they are views, which change with the next step."""
        return self.named(self.compute.to_numpy(self.values))

    def named(self, vector: Any) -> dict[str, Any]:
        """Views, by name and in the weights' shapes, of a vector that is laid out like `values`."""
        return {name: vector[span].reshape(self._shapes[name]) for name, span in self.spans.items()}

    def load(self, arrays: Mapping[str, Array], prefix: str = "") -> None:
        """Sets each weight whose name starts with `prefix`. Other entries of `arrays` are ignored."""
        chosen = {name: self[name] for name in self.spans if name.startswith(prefix)}
        check_shapes(arrays, chosen)
        for name in chosen:
            self.values[self.spans[name]] = self.compute.to_device(np.array(arrays[name], np.float32).ravel())
