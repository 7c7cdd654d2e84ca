"""A running mean and variance."""

from collections.abc import Mapping

import numpy as np

from relayrl_core import ConfigError
from relayrl_nets.arrays import Array


class RunningMoments:
    """Of each of `size` columns. `name` prefixes its entries in a checkpoint."""

    def __init__(self, size: int, name: str) -> None:
        self._name = name
        # A faint prior keeps the variance above zero while every value is the same.
        self.count = 1e-4
        self.mean: Array = np.zeros(size)
        self.variance: Array = np.ones(size)

    @property
    def std(self) -> Array:
        return np.sqrt(self.variance + 1e-8)

    def update(self, values: Array) -> None:
        """Takes [rows, size], by the pairwise formula of Chan, Golub and LeVeque."""
        if not len(values):
            return
        columns = np.ascontiguousarray(values.T, np.float64)
        self.count += len(values)
        share, shift = len(values) / self.count, columns.mean(axis=1) - self.mean
        self.mean = self.mean + share * shift
        self.variance = (1 - share) * (self.variance + share * shift**2) + share * columns.var(axis=1)

    def state(self) -> dict[str, Array]:
        arrays = {"count": np.array([self.count]), "mean": self.mean, "variance": self.variance}
        return {f"{self._name}.{key}": array for key, array in arrays.items()}

    def restore(self, arrays: Mapping[str, Array]) -> None:
        for key, own in self.state().items():
            if key not in arrays or arrays[key].shape != own.shape:
                raise ConfigError(
                    f'The checkpoint has no "{key}" of shape {own.shape}. Use the environment and the '
                    "normalisation settings that it was trained with, or start afresh."
                )
        count, self.mean, self.variance = (np.array(arrays[key], np.float64) for key in self.state())
        self.count = float(count[0])
