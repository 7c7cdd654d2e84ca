"""An environment's own vector form: whether it can stand in for its copies, and making it."""

import contextlib
import inspect
import logging
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from relayrl_core import Array, call_with
from relayrl_core.builtin.gymnasium.vector import GymnasiumVector

_LIMIT = "max_episode_steps"
_NO_LIMIT = 2**31 - 1
_ONLY_FOR_MAKE = (_LIMIT, "disable_env_checker")


def creator(entry: Any) -> Callable[..., Any]:
    found: Callable[..., Any] = load_env_creator(entry) if isinstance(entry, str) else entry
    return found


def _signature_error(entry: Any, arguments: Mapping[str, Any]) -> TypeError | None:
    try:
        inspect.signature(creator(entry)).bind(**arguments)
    except TypeError as cause:
        return cause
    return None


def _own_arguments(spec: EnvSpec, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in {**spec.kwargs, **kwargs}.items() if name not in _ONLY_FOR_MAKE}


def _arguments(spec: EnvSpec, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """As in `gymnasium.make`, a step limit of None stands for the registered limit, and -1 for no limit."""
    arguments = _own_arguments(spec, kwargs)
    if (limit := kwargs.get(_LIMIT)) is None:
        limit = spec.max_episode_steps or spec.kwargs.get(_LIMIT)
    return arguments if limit is None else arguments | {_LIMIT: _NO_LIMIT if limit == -1 else limit}


def choose_vector(spec: EnvSpec, kwargs: Mapping[str, Any], copies: int) -> bool:
    """Whether to use the vector form, which must take the arguments.

    For one copy, the single form is preferred if that takes them too.
    """
    if spec.vector_entry_point is None or spec.additional_wrappers:
        return False
    is_single = copies == 1 and spec.entry_point is not None
    if is_single and not _signature_error(spec.entry_point, _own_arguments(spec, kwargs)):
        return False
    cause = _signature_error(spec.vector_entry_point, {"num_envs": 1, **_arguments(spec, kwargs)})
    if cause is not None and copies > 1:
        logging.getLogger("relayrl").warning(
            "The vector form of %s does not fit (%s), so its copies are stepped in a loop.", spec.id, cause
        )
    return cause is None


class _Emulator(gymnasium.vector.VectorWrapper):
    """An emulator that clips rewards hides the real ones. So its clipping is turned off, and done here instead."""

    def __init__(self, env: Any, clips: bool, plays_on: bool) -> None:
        super().__init__(env)
        self._clips, self._plays_on = clips, plays_on
        self._rewards: Array = np.zeros(env.num_envs)
        self._lives: Array = np.zeros(env.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observations, infos = self.env.reset(seed=seed, options=options)
        self._lives = np.array(infos.get("lives", self._lives))
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, self._rewards, *ends, infos = self.env.step(actions)
        return observations, self._rewards.clip(-1, 1) if self._clips else self._rewards, *ends, infos  # type: ignore[return-value]

    def game(self, infos: Mapping[str, Any]) -> tuple[Array, Array]:
        before, self._lives = self._lives, np.array(infos.get("lives", self._lives))
        return self._rewards, ~(self._plays_on & (self._lives > 0) & (self._lives < before))


def make_vector(spec: EnvSpec, kwargs: Mapping[str, Any], copies: int) -> GymnasiumVector:
    make, arguments = creator(spec.vector_entry_point), _arguments(spec, kwargs)
    settings = {name: each.default for name, each in inspect.signature(make).parameters.items()} | arguments
    clips, plays_on, restarts = (
        settings.get(name) is True for name in ("reward_clipping", "life_loss_info", "episodic_life")
    )
    if clips:
        arguments["reward_clipping"] = False
    if restarts:
        # ALE's episodic_life starts a new game at a lost life, so no whole game would ever be played.
        arguments |= {"episodic_life": False, "life_loss_info": True}
    single = _single_spaces(spec, kwargs) if copies > 1 else None
    made = call_with(
        lambda **given: gymnasium.make_vec(spec.id, copies, "vector_entry_point", **given),
        arguments,
        like=make,
    )
    if clips or plays_on or restarts:
        emulator = _Emulator(made, clips, plays_on or restarts)
        env = GymnasiumVector(emulator, emulator.game)
    else:
        env = GymnasiumVector(made)
    env.has_time_limit = arguments.get(_LIMIT, _NO_LIMIT) != _NO_LIMIT
    if single is not None and single != (made.single_observation_space, made.single_action_space):
        env.cautions.append(
            f"The vector form of {spec.id} is another task than its single form, which env.count = 1 gives: it "
            f"has observations {made.single_observation_space} and actions {made.single_action_space}, and "
            f"that has {single[0]} and {single[1]}. This run trains and is evaluated on the vector form. "
            "For the other, set env.vector = false."
        )
    return env


def _single_spaces(spec: EnvSpec, kwargs: Mapping[str, Any]) -> tuple[Any, Any] | None:
    """The single form's spaces, if it can be made with these arguments."""
    with contextlib.suppress(Exception), contextlib.closing(gymnasium.make(spec.id, **kwargs)) as single:
        return single.observation_space, single.action_space
    return None
