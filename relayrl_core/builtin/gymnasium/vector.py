"""A Gymnasium vector environment, which steps all of its copies in one call."""

import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from relayrl_core import (
    SOLE_AGENT,
    Array,
    Columns,
    Flags,
    Floats,
    Head,
    Outcome,
    QuietStep,
    RelayError,
    Spaces,
    Task,
    View,
    any_true,
    read_array,
)
from relayrl_core.builtin.gymnasium.checks import (
    lacks_attribute,
    observation_columns,
    result_columns,
    stack_masks,
)
from relayrl_core.builtin.gymnasium.infos import VectorInfos, final_observations, info_row, read_finals
from relayrl_core.builtin.gymnasium.layers import layers


def _other_mode(evidence: str) -> RelayError:
    return RelayError(
        f"The vector environment does not say when it resets a copy. It {evidence}, so that is not in the "
        'next step, as is Gymnasium\'s default. Set its metadata["autoreset_mode"], most likely to '
        "gymnasium.vector.AutoresetMode.SAME_STEP."
    )


class GymnasiumVector:
    """An `Environment` from a vector one, in whichever mode of reset its `metadata` declares.

    For an emulator that clips rewards or ends an episode at a lost life, `game` is given a step's infos, and
    returns each copy's unclipped reward, and whether an episode that ends there ends its game too.
    """

    def __init__(
        self,
        env: gymnasium.vector.VectorEnv[Any, Any, Any],
        game: Callable[[Mapping[str, Any]], tuple[Array, Array]] | None = None,
    ) -> None:
        self._env, self._game = env, game
        self._scores, self._truncating = np.zeros(env.num_envs), False
        self.first = env
        self.cautions: list[str] = []
        self._spaces = Spaces(env.single_observation_space, env.single_action_space)
        self._head = Head(self._spaces.actions)
        self.task = Task.of_one(self._spaces)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._mode_is_assumed = "autoreset_mode" not in env.metadata and game is None
        self.has_time_limit = (getattr(getattr(env, "spec", None), "max_episode_steps", None) or 0) > 0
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
        if hasattr(masks, "detach"):
            masks = read_array(masks, "The action mask", masks.shape[1:], np.dtype(np.float32), True)
        if not isinstance(masks, np.ndarray) or masks.dtype == object:
            flags = stack_masks(self._head, [info_row(masks, index) for index in range(rows)])
        else:
            flags = self._head.read_masks(masks, rows)
        if "_action_mask" in infos:
            flags[~infos["_action_mask"]] = True  # The other copies gave no mask, so they allow everything.
        return flags

    def reset(self, seeds: Sequence[int]) -> Mapping[str, View]:
        self._resetting, self._scores[:] = None, 0
        return {SOLE_AGENT: self._view(*self._env.reset(seed=seeds[0]))}

    def step(self, actions: Mapping[str, Columns]) -> Mapping[str, Outcome]:
        chosen = self._spaces.actions.nest({path: a.copy() for path, a in actions[SOLE_AGENT].items()})
        return self._conclude(*self._env.step(chosen))

    def bind_quiet_step(self, actions: Floats, observations: Floats) -> QuietStep:
        leaf, no_ends = self._spaces.actions.leaves[""], bytes(len(actions))
        shapes = (observations.shape, (len(actions),))
        chosen, is_plain = actions.reshape(-1, *leaf.shape), not (self._game or self._method)

        def step(rewards: "array.array[float]") -> Mapping[str, Outcome] | None:
            seen, earned, terminated, truncated, infos = results = self._env.step(chosen.astype(leaf.dtype))
            if not (
                is_plain
                and not self._truncating
                and self._resetting is None
                and "action_mask" not in infos
                and type(seen) is type(earned) is type(terminated) is type(truncated) is np.ndarray
                and terminated.tobytes() == truncated.tobytes() == no_ends
                and (seen.shape, earned.shape) == shapes
                and seen.dtype.char == "f"
                and earned.dtype.char in "fd"
            ):
                return self._conclude(*results)
            observations[...] = seen
            rewards.frombytes(earned.astype(np.float32, copy=False).tobytes())
            return None

        return step

    def _conclude(
        self, observations: Any, rewards: Any, terminated: Any, truncated: Any, infos: Mapping[str, Any]
    ) -> Mapping[str, Outcome]:
        earned, terminated, truncated = result_columns(rewards, terminated, truncated, len(self._scores))
        if self._resetting is not None:
            if self._mode_is_assumed and earned[self._resetting].any():
                raise _other_mode("paid a reward in the step after an episode's end")
            # These copies ignored their actions and were reset, so this step is no transition for them.
            earned[self._resetting] = terminated[self._resetting] = truncated[self._resetting] = False
        reached, over = self._view(observations, infos), terminated | truncated
        outcome = Outcome(earned, terminated, truncated, over, reached, reached)
        cutting = self._truncating and self._resetting is None
        self._truncating, self._resetting = self._truncating and not cutting, None
        if self._game is not None:
            own, last = self._game(infos)
            self._scores += own
        if cutting and not over.any():
            truncated[:] = over[:] = True
            outcome.infos = VectorInfos.of(infos, over)
            outcome.following = self._view(*self._env.reset())
        elif any_true(over):
            self._begin_anew(outcome, infos)
        if self._game is not None and outcome.infos:
            ended = over & (truncated | cutting | last.astype(bool))
            outcome.scores = dict(zip(ended.nonzero()[0].tolist(), self._scores[ended].tolist(), strict=True))
            self._scores[ended] = 0
        return {SOLE_AGENT: outcome}

    def _begin_anew(self, outcome: Outcome, infos: Mapping[str, Any]) -> None:
        over, same_step = outcome.over, self._mode is AutoresetMode.SAME_STEP
        finals = infos.get("final_info", infos) if same_step else infos
        outcome.infos = VectorInfos.of(finals, over)
        if same_step:
            self._take_finals(outcome, infos)
        elif self._mode is AutoresetMode.NEXT_STEP:
            if self._mode_is_assumed and final_observations(infos) is not None:
                raise _other_mode("gave a final observation in its info")
            self._resetting, outcome.following.active = over, ~over
        else:
            # A partial reset may give masks only for the copies that it resets, so the others keep their old masks.
            new, old = self._view(*self._env.reset(options={"reset_mask": over.copy()})), outcome.reached
            if old.masks is not None:
                new.masks = np.where(over[:, None], True if new.masks is None else new.masks, old.masks)
            outcome.following = new

    def truncate_next(self) -> None:
        self._truncating = True

    def set_attributes(self, values: Mapping[str, float]) -> None:
        inner: Any = self._env.unwrapped
        for name, value in values.items():
            owner = next((layer for layer in layers(self._env) if hasattr(layer, name)), None)
            if owner is not None:
                setattr(owner, name, value)
            elif hasattr(inner, "set_attr") and all(inner.call("has_wrapper_attr", name)):
                inner.set_attr(name, value)
            else:
                raise lacks_attribute(name, " If only its single form has it, set env.vector = false.")

    def render(self) -> tuple[Any, float]:
        frames = self._env.render()
        return None if frames is None else frames[0], self._env.metadata.get("render_fps") or 30

    def _take_finals(self, outcome: Outcome, infos: Mapping[str, Any]) -> None:
        """After a reset in the same step, only `infos` can say what the ended episodes reached."""
        view, over = outcome.following, outcome.over
        rows, finals = read_finals(self._spaces.observations, final_observations(infos), over)
        columns, observed = view.observations.copy(), ~over
        observed[rows] = True
        for path, final in finals.items():
            columns[path] = columns[path].copy()
            columns[path][rows] = final
        # The next episode's first observation must not be valued as this one's last.
        outcome.observed = None if observed.all() else observed
        outcome.reached = View(columns)
        if view.masks is not None:
            masks = self._head.find_masks(columns, self._read_masks(infos.get("final_info", {})))
            outcome.reached.masks = np.where(over[:, None], True if masks is None else masks, view.masks)

    def close(self) -> None:
        self._env.close()
