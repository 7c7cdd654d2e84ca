"""Weights and their gradients, each as one flat vector."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from relayrl_core import ConfigError
from relayrl_nets.arrays import Array
from relayrl_nets.weights.compute import Compute


def polyak(targets: Any, source: Any, tau: Any) -> None:
    """Moves `targets` the share `tau` of the way to `source`, in place."""
    targets -= source
    targets *= 1 - tau
    targets += source


class Parameters:
    """Named views of the vectors `values` and `gradients`, which an optimiser treats whole.

    Where the vectors are torch's, each view is a leaf tensor, and `backward()` adds to `gradients`.
    """

    def __init__(self, initial: Mapping[str, Array], compute: Compute) -> None:
        self.compute = compute
        size = sum(array.size for array in initial.values())
        self.values, self.gradients = compute.zeros(size), compute.zeros(size)
        self.spans: dict[str, slice] = {}
        self._shapes = {name: array.shape for name, array in initial.items()}
        self._views: dict[str, Any] = {}
        stop = 0
        for name, array in initial.items():
            self.spans[name] = span = slice(stop, stop := stop + array.size)
            self._views[name] = view = self.values[span].reshape(array.shape)
            if not compute.tuned:
                view.requires_grad_().grad = self.gradient(name)
        self.load(initial)

    def __getitem__(self, name: str) -> Any:
        return self._views[name]

    def gradient(self, name: str) -> Any:
        return self.gradients[self.spans[name]].reshape(self._shapes[name])

    def backward(self, loss: Any) -> None:
        """Where the weights are torch's, sets `gradients` to those of the tensor `loss`, and touches no others."""
        self.gradients.zero_()
        loss.backward(inputs=list(self._views.values()))

    def arrays(self) -> dict[str, Array]:
        """The weights in NumPy. On the CPU they are views, which change with the next step."""
        return self.named(self.compute.to_numpy(self.values))

    def named(self, vector: Any) -> dict[str, Any]:
        """Views, by name and in the weights' shapes, of a vector that is laid out like `values`."""
        return {name: vector[span].reshape(self._shapes[name]) for name, span in self.spans.items()}

    def follow(self, source: "Parameters", tau: float) -> None:
        polyak(self.values, source.values, tau)

    def load(self, arrays: Mapping[str, Array], prefix: str = "") -> None:
        """Sets each weight whose name starts with `prefix`. Other entries of `arrays` are passed over."""
        names = [name for name in self.spans if name.startswith(prefix)]
        for name in names:
            if name not in arrays or arrays[name].shape != self._shapes[name]:
                found = f"has shape {arrays[name].shape}" if name in arrays else "is missing"
                raise ConfigError(
                    f'The saved weight "{name}" {found}, but must have shape {self._shapes[name]}. Use the '
                    "algorithm.network and the environment that it was trained with, or start afresh."
                )
        for name in names:
            self.values[self.spans[name]] = self.compute.to_device(np.array(arrays[name], np.float32).ravel())
