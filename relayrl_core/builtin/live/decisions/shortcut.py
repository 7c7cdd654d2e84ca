"""`Policy.act` for the usual decision among candidates, without the checks and branches that it does not need.

Anything unusual, and so anything wrong, is left to `Policy.act`, which has the errors.
"""

import functools
import itertools
import math
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from relayrl_core import Action, Array, Columns, Integers, Policy, Step
from relayrl_core.builtin.live.decisions.bound_request import BoundRequest, can_bind

_DRAWN_TOGETHER = 1024
_MOST_BYTES = 16 << 20
"""For one model's bound requests."""


@functools.lru_cache(1024)
def _as_columns(choice: int) -> tuple[Columns, Integers]:
    """A step's `actions` and `samples`."""
    return {"": np.array([choice], np.int64)}, np.array([[choice]], np.int64)


def _endless(draw: Callable[..., Array]) -> Iterator[float]:
    return itertools.chain.from_iterable(iter(lambda: draw(size=_DRAWN_TOGETHER).tolist(), None))


class Shortcut:
    """For one thread at a time."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._gumbel, self._uniform = _endless(rng.gumbel), _endless(rng.random)
        self._policy: Policy | None = None
        self._most = 0
        self._requests: dict[int, BoundRequest] = {}
        """The last policy's, by their number of candidates."""
        # With a pin for a share of the keys, two policies take turns.
        self._by_runner = weakref.WeakKeyDictionary[object, dict[int, BoundRequest]]()

    def _turn_to(self, policy: Policy) -> None:
        self._policy, self._most = policy, 0
        if can_bind(policy):
            self._most = policy.spaces.observations.leaves["candidates"].shape[0]
            self._requests = self._by_runner.setdefault(policy.runner, {})

    def _bind(self, policy: Policy, count: int) -> BoundRequest:
        if sum(len(each.memory) for each in self._requests.values()) > _MOST_BYTES:
            self._requests.clear()
        return self._requests.setdefault(count, BoundRequest(policy, count))

    def act(
        self, policy: Policy, observation: Any, candidates: Any, explore: bool
    ) -> tuple[Step, Action] | None:
        if policy is not self._policy:
            self._turn_to(policy)
        is_table = type(candidates) is list or (type(candidates) is np.ndarray and candidates.ndim == 2)
        if not is_table or not 0 < (count := len(candidates)) <= self._most:
            return None
        request = self._requests.get(count) or self._bind(policy, count)
        if not request.run(observation, candidates):
            return None
        scores: list[Any] = (request.drawn if explore else request.best).tolist()
        if not math.isfinite(sum(scores)):
            return None
        # This is `Head.sample` for one choice: the highest logit with Gumbel noise is a draw from their softmax.
        if explore and next(self._uniform) < policy.epsilon:
            scores = list(itertools.islice(self._gumbel, count))
        elif explore and policy.head.kind != "greedy":
            scores = list(map(operator.add, scores, self._gumbel))
        actions, samples = _as_columns(choice := scores.index(max(scores)))
        columns, outputs, output = request.copy()
        step = Step(columns, None, actions, outputs[0], policy.version, policy.chooser)
        if explore:
            step.samples, step.distribution = samples, outputs[-1]
        return step, Action(choice, output, policy.version, step)
