"""A running mean and variance, in any units, that no single value can ruin."""

from collections.abc import Mapping

import numpy as np

from relayrl_nets.arrays import Array
from relayrl_nets.saved import check_shapes

_FEWEST_TO_TRUST = 100
_ROUNDING = 1e-7  # A spread below this share of the mean is only float32's rounding.
_SMALLEST = 1e-30  # Dividing by a smaller spread could overflow.
_VALUES_IN_A_PART, _MOST_PARTS = 1 << 16, 64
_MANY_COLUMNS = 32
_STORED_FLOOR = 1e-8
"""What a checkpoint without a `floor` added to the variance. Its weights were learned with that."""


def _measure(values: Array) -> tuple[Array, Array]:
    """Each column's mean and variance, in float64. Many rows are taken in parts that stay in the cache."""
    count = min(values.size // _VALUES_IN_A_PART + 1, _MOST_PARTS, len(values))
    sizes, means, squares = np.empty(count), *np.empty((2, count, values.shape[1]))
    with np.errstate(invalid="ignore", over="ignore"):  # An infinity gives a NaN, and is then clipped.
        for number in range(count):
            part = values[len(values) * number // count : len(values) * (number + 1) // count]
            # NumPy is slow along a short last axis, so a few columns are laid out one after another.
            copy = part.astype(np.float64, order="C" if values.shape[1] >= _MANY_COLUMNS else "F")
            sizes[number], means[number] = len(part), np.einsum("ij->j", copy) / len(part)
            copy -= means[number]
            squares[number] = np.einsum("ij,ij->j", copy, copy)
        mean = means[0] + sizes @ (means - means[0]) / len(values)
        return mean, (squares.sum(0) + sizes @ (means - mean) ** 2) / len(values)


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
        mean, variance = _measure(values)
        if self.count >= _FEWEST_TO_TRUST:
            # Clip, so that one outlier can at most double the variance. A lasting change still gets through soon.
            reach = np.where(
                self.varies, np.sqrt((self.variance + self.floor) * (self.count + len(values))), np.inf
            )
            # No value lies further out than the root of all their squares, so mostly there is nothing to clip.
            far = ~(np.sqrt(len(values) * (variance + (mean - self.mean) ** 2)) <= reach)
            if far.any():
                clipped = values[:, far].clip((self.mean - reach)[far], (self.mean + reach)[far])
                mean[far], variance[far] = _measure(clipped)
        self.count += len(values)
        share, shift = len(values) / self.count, mean - self.mean
        self.mean = self.mean + share * shift
        self.variance = (1 - share) * (self.variance + share * shift**2) + share * variance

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
