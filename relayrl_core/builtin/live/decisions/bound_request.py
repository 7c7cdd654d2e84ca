"""A session bound to one block of memory, which holds a request with candidates and the model's answer.

Running the model evicts NumPy's code from the processor's caches, so each kind of NumPy call costs several
microseconds here, however small its arrays are. This makes as few kinds as it can.
"""

import itertools
import struct
import sys
from typing import Any

import numpy as np

from relayrl_core import Columns, Floats, Policy

_FLOAT32, _LISTS = np.dtype(np.float32), {list}


def _ordinary(dtype: type, limit: int) -> tuple[slice, bytes]:
    """Where each number has its sign and the top of its exponent, and that byte's values for ordinary numbers."""
    size = np.dtype(dtype).itemsize
    first = size - 1 if sys.byteorder == "little" else 0
    return slice(first, None, size), bytes(byte for byte in range(256) if byte & 0x7F < limit)


# These limits are 2 ** 113. A NaN, an infinity and a number that overflows a float32 all lie beyond them.
_ORDINARY = {_FLOAT32: _ordinary(np.float32, 0x78), np.dtype(np.float64): _ordinary(np.float64, 0x47)}


def can_bind(policy: Policy) -> bool:
    """Whether the observation and a candidate are float32 vectors, and the model takes nothing else."""
    runner, layout = policy.runner, policy.spaces.observations
    ranks = {path: len(leaf.shape) for path, leaf in layout.leaves.items() if leaf.dtype == _FLOAT32}
    return (
        layout.candidates == "candidates"
        and ranks == {"observation": 1, "candidates": 2}
        and not (policy.remote or runner.mask_port or runner.carry_size)
        and runner.can_bind(1)
        and all(dtype == _FLOAT32 for _, _, dtype in runner.feeds)
    )


def _fill(target: Floats, value: Any) -> bool:
    """Copies an array or plain lists. False unless they have the target's shape, and only ordinary numbers."""
    if type(value) is np.ndarray:
        if value.shape != target.shape or (ordinary := _ORDINARY.get(value.dtype)) is None:
            return False
        if value.tobytes()[ordinary[0]].translate(None, ordinary[1]):
            return False
        target[...] = value
        return True
    if type(value) is not list:
        return False
    if target.ndim == 2:
        if set(map(type, value)) != _LISTS or set(map(len, value)) != {target.shape[1]}:
            return False
        value = itertools.chain.from_iterable(value)
    try:
        struct.pack_into(f"={target.size}f", target.data, 0, *value)
    except (struct.error, OverflowError):
        return False
    places, allowed = _ORDINARY[_FLOAT32]
    return not target.tobytes()[places].translate(None, allowed)


class BoundRequest:
    """For requests with `count` candidates, and for one thread at a time. The policy must pass `can_bind`."""

    def __init__(self, policy: Policy, count: int) -> None:
        leaves, names, session = (
            policy.spaces.observations.leaves,
            policy.drawing_outputs,
            policy.runner.session,
        )
        shapes = [(1, count, leaves["candidates"].shape[1]), (1, leaves["observation"].size)]
        shapes += [(1, count)] * len(names)
        starts = [0, *itertools.accumulate(4 * int(np.prod(shape)) for shape in shapes)]
        self.memory, self._parts = bytearray(starts[-1]), list(zip(shapes, starts, strict=False))
        inputs, outputs = self._arrays(self.memory)
        self._rows, self._seen = inputs["candidates"][0], inputs["observation"][0]
        self._output = slice(starts[2], starts[3])
        self.best, self.drawn = outputs[0][0].data, outputs[-1][0].data
        """The last run's first output, and the logits to draw from."""
        feeds = {name: inputs[path] for path, name, _ in policy.runner.feeds}
        self._run = session.bind(feeds, dict(zip(names, outputs, strict=True)))  # type: ignore[attr-defined]

    def _arrays(self, memory: bytearray) -> tuple[Columns, list[Floats]]:
        rows, seen, *outputs = [np.ndarray(shape, _FLOAT32, memory, start) for shape, start in self._parts]
        return {"candidates": rows, "observation": seen}, outputs

    def run(self, observation: Any, candidates: Any) -> bool:
        """False if anything is unusual."""
        if not (_fill(self._seen, observation) and _fill(self._rows, candidates)):
            return False
        try:
            self._run()
        except Exception:  # A backend's errors share no base class.
            return False
        return True

    def copy(self) -> tuple[Columns, list[Floats], Floats]:
        """The last run's inputs and outputs, with a batch axis, and its first output once more for the caller."""
        first: Floats = np.ndarray(len(self.best), _FLOAT32, self.memory[self._output])
        return *self._arrays(self.memory[:]), first
