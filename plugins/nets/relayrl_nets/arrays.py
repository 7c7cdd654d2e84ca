"""Names for kinds of array, and buffers that suit vector instructions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]

_CACHE_LINE = 64


def aligned_zeros(size: int) -> Floats:
    """Starts on a cache line, so that no wide load or store straddles two."""
    spare = np.zeros(size + _CACHE_LINE // 4, np.float32)
    start = -spare.ctypes.data % _CACHE_LINE // 4
    return spare[start : start + size]
