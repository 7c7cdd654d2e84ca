"""Random numbers for actors, drawn ahead in blocks: a call for a few numbers costs far more than the numbers."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from relayrl_core.data.arrays import Floats

_BLOCK = 8192


class BlockNoise(np.random.Generator):
    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__(rng.bit_generator)
        self.source = rng
        self._ahead: dict[tuple[object, ...], Iterator[Floats]] = {}

    def gumbel(self, *, size: tuple[int, ...]) -> Floats:  # type: ignore[override]
        try:
            return next(self._ahead["gumbel", size])
        except (KeyError, StopIteration):
            return self._draw("gumbel", size, lambda shape: self.source.gumbel(size=shape))

    def standard_normal(self, size: tuple[int, ...], dtype: Any) -> Floats:  # type: ignore[override]
        try:
            return next(self._ahead["normal", size])
        except (KeyError, StopIteration):
            return self._draw("normal", size, lambda shape: self.source.standard_normal(shape, np.float32))

    def _draw(self, kind: str, size: tuple[int, ...], draw: Callable[[tuple[int, ...]], Any]) -> Floats:
        self._ahead[kind, size] = block = iter(
            draw((_BLOCK // math.prod(size) + 1, *size)).astype(np.float32)
        )
        first: Floats = next(block)
        return first
