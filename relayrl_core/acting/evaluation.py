"""Scores a policy by playing whole episodes."""

import contextlib
import logging
import os
import statistics
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from relayrl_core.acting.collector import Collector
from relayrl_core.acting.loading import ModelPath, backend_for, load_models
from relayrl_core.acting.video import record
from relayrl_core.config.config import Config, check_config
from relayrl_core.config.document import Document
from relayrl_core.data.batch import Experience
from relayrl_core.environments.copies import Env
from relayrl_core.environments.opening import open_environment
from relayrl_core.errors import ConfigError, InputError, ModelError
from relayrl_core.model.backend import Backend
from relayrl_core.model.model import SOLE_POLICY, Model
from relayrl_core.plugins.environment import Environment

_STEPS_HELD = 256
_STEPS_TO_WARN = 400 * _STEPS_HELD
_log = logging.getLogger("relayrl")


@attrs.frozen
class Evaluation:
    episodes: int
    mean_return: float
    """With several agents, the mean per agent."""
    std_return: float


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise InputError(f"{name} is {value!r}, but it must be a whole number, at least {least}.")


def play(
    collector: Collector, copies: int, episodes: int, deliver: Callable[[Experience], object]
) -> Evaluation:
    """Gives each copy its share of the episodes: the first to end would be the shortest."""
    owed = [(episodes + index) // copies for index in range(copies)]
    returns: list[float] = []
    unended = 0
    while any(owed):
        ended: list[int] = []
        try:
            for _ in range(_STEPS_HELD):
                if ended := collector.step().tolist():
                    break
        finally:
            deliver(experience := collector.take())
        unended = 0 if ended else unended + _STEPS_HELD
        if unended == _STEPS_TO_WARN:
            _log.warning(
                "No episode has ended in %d steps, and the evaluation waits for one. If this policy can play "
                "for ever, give the environment a time limit, such as env.kwargs.max_episode_steps.",
                unended,
            )
        for copy, earned in zip(ended, experience.returns, strict=True):
            if owed[copy]:
                owed[copy] -= 1
                returns.append(earned)
    return Evaluation(episodes, statistics.fmean(returns), statistics.pstdev(returns))


def start_playing(models: Mapping[str, Model], backend: Backend, env: Environment, seed: int) -> Collector:
    """For an environment of one copy, and the best action."""
    collector = Collector(env, backend, None)
    collector.use(models)
    collector.reset([seed])
    return collector


def score(
    models: Mapping[str, Model], backend: Backend, env: Environment, episodes: int, seed: int
) -> Evaluation:
    return play(start_playing(models, backend, env, seed), 1, episodes, lambda _: None)


def evaluate(
    model: Model | ModelPath,
    episodes: int = 10,
    *,
    env: str | Mapping[str, Any] | Callable[[], Env] | None = None,
    seed: int = 0,
    backend: str | None = None,
    video: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Plays the best action. The environment is reset with `seed` once, and then runs on.

    `env` is an id, an `[env]` table or a function that makes one. By default it is the one trained on.
    `video` names an .mp4 or .gif file for the first episode.
    """
    check_count("episodes", episodes)
    check_count("seed", seed, least=0)
    if not isinstance(model, Model | str | os.PathLike):
        raise ModelError(f"A model is a Model or a path, such as result.model, not {type(model).__name__}.")
    models = {SOLE_POLICY: model} if isinstance(model, Model) else load_models(Path(model), backend)
    first = next(iter(models.values()))
    chosen = backend_for(first, backend or None)

    def opened(**kwargs: str) -> contextlib.closing[Environment]:
        if env is None or isinstance(env, str | Mapping):
            return contextlib.closing(open_environment(_env_config(first, env, kwargs)))
        return contextlib.closing(open_environment(Config(), env))

    if video is not None:
        with opened(render_mode="rgb_array") as filmed:
            record(start_playing(models, chosen, filmed, seed), filmed, Path(video))
    with opened() as environment:
        return score(models, chosen, environment, episodes, seed)


def _env_config(model: Model, env: str | Mapping[str, Any] | None, kwargs: dict[str, str]) -> Config:
    trained_on = model.metadata.meaning.origin.get("env") if model.metadata.meaning else None
    table = trained_on if env is None else env
    if isinstance(env, str):
        known = trained_on if isinstance(trained_on, Mapping) else {}
        # Its arguments and wrappers belong to the environment trained on, and the provider to any.
        table = known if known.get("id") == env else {"name": known.get("name", "gymnasium"), "id": env}
    if not isinstance(table, Mapping):
        raise ConfigError("The model does not say what it was trained on. Give --env ID (in Python, env=).")
    if kwargs:
        table = {**table, "kwargs": {**table.get("kwargs", {}), **kwargs}}
    return check_config(Document({"env": {**table, "count": 1}}), ["env.id"])
