"""Fits recorded continuous actions to a policy: clips those that have bounds, and finds units for the others."""

from collections.abc import Mapping

import attrs
import numpy as np

from relayrl_core import Columns, Head, InputError
from relayrl_nets.arrays import Array, Flags, Floats

# Sizes of an action, in units where its bounds are ±1. A Gaussian policy's unclipped draws are at times _FAR, but
# never _TOO_FAR.
_FAR, _TOO_FAR = 2.0, 10.0
_CENTRE, _SCALE = "action_units.centre", "action_units.scale"


def _has_bounds(head: Head) -> Flags:
    """For each continuous parameter. As in `Head`, a bound of 1e30 or more stands for none."""
    return np.maximum(np.abs(head.low), np.abs(head.high)) < 1e30


class ActionClipper:
    """Clips actions to their bounds, since many recorders store an action before the environment clips it.

    It refuses actions that lie so far outside that they must be in other units.
    """

    def __init__(self, head: Head) -> None:
        self._head, self._rows = head, 0
        self._bounded = _has_bounds(head)
        self._far = np.zeros(head.parameters, np.int64)
        """For each parameter, how many actions had it far outside."""

    def __call__(self, actions: Columns) -> Columns:
        head = self._head
        sizes = np.abs(head.encode(actions)[:, len(head.choices) :]) * self._bounded
        if (sizes > _TOO_FAR).any():
            raise self._refusal("An action is")
        self._rows += len(sizes)
        self._far += (sizes > _FAR).sum(axis=0)
        clipped = dict(actions)
        for path, leaf in head.actions.leaves.items():
            if leaf.categories() is None:
                low, high = (bound[head.spans[path]].reshape(leaf.shape) for bound in (head.low, head.high))
                clipped[path] = actions[path].clip(low, high).astype(leaf.dtype)
        return clipped

    def check_all(self) -> None:
        """Refuses the data if most actions were far outside. Call it after the last trajectory."""
        if (2 * self._far > self._rows).any():
            raise self._refusal("More than every other action is")

    def _refusal(self, subject: str) -> InputError:
        return InputError(
            f"{subject} far outside its space, {self._head.actions.space}. "
            "Record actions in the environment's units, or clip them first."
        )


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
        # A parameter that never varies has no spread, so its own size is its scale.
        spread = np.where(spread > 1e-6 * np.abs(mean), spread, np.where(mean, np.abs(mean), 1))
        free = ~_has_bounds(head)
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
