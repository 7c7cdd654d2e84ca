"""Separate Gymnasium environments, stepped one after another."""

import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from relayrl_core import (
    SOLE_AGENT,
    Columns,
    ConfigError,
    Floats,
    Head,
    Outcome,
    QuietStep,
    RelayError,
    Spaces,
    Task,
    View,
)
from relayrl_core.builtin.gymnasium.checks import (
    lacks_attribute,
    observation_columns,
    result_columns,
    stack_masks,
)
from relayrl_core.builtin.gymnasium.game_score import GameScore, may_change_score
from relayrl_core.builtin.gymnasium.layers import check_reset, layers

Env = gymnasium.Env[Any, Any]
_GOING_ON = {False}
_PLAIN_NUMBERS = {float, int, np.float64, np.float32}


def stack_view(head: Head, spaces: Spaces, observations: Sequence[Any], masks: Sequence[Any]) -> View:
    """One view from each copy's observation and mask. The observation's own mask applies too."""
    layout = spaces.observations
    if layout.flat and dict in map(type, observations):
        pairs = [layout.unpack_masked(*pair) for pair in zip(observations, masks, strict=True)]
        observations, masks = zip(*pairs, strict=True)
    columns = observation_columns(layout, layout.split_each(observations), len(observations))
    given = None
    if head.logits and any(mask is not None for mask in masks):
        given = stack_masks(head, masks)
    return View(columns, head.find_masks(columns, given))


class GymnasiumCopies:
    """An `Environment` of `count` copies from `make`.

    A copy is reset in the step that ends its episode, so every step of every copy counts.
    """

    def __init__(self, make: Callable[[], Env], count: int) -> None:
        self._envs: list[Env] = []
        try:
            for _ in range(count):
                if not isinstance(env := make(), gymnasium.Env):
                    raise ConfigError(f"The environment is a {type(env).__name__}. Make a gymnasium.Env.")
                self._envs.append(env)
            self._examine(self._envs[0], count)
        except BaseException:
            self.close()
            raise

    def _examine(self, first: Env, count: int) -> None:
        if len(set(map(id, self._envs))) < count:
            raise ConfigError(
                "The function returned the same environment twice. Make a new one on each call."
            )
        check_reset(first)
        self.first = first
        self._spaces = Spaces(first.observation_space, first.action_space)
        self._head = Head(self._spaces.actions)
        self.task = Task.of_one(self._spaces)
        self._has_method = first.has_wrapper_attr("action_masks")
        if self._has_method and not callable(first.get_wrapper_attr("action_masks")):
            raise ConfigError("The environment's action_masks is no method. Make it one, or rename it.")
        self._games = [GameScore(env) for env in self._envs] if may_change_score(first) else []
        self._truncating = False
        leaf = self._spaces.observations.leaves.get("")
        self._usual = (count, *leaf.shape) if leaf and not self._has_method else None, leaf and leaf.dtype
        self._no_ends, self._no_flags = (False,) * count, np.zeros(count, bool)
        self._no_flags.setflags(write=False)  # The outcomes of all steps that end nothing share this array.
        self.has_time_limit = any(isinstance(layer, gymnasium.wrappers.TimeLimit) for layer in layers(first))

    def _mask(self, env: Env, info: Mapping[str, Any]) -> Any:
        if self._has_method:
            mask = env.get_wrapper_attr("action_masks")()
        elif hasattr(info, "get"):
            mask = info.get("action_mask")
        else:
            raise RelayError(f"The environment's info is {info!r:.60}. Return a dict, if only an empty one.")
        # A copy, since a reset may follow and overwrite the mask.
        return None if mask is None or not self._head.logits else self._head.flatten_mask(mask)

    def reset(self, seeds: Sequence[int]) -> Mapping[str, View]:
        starts = [env.reset(seed=seed) for env, seed in zip(self._envs, seeds, strict=True)]
        if not all(isinstance(start, tuple) and len(start) == 2 for start in starts):
            raise RelayError("The environment's reset must return (observation, info), as Gymnasium's does.")
        masks = [self._mask(env, info) for env, (_, info) in zip(self._envs, starts, strict=True)]
        return {SOLE_AGENT: stack_view(self._head, self._spaces, [start[0] for start in starts], masks)}

    def step(self, actions: Mapping[str, Columns]) -> Mapping[str, Outcome]:
        chosen = self._spaces.actions.rows(actions[SOLE_AGENT])
        return self._conclude([env.step(action) for env, action in zip(self._envs, chosen, strict=False)])

    def _conclude(self, results: list[Any]) -> Mapping[str, Outcome]:
        if self._usual[0] and not self._truncating and (outcome := self._read_usual(results)):
            return {SOLE_AGENT: outcome}
        try:
            observations, rewards, terminated, truncated, infos = map(list, zip(*results, strict=True))
        except (TypeError, ValueError) as cause:
            raise RelayError(
                "The environment's step must return (observation, reward, terminated, truncated, info), "
                "as Gymnasium's does."
            ) from cause
        masks = [self._mask(env, info) for env, info in zip(self._envs, infos, strict=True)]
        reached = stack_view(self._head, self._spaces, observations, masks)
        earned, ended, timed_out = result_columns(rewards, terminated, truncated, len(results))
        cutting, self._truncating = self._truncating, False
        if cutting:
            timed_out = timed_out | ~ended
        outcome = Outcome(earned, ended, timed_out, ended | timed_out, reached, reached)
        if np.count_nonzero(outcome.over):
            # The infos are copied, since the reset may overwrite them.
            outcome.infos = {
                index: dict(infos[index] or {}) for index in np.flatnonzero(outcome.over).tolist()
            }
            for game in self._games:
                game.finished = None
                if cutting:
                    game.finish()
            for index in outcome.infos:
                observations[index], info = self._envs[index].reset()
                masks[index] = self._mask(self._envs[index], info)
            outcome.following = stack_view(self._head, self._spaces, observations, masks)
            if self._games:
                outcome.scores = {n: g.finished for n, g in enumerate(self._games) if g.finished is not None}
        return {SOLE_AGENT: outcome}

    def _read_usual(self, results: list[Any]) -> Outcome | None:
        """A shortcut for a step that ends no episode, has no mask and needs no conversion. None for any other step."""
        try:
            observations, rewards, terminated, truncated, infos = zip(*results)  # noqa: B905 (it is slower)
            if not (
                terminated == truncated == self._no_ends and _PLAIN_NUMBERS.issuperset(map(type, rewards))
            ):
                return None
            for info in infos:
                if type(info) is not dict or "action_mask" in info:
                    return None
            seen = np.array(observations)
        except (TypeError, ValueError, RuntimeError):
            return None
        if (seen.shape, seen.dtype) != self._usual:
            return None
        view, flags = View({"": seen}), self._no_flags
        return Outcome(np.array(rewards, np.float32), flags, flags, flags, view, view)

    def bind_quiet_step(self, actions: Floats, observations: Floats) -> QuietStep:
        is_choice = self._head.is_one_choice
        # A memoryview takes only an array of its own length and dtype, and costs far less than NumPy does.
        copies = list(zip(self._envs, actions, [row.data for row in observations], strict=True))

        def step(rewards: "array.array[float]") -> Mapping[str, Outcome] | None:
            results, is_quiet = [], not (self._has_method or self._truncating)
            earned: list[Any] = []
            for env, action, place in copies:
                results.append(result := env.step(int(action.item()) if is_choice else action.copy()))
                try:
                    place[:], reward, terminated, truncated, info = result
                    earned.append(reward)
                    if not (
                        terminated in _GOING_ON
                        and truncated in _GOING_ON
                        and type(reward) in _PLAIN_NUMBERS
                        and type(info) is dict
                        and "action_mask" not in info
                    ):
                        is_quiet = False
                except (TypeError, ValueError):
                    is_quiet = False
            if not is_quiet:
                return self._conclude(results)
            rewards.fromlist(earned)
            return None

        return step

    def truncate_next(self) -> None:
        self._truncating = True

    def set_attributes(self, values: Mapping[str, float]) -> None:
        for env in self._envs:
            for name, value in values.items():
                if not env.has_wrapper_attr(name):
                    raise lacks_attribute(name)
                env.set_wrapper_attr(name, value)

    def render(self) -> tuple[Any, float]:
        return self._envs[0].render(), self._envs[0].metadata.get("render_fps") or 30

    def close(self) -> None:
        for env in self._envs:
            env.close()
