"""Units for actions that have no bounds to take a scale from."""

from collections.abc import Mapping

import attrs
import numpy as np

from relayrl_core import Head
from relayrl_nets.arrays import Array, Floats

_CENTRE, _SCALE = "action_units.centre", "action_units.scale"


@attrs.frozen(eq=False)
class ActionUnits:
    """A network's output x stands for the continuous parameter `centre + scale * x`. Both are [parameters]."""

    centre: Array
    scale: Array

    @classmethod
    def of(cls, head: Head, actions: Floats) -> "ActionUnits":
        """The mean and the spread of `actions`, for each parameter that lacks a bound."""
        values = actions[:, len(head.choices) :]
        mean, spread = values.mean(0, np.float64), values.std(0, np.float64)
        # An action that never varies has only its size to go by.
        spread = np.where(spread > 1e-6 * np.abs(mean), spread, np.where(mean, np.abs(mean), 1))
        free = np.maximum(np.abs(head.low), np.abs(head.high)) >= 1e30
        return cls(np.where(free, mean, 0).astype(np.float32), np.where(free, spread, 1).astype(np.float32))

    def inverse(self) -> "ActionUnits":
        return ActionUnits(-self.centre / self.scale, 1 / self.scale)

    def standardize(self, actions: Floats) -> Floats:
        """From rows as `Head.encode` gives them to the network's units."""
        result, count = actions.copy(), len(self.scale)
        result[:, -count:] = (actions[:, -count:] - self.centre) / self.scale
        return result

    def fold(self, weights: Mapping[str, Array], last: str) -> None:
        """Changes a `gaussian` policy's `last` layer and its spread in place, so that it gives the head's units."""
        means = slice(-len(self.scale), None)
        weight, bias = weights[f"{last}.weight"], weights[f"{last}.bias"]
        weight[means] *= self.scale[:, None]
        bias[means] = bias[means] * self.scale + self.centre
        weights["log_std"][...] += np.log(self.scale)

    def state(self) -> dict[str, Array]:
        return {_CENTRE: self.centre, _SCALE: self.scale}

    @classmethod
    def restore(cls, arrays: Mapping[str, Array]) -> "ActionUnits | None":
        return cls(arrays[_CENTRE], arrays[_SCALE]) if _SCALE in arrays else None
