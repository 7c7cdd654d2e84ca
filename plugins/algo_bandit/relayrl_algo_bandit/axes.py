"""The principal axes of one side's features: centred, and turned so that the features are uncorrelated."""

from collections.abc import Mapping

import attrs
import numpy as np

from relayrl_core import Array, Floats

_WIDEST_TO_TURN = (
    256  # Turning costs the square of the width for each row, so wider features are only centred.
)


@attrs.frozen(eq=False)
class Axes:
    """Features x lie on these axes as `(x - mean) @ rotation`."""

    mean: Array
    rotation: Array | None = None

    @classmethod
    def unturned(cls, size: int) -> "Axes":
        return cls(np.zeros(size), np.eye(size) if size <= _WIDEST_TO_TURN else None)

    @classmethod
    def of(cls, features: Floats, importance: Floats) -> "Axes":
        """`features` is [features, rows], and `importance` weights the rows."""
        weighted = features * (importance / importance.sum())
        mean = weighted.sum(1, np.float64)
        if len(mean) > _WIDEST_TO_TURN:
            return cls(mean)
        return cls(mean, np.linalg.eigh(weighted @ features.T - np.outer(mean, mean))[1])

    def place(self, features: Floats) -> Floats:
        """[features, rows], on these axes."""
        centred: Floats = features - self.mean.astype(np.float32)[:, None]
        return centred if self.rotation is None else self.rotation.T.astype(np.float32) @ centred

    def weights_onto(self, weights: Array) -> Array:
        """The weights that give the same scores from features on these axes. Row 0 is the constant feature's."""
        rest = weights[1:]
        return np.vstack(
            [weights[0] + self.mean @ rest, rest if self.rotation is None else self.rotation.T @ rest]
        )

    def weights_from(self, weights: Array) -> Array:
        """The reverse of `weights_onto`."""
        rest = weights[1:] if self.rotation is None else self.rotation @ weights[1:]
        return np.vstack([weights[0] - self.mean @ rest, rest])

    def state(self, name: str) -> dict[str, Array]:
        return {f"{name}.mean": self.mean} | (
            {} if self.rotation is None else {f"{name}.rotation": self.rotation}
        )

    @classmethod
    def restore(cls, arrays: Mapping[str, Array], name: str) -> "Axes":
        return cls(arrays[f"{name}.mean"], arrays.get(f"{name}.rotation"))
