"""`Policy.act` for the usual decision among candidates, without the checks and branches that it does not need.

Anything unusual, and so anything wrong, is left to `Policy.act`, which has the errors.
"""

import array
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from relayrl_core import Action, Array, Columns, Floats, Integers, Policy, Spaces, Step

_FLOAT32, _LISTS = np.dtype(np.float32), {list}
_DRAWN_TOGETHER = 1024
_LARGEST_SQUARES = 1e37  # Below this sum of squares, every number is finite, and stays so as a float32.


def _floats(value: Any, shape: tuple[int, ...]) -> Floats | None:
    """A float32 copy, [1, *shape], of an array or of plain lists. None unless all is in order."""
    if type(value) is list:
        if len(value) != shape[0]:
            return None
        if len(shape) == 2 and (set(map(type, value)) != _LISTS or set(map(len, value)) != {shape[1]}):
            return None
        try:
            numbers = array.array(
                "d", value if len(shape) == 1 else list(itertools.chain.from_iterable(value))
            )
        except (TypeError, ValueError, OverflowError):
            return None
        value = np.frombuffer(numbers).reshape(shape)
    elif type(value) is not np.ndarray or value.shape != shape or value.dtype.char not in "fd":
        return None
    return (
        value.astype(_FLOAT32, order="C")[None] if float(np.vdot(value, value)) < _LARGEST_SQUARES else None
    )


@functools.lru_cache(1024)
def _as_columns(choice: int) -> tuple[Columns, Integers]:
    """A step's `actions` and `samples`."""
    return {"": np.array([choice], np.int64)}, np.array([[choice]], np.int64)


def _vector_sizes(spaces: Spaces) -> tuple[int, int, int] | None:
    """The observation's size, the most candidates, and a candidate's size. None unless both are float32 vectors."""
    seen, rows = (spaces.observations.leaves.get(path) for path in ("observation", "candidates"))
    if not (spaces.observations.candidates and seen and rows and seen.dtype == rows.dtype == _FLOAT32):
        return None
    return (seen.size, rows.shape[0], rows.shape[1]) if (len(seen.shape), len(rows.shape)) == (1, 2) else None


def _endless(draw: Callable[..., Array]) -> Iterator[float]:
    return itertools.chain.from_iterable(iter(lambda: draw(size=_DRAWN_TOGETHER).tolist(), None))


class Shortcut:
    """For one thread at a time. It works on Python's lists where it can.

    Running the model evicts NumPy's code from the processor's caches, so each kind of NumPy call costs several
    microseconds here, however small its arrays are.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self._gumbel, self._uniform = _endless(rng.gumbel), _endless(rng.random)
        self._spaces: Spaces | None = None
        self._sizes: tuple[int, int, int] | None = None

    def act(
        self, policy: Policy, observation: Any, candidates: Any, explore: bool
    ) -> tuple[Step, Action] | None:
        if policy.spaces is not self._spaces:
            self._spaces, self._sizes = policy.spaces, _vector_sizes(policy.spaces)
        is_table = type(candidates) is list or (type(candidates) is np.ndarray and candidates.ndim == 2)
        if self._sizes is None or policy.remote or not is_table or not 0 < len(candidates) <= self._sizes[1]:
            return None
        seen, rows = (
            _floats(observation, self._sizes[:1]),
            _floats(candidates, (len(candidates), self._sizes[2])),
        )
        if seen is None or rows is None:
            return None
        columns = {"candidates": rows, "observation": seen}
        results = policy.runner.run(policy.drawing_outputs, columns)
        output, distribution = results[0], results[-1] if explore else None
        (scores,) = (output if distribution is None else distribution).tolist()
        if not math.isfinite(sum(scores)):
            return None
        # This is `Head.sample` for one choice: the highest logit with Gumbel noise is a draw from their softmax.
        if explore and next(self._uniform) < policy.epsilon:
            scores = list(itertools.islice(self._gumbel, len(scores)))
        elif explore and policy.head.kind != "greedy":
            scores = list(map(operator.add, scores, self._gumbel))
        actions, samples = _as_columns(choice := scores.index(max(scores)))
        step = Step(
            columns,
            None,
            actions,
            output,
            policy.version,
            policy.chooser,
            samples if explore else None,
            distribution,
        )
        return step, Action(choice, output[0].copy(), policy.version, step)
