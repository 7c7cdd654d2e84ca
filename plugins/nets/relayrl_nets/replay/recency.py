"""Draws a replay's newer steps more often than its older ones.

In a replay that grows, uniform draws use the first, random steps the most and the present policy's the least. A
small network then spends itself on states that the policy has left behind (Wang and Ross 2019, arXiv:1906.04009).
"""

import attrs
import numpy as np

from relayrl_nets.arrays import Integers

_EQUALLY_NEW = 0.01
"""At least this share of the replay counts as equally new."""


@attrs.frozen
class Recency:
    """A drawn step's age, as a share of the replay, is a uniform number to the power `1 + strength`.

    So the oldest step keeps `1 / (1 + strength)` of its uniform chance.
    """

    strength: float
    together: int = 1
    """How many of the newest steps came at once. Their order means nothing, so they share their chances."""

    def ages(self, count: int, stored: int, rng: np.random.Generator) -> Integers:
        """From 0, for the newest of the `stored`."""
        ages = (stored * rng.random(count) ** (1 + self.strength)).astype(np.int64)
        newest = min(max(self.together, int(_EQUALLY_NEW * stored)), stored)
        return np.where(ages < newest, rng.integers(newest, size=count), ages)
