"""Separate Gymnasium environments, stepped one after another."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from relayrl_core.data.arrays import Columns, Floats
from relayrl_core.data.spaces import Spaces
from relayrl_core.data.steps import View
from relayrl_core.environments.checks import observation_columns, stack_masks
from relayrl_core.environments.layers import check_reset, lost_statistics
from relayrl_core.errors import ConfigError, RelayError
from relayrl_core.model.head import Head
from relayrl_core.model.masks import flatten_mask
from relayrl_core.plugins.environment import SOLE_AGENT, Outcome, Task

Env = gymnasium.Env[Any, Any]


def stack_view(head: Head, spaces: Spaces, observations: Sequence[Any], masks: Sequence[Any]) -> View:
    """One view from each copy's observation and mask. The observation's own mask applies too."""
    layout = spaces.observations
    columns = observation_columns(layout, layout.split_each(observations), len(observations))
    given = None
    if head.logits and any(mask is not None for mask in masks):
        given = stack_masks(head, masks)
    return View(columns, head.find_masks(columns, given))


def _stack_rewards(rewards: Sequence[Any]) -> Floats:
    try:
        return np.array(rewards, np.float32).reshape(len(rewards))
    except (TypeError, ValueError):
        try:
            return np.array([np.asarray(reward).item() for reward in rewards], np.float32)
        except (TypeError, ValueError) as cause:
            raise RelayError(
                f"The environment's rewards are {rewards!r:.200}. Return one number for each step."
            ) from cause


class GymnasiumCopies:
    """An `Environment` of `count` copies from `make`.

    It resets a copy in the step that ends its episode, so every step of every copy counts.
    """

    def __init__(self, make: Callable[[], Env], count: int) -> None:
        self._envs = [make() for _ in range(count)]
        first = self._envs[0]
        if not isinstance(first, gymnasium.Env):
            raise ConfigError(f"The environment is a {type(first).__name__}. Make a gymnasium.Env.")
        if len(set(map(id, self._envs))) < count:
            raise ConfigError(
                "The function returned the same environment twice. Make a new one on each call."
            )
        check_reset(first)
        self.cautions = lost_statistics(first)
        self._spaces = Spaces(first.observation_space, first.action_space)
        self._head = Head(self._spaces.actions)
        self.task = Task({SOLE_AGENT: self._spaces})
        self._has_method = first.has_wrapper_attr("action_masks")
        if self._has_method and not callable(first.get_wrapper_attr("action_masks")):
            raise ConfigError("The environment's action_masks is no method. Make it one, or rename it.")

    def _mask(self, env: Env, info: Mapping[str, Any]) -> Any:
        if self._has_method:
            mask = env.get_wrapper_attr("action_masks")()
        elif hasattr(info, "get"):
            mask = info.get("action_mask")
        else:
            raise RelayError(f"The environment's info is {info!r:.60}. Return a dict, if only an empty one.")
        # A copy, since the reset that may follow could overwrite it.
        return None if mask is None or not self._head.logits else flatten_mask(self._spaces.action, mask)

    def reset(self, seeds: Sequence[int]) -> Mapping[str, View]:
        starts = [env.reset(seed=seed) for env, seed in zip(self._envs, seeds, strict=True)]
        if not all(isinstance(start, tuple) and len(start) == 2 for start in starts):
            raise RelayError("The environment's reset must return (observation, info), as Gymnasium's does.")
        masks = [self._mask(env, info) for env, (_, info) in zip(self._envs, starts, strict=True)]
        return {SOLE_AGENT: stack_view(self._head, self._spaces, [start[0] for start in starts], masks)}

    def step(self, actions: Mapping[str, Columns]) -> Mapping[str, Outcome]:
        chosen, row = actions[SOLE_AGENT], self._spaces.actions.row
        results = [env.step(row(chosen, index)) for index, env in enumerate(self._envs)]
        try:
            observations, rewards, terminated, truncated, infos = map(list, zip(*results, strict=True))
        except (TypeError, ValueError) as cause:
            raise RelayError(
                "The environment's step must return (observation, reward, terminated, truncated, info), "
                "as Gymnasium's does."
            ) from cause
        masks = [self._mask(env, info) for env, info in zip(self._envs, infos, strict=True)]
        reached = following = stack_view(self._head, self._spaces, observations, masks)
        count = len(self._envs)
        ended, timed_out = np.array(terminated, bool).reshape(count), np.array(truncated, bool).reshape(count)
        over = ended | timed_out
        if np.count_nonzero(over):
            for index in np.flatnonzero(over):
                observations[index], info = self._envs[index].reset()
                masks[index] = self._mask(self._envs[index], info)
            following = stack_view(self._head, self._spaces, observations, masks)
        return {SOLE_AGENT: Outcome(_stack_rewards(rewards), ended, timed_out, over, reached, following)}

    def render(self) -> tuple[Any, float]:
        return self._envs[0].render(), self._envs[0].metadata.get("render_fps", 30)

    def close(self) -> None:
        for env in self._envs:
            env.close()
