"""One copy of a vector environment whose size is fixed, for an evaluation."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import gymnasium
import numpy as np

from relayrl_core import (
    SOLE_AGENT,
    Columns,
    ConfigError,
    Context,
    Environment,
    Head,
    Outcome,
    View,
    take_rows,
)
from relayrl_core.builtin.gymnasium.vector import GymnasiumVector

_FIRST = np.array([0])


def fit_vector(env: gymnasium.vector.VectorEnv[Any, Any, Any], context: Context) -> Environment:
    """Wraps `env` to give as many copies as `context` asks for. If it cannot, `env` is closed and this raises."""
    if env.num_envs == context.copies:
        return GymnasiumVector(env)
    if context.copies == 1 and context.training_copies is not None:
        return FirstCopy(env)
    env.close()
    raise ConfigError(
        f"It is a vector environment of {env.num_envs} copies, but {context.copies} are to be stepped. "
        f"Set env.count = {env.num_envs}, or name as env.id a class or function that takes num_envs."
    )


def _first_row(view: View) -> View:
    return View(**{name: take_rows(rows, _FIRST) for name, rows in attrs.asdict(view, recurse=False).items()})


class FirstCopy:
    """The other copies must be stepped too. They take random allowed actions, and count for nothing."""

    def __init__(self, env: gymnasium.vector.VectorEnv[Any, Any, Any]) -> None:
        self.first, self._all = env, GymnasiumVector(env)
        self.task, self.render, self.close = self._all.task, self._all.render, self._all.close
        self.set_attributes = self._all.set_attributes
        self._head = Head(self.task.agents[SOLE_AGENT].actions)

    def reset(self, seeds: Sequence[int]) -> Mapping[str, View]:
        self._view, self._rng = self._all.reset(seeds)[SOLE_AGENT], np.random.default_rng(seeds[0])
        return {SOLE_AGENT: _first_row(self._view)}

    def step(self, actions: Mapping[str, Columns]) -> Mapping[str, Outcome]:
        chosen = self._head.random_actions(self.first.num_envs, self._view.masks, self._rng)
        for path, column in actions[SOLE_AGENT].items():
            chosen[path][0] = column[0]
        whole = self._all.step({SOLE_AGENT: chosen})[SOLE_AGENT]
        self._view = whole.following
        outcome = Outcome(
            rewards=whole.rewards[:1],
            terminated=whole.terminated[:1],
            truncated=whole.truncated[:1],
            over=whole.over[:1],
            reached=_first_row(whole.reached),
            following=_first_row(whole.following),
            observed=take_rows(whole.observed, _FIRST),
            infos={0: whole.infos[0]} if whole.infos and 0 in whole.infos else None,
        )
        return {SOLE_AGENT: outcome}
