"""Clips recorded actions to their bounds, since many recorders store an action before the environment clips it."""

import numpy as np

from relayrl_core import Columns, Head, InputError

# In units where the bounds are ±1. A Gaussian policy's unclipped draws pass the first at times, but not the second.
_FAR, _TOO_FAR = 2.0, 10.0


class ActionClipper:
    """Refuses actions that lie so far outside their bounds that they must be in other units."""

    def __init__(self, head: Head) -> None:
        self._head, self._rows = head, 0
        self._bounded = np.maximum(np.abs(head.low), np.abs(head.high)) < 1e30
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
        """Call it after the last trajectory: a short one alone says little."""
        if (2 * self._far > self._rows).any():
            raise self._refusal("More than every other action is")

    def _refusal(self, subject: str) -> InputError:
        return InputError(
            f"{subject} far outside its space, {self._head.actions.space}. "
            "Record actions in the environment's units, or clip them first."
        )
