"""A Gymnasium vector environment, which steps all of its copies in one call."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from relayrl_core.data.arrays import Columns, Flags
from relayrl_core.data.spaces import Spaces
from relayrl_core.data.steps import View
from relayrl_core.environments.checks import observation_columns, stack_masks
from relayrl_core.environments.layers import lost_statistics
from relayrl_core.errors import ConfigError
from relayrl_core.model.head import Head
from relayrl_core.plugins.environment import SOLE_AGENT, Outcome, Task


def _row(values: Any, index: int) -> Any:
    """One copy's part of an info, where a key with an underscore says which copies gave its namesake."""
    if not isinstance(values, Mapping):
        return values[index]
    return {
        key: _row(value, index) if f"_{key}" not in values or values[f"_{key}"][index] else None
        for key, value in values.items()
        if not (key.startswith("_") and key[1:] in values)
    }


class GymnasiumVector:
    """An `Environment` from a vector one, with either kind of automatic reset, as its `metadata` declares."""

    def __init__(self, env: gymnasium.vector.VectorEnv[Any, Any, Any]) -> None:
        self._env = env
        self.cautions = lost_statistics(env)
        self._spaces = Spaces(env.single_observation_space, env.single_action_space)
        self._head = Head(self._spaces.actions)
        self.task = Task({SOLE_AGENT: self._spaces})
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if self._mode is AutoresetMode.DISABLED:
            raise ConfigError("The vector environment does not reset itself. Set env.vector = false.")
        self._method = getattr(env.unwrapped, "action_masks", None)
        self._resetting: Flags | None = None

    def _view(self, observations: Any, infos: Mapping[str, Any]) -> View:
        layout, rows = self._spaces.observations, self._env.num_envs
        columns = observation_columns(layout, layout.split(observations), rows)
        if layout.flat and not (infos or self._method):
            return View(columns)  # There is nowhere for a mask to be.
        given = self._read_masks({"action_mask": self._method()} if self._method else infos)
        return View(columns, self._head.find_masks(columns, given))

    def _read_masks(self, infos: Mapping[str, Any]) -> Flags | None:
        if (masks := infos.get("action_mask")) is None or not self._head.logits:
            return None
        rows = self._env.num_envs
        if not isinstance(masks, np.ndarray) or masks.dtype == object:
            flags = stack_masks(self._head, [_row(masks, index) for index in range(rows)])
        else:
            flags = self._head.read_masks(masks, rows)
        if "_action_mask" in infos:
            flags[~infos["_action_mask"]] = True  # Those copies gave none.
        return flags

    def reset(self, seeds: Sequence[int]) -> Mapping[str, View]:
        self._resetting = None
        return {SOLE_AGENT: self._view(*self._env.reset(seed=seeds[0]))}

    def step(self, actions: Mapping[str, Columns]) -> Mapping[str, Outcome]:
        chosen = self._spaces.actions.nest({path: a.copy() for path, a in actions[SOLE_AGENT].items()})
        observations, rewards, terminated, truncated, infos = self._env.step(chosen)
        earned = np.array(rewards, np.float32)
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        if self._resetting is not None:
            # These copies ignored their actions and began anew: that is no transition.
            earned[self._resetting] = terminated[self._resetting] = truncated[self._resetting] = False
        reached = following = self._view(observations, infos)
        over = terminated | truncated
        self._resetting = None
        if np.count_nonzero(over):
            if self._mode is AutoresetMode.NEXT_STEP:
                self._resetting, following.active = over, ~over
            else:
                reached = self._with_finals(following, over, infos)
        return {SOLE_AGENT: Outcome(earned, terminated, truncated, over, reached, following)}

    def _with_finals(self, view: View, over: Flags, infos: Mapping[str, Any]) -> View:
        columns = {path: column.copy() for path, column in view.observations.items()}
        for index in np.flatnonzero(over):
            for path, part in self._spaces.observations.split(infos["final_obs"][index]).items():
                columns[path][index] = part
        if view.masks is None:
            return View(columns)
        finals = self._head.find_masks(columns, self._read_masks(infos.get("final_info", {})))
        allowed = True if finals is None else finals
        return View(columns, np.where(over[:, None], allowed, view.masks))

    def close(self) -> None:
        self._env.close()
