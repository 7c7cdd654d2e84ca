"""A tree of sums, for prioritised replay (Schaul et al. 2016, arXiv:1511.05952)."""

import itertools

import numpy as np

from relayrl_nets.arrays import Array, Integers

# Each level costs a few NumPy calls, so a wide tree is quicker than a binary one.
_FAN = 16


class SumTree:
    """Setting or drawing a slot costs the logarithm of `size`. Every slot starts at 0."""

    def __init__(self, size: int) -> None:
        self._levels: list[Array] = []
        """From the slots up. A row holds the children of one node."""
        while not self._levels or size > 1:
            size = -(-size // _FAN)
            self._levels.append(np.zeros((size, _FAN)))
        self.values: Array = self._levels[0].reshape(-1)

    def set(self, slots: Integers, values: Array | float) -> None:
        self.values[slots] = values
        # Each sum is made afresh from its children. Adding differences would let rounding errors pile up.
        for below, above in itertools.pairwise(self._levels):
            slots = slots // _FAN
            if len(slots) > len(below):
                slots = np.unique(slots)
            above.reshape(-1)[slots] = below[slots].sum(axis=1)

    def draw(self, count: int, rng: np.random.Generator) -> Integers:
        """Slots in proportion to their values, of which one must be above 0."""
        nodes = np.zeros(count, np.int64)
        for level in reversed(self._levels):
            sums = level[nodes].cumsum(axis=1)
            # A new point in (0, total] at each level: the first sum to reach it is never an empty child's.
            points = (1 - rng.random((count, 1))) * sums[:, -1:]
            nodes = nodes * _FAN + (sums >= points).argmax(axis=1)
        return nodes
