"""A running mean and variance, in any units, that no single value can ruin."""

from collections.abc import Mapping

import numpy as np

from relayrl_nets.arrays import Array
from relayrl_nets.saved import check_shapes

_FEWEST_TO_TRUST = 100
_ROUNDING = 1e-7  # A spread below this share of the mean is only float32's rounding.
_SMALLEST = 1e-30  # Dividing by a smaller spread could overflow.
_STORED_FLOOR = 1e-8
"""What a checkpoint without a `floor` added to the variance. Its weights were learned with that."""


class RunningMoments:
    """Of each of `size` columns. `name` prefixes its entries in a checkpoint."""

    def __init__(self, size: int, name: str) -> None:
        self._name = name
        self.count = self.floor = 0.0
        self.mean: Array = np.zeros(size)
        self.variance: Array = np.ones(size)

    @property
    def varies(self) -> Array:
        return np.sqrt(self.variance + self.floor) > (
            0 if self.floor else np.maximum(_ROUNDING * np.abs(self.mean), _SMALLEST)
        )

    @property
    def std(self) -> Array:
        """For a column that has been constant, the size of that constant, or else 1."""
        return np.where(
            self.varies,
            np.sqrt(self.variance + self.floor),
            np.where(np.abs(self.mean) > _SMALLEST, np.abs(self.mean), 1),
        )

    def update(self, values: Array) -> None:
        """Takes [rows, size], by the pairwise formula of Chan, Golub and LeVeque."""
        if not len(values):
            return
        columns = np.ascontiguousarray(values.T, np.float64)
        if self.count >= _FEWEST_TO_TRUST:
            # Clip, so that one outlier can at most double the variance. A lasting change still gets through soon.
            reach = np.where(
                self.varies, np.sqrt((self.variance + self.floor) * (self.count + len(values))), np.inf
            )
            columns = columns.clip((self.mean - reach)[:, None], (self.mean + reach)[:, None])
        self.count += len(values)
        share, shift = len(values) / self.count, columns.mean(axis=1) - self.mean
        self.mean = self.mean + share * shift
        self.variance = (1 - share) * (self.variance + share * shift**2) + share * columns.var(axis=1)

    def state(self) -> dict[str, Array]:
        arrays = {
            "count": np.array([self.count]),
            "mean": self.mean,
            "variance": self.variance,
            "floor": np.array([self.floor]),
        }
        return {f"{self._name}.{key}": array for key, array in arrays.items()}

    def restore(self, arrays: Mapping[str, Array]) -> None:
        arrays = {f"{self._name}.floor": np.array([_STORED_FLOOR]), **arrays}
        check_shapes(arrays, self.state())
        count, self.mean, self.variance, floor = (np.array(arrays[key], np.float64) for key in self.state())
        self.count, self.floor = float(count[0]), float(floor[0])
