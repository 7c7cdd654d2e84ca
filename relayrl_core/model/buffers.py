"""Arrays that a session reads and writes in place, which saves it most of the cost of a small call."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from relayrl_core.data.arrays import Array, all_finite


def _finite_check(buffer: Array) -> Callable[[], bool]:
    """`all_finite` of what the contiguous `buffer` then holds, but false too if its sum overflows."""
    if buffer.size > 32:
        return functools.partial(all_finite, buffer)
    values = buffer.ravel().tolist
    return lambda: math.isfinite(sum(values()))


class Buffers:
    """For one thread at a time. They are shaped like the `inputs` and `outputs` of an earlier call."""

    def __init__(self, session: Any, inputs: dict[str, Array], outputs: dict[str, Array]) -> None:
        inputs, outputs = ({n: np.array(a, order="C") for n, a in part.items()} for part in (inputs, outputs))
        self.run: Callable[[], object] = session.bind(inputs, outputs)
        self.inputs, self.results = list(inputs.values()), list(outputs.values())
        self.input_is_finite, self.output_is_finite = map(_finite_check, (self.inputs[0], self.results[0]))
