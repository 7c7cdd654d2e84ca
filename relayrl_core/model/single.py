"""The shortest way to one best action, for the call that applications make most."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from relayrl_core.data.arrays import Array, Columns, all_finite
from relayrl_core.errors import ModelError
from relayrl_core.model.policy import Decision, Policy

Answer = tuple[Columns, Decision, Any]
"""The observation as checked, the decision, and the action as `env.step` takes it."""


def _finite_check(buffer: Array) -> Callable[[], bool]:
    """`all_finite` of what the contiguous `buffer` then holds, but false too if its sum overflows."""
    if buffer.size > 32:
        return functools.partial(all_finite, buffer)
    values = buffer.ravel().tolist
    return lambda: math.isfinite(sum(values()))


def bind_single(policy: Policy) -> Callable[[Any], Answer | None]:
    """A function for one thread at a time, which reuses its buffers.

    It answers None to whatever is unusual, right or wrong, and leaves that to `Policy.decide`.
    """
    runner, spaces, version = policy.runner, policy.spaces, policy.version
    bind = None if policy.remote else getattr(runner.session, "bind", None)
    plain = isinstance(spaces.observation, gym.Box) and spaces.actions.flat and runner.takes(1)
    if bind is None or not plain or (policy.best_outputs is None and policy.head is not None):
        return lambda _: None
    ((_, name, input_dtype),) = runner.feeds
    leaf, action_dtype = spaces.observations.leaves[""], spaces.actions.leaves[""].dtype
    names = policy.best_outputs or policy.drawing_outputs
    fed = np.zeros((1, *leaf.shape), input_dtype)
    results = [np.array(result, order="C") for result in runner.run(names, {"": fed})]
    if leaf.dtype != input_dtype or results[-1].dtype != action_dtype:
        return lambda _: None
    run = bind({name: fed}, dict(zip(names, results, strict=True)))
    output, action = results[0], results[-1]
    shape, is_choice, ndarray = leaf.shape, isinstance(spaces.action, gym.Discrete), np.ndarray
    input_is_finite, output_is_finite = _finite_check(fed), _finite_check(output)
    column = functools.lru_cache(64)(lambda choice: {"": np.array([choice], action_dtype)})

    def act(observation: Any) -> Answer | None:
        if type(observation) is not ndarray or observation.shape != shape or observation.dtype != input_dtype:
            return None
        fed[0] = observation
        if not input_is_finite():
            return None
        try:
            run()
        except Exception as cause:
            raise ModelError(f"The model failed to run: {cause}") from cause
        if not output_is_finite():
            return None
        value: Any = action.item() if is_choice else action[0, ...].copy()
        decision = Decision(column(value) if is_choice else {"": action.copy()}, output.copy(), version)
        return {"": fed.copy()}, decision, value

    return act
