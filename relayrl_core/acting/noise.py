"""A collector's random numbers."""

import math
from collections.abc import Iterator

import numpy as np

from relayrl_core.data.arrays import Floats

_BLOCK = 8192


class BlockNoise(np.random.Generator):
    """Draws Gumbel noise ahead, in blocks: a call for a few numbers costs far more than the numbers."""

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__(rng.bit_generator)
        self._rng = rng
        self._ahead: dict[tuple[int, ...], Iterator[Floats]] = {}

    def gumbel(self, *, size: tuple[int, ...]) -> Floats:  # type: ignore[override]
        try:
            return next(self._ahead[size])
        except (KeyError, StopIteration):
            block = self._rng.gumbel(size=(_BLOCK // math.prod(size) + 1, *size))
            self._ahead[size] = iter(block.astype(np.float32))
            return next(self._ahead[size])
