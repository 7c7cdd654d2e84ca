"""`evaluate`: scores a saved model, in the environment that it was trained on or another."""

import contextlib
import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from relayrl_core.acting.collector import Collector
from relayrl_core.acting.loading import ModelPath, backend_for, load_models, refuse_script
from relayrl_core.acting.opponents import Opponent
from relayrl_core.acting.origin import evaluation_config, foreign_arguments
from relayrl_core.acting.scoring import Evaluation, score, start_playing
from relayrl_core.acting.video import check_video_name, record
from relayrl_core.config.config import Config
from relayrl_core.environments.copies import Env
from relayrl_core.environments.opening import open_environment
from relayrl_core.errors import ConfigError, InputError, ModelError, RelayError
from relayrl_core.model.backend import Backend
from relayrl_core.model.model import SOLE_POLICY, Model
from relayrl_core.plugins.environment import Environment


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise InputError(f"{name} is {value!r}, but it must be a whole number, at least {least}.")


def evaluate(
    model: Model | ModelPath,
    episodes: int = 10,
    *,
    env: str | Mapping[str, Any] | Callable[[], Env] | None = None,
    seed: int = 0,
    backend: str | None = None,
    video: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    opponent: Model | ModelPath | None = None,
    trust: bool = False,
) -> Evaluation:
    """Plays as the run's `[eval]` says. The environment is reset with `seed` once, and then runs on.

    `env` is an id, an `[env]` table or a function that makes one. By default it is the one trained on.
    `video` names an .mp4 or .gif file for the first episode. `overrides` are keys of `[env]` and `[eval]`
    as `--set` takes them, such as "eval.deterministic=false". `opponent` is "random" or a model, which takes the
    other seats of a game while this one takes each in turn. `trust` lets a model that this user did not train
    here import and call what it names.
    """
    check_count("episodes", episodes)
    check_count("seed", seed, least=0)
    if not isinstance(model, Model | str | os.PathLike):
        raise ModelError(f"A model is a Model or a path, such as result.model, not {type(model).__name__}.")
    if not (env is None or isinstance(env, str | Mapping) or callable(env)):
        raise ConfigError("env must be an id, a table or a function that makes one, such as lambda: MyEnv().")
    models, source = _policies(model, backend, trust), None if isinstance(model, Model) else Path(model)
    others = None if opponent is None or opponent == "random" else _policies(opponent, None, trust)
    first = next(iter(models.values()))
    chosen, make = backend_for(first, backend or None), env if callable(env) else None
    overrides = [overrides] if isinstance(overrides, str) else overrides
    config = evaluation_config(first, env, overrides, trust, source)
    config = _without_refused(config, foreign_arguments(first, env))
    if video is not None:
        check_video_name(Path(video))
        with contextlib.closing(_open_for_video(config, make, models, chosen)) as filmed:
            collector = start_playing(models, chosen, filmed, config, seed)
            record(collector, filmed, Path(video), config.eval.max_episode_steps)
    with contextlib.closing(open_fitting(config, make, models, chosen)) as environment:
        if opponent is None:
            return score(models, chosen, environment, config, episodes, seed)
        rival = Opponent(environment.task, others, backend_for(next(iter((others or models).values())), None))
        return score(models, chosen, environment, config, episodes, seed, rival)


def _policies(model: Model | ModelPath, backend: str | None, trust: bool) -> dict[str, Model]:
    if isinstance(model, Model):
        return {SOLE_POLICY: model}
    if not trust:
        refuse_script(Path(model))
    return load_models(Path(model), backend)


def _without_refused(config: Config, arguments: set[str]) -> Config:
    """Leaves out those of `arguments` for which the environment has no parameter."""
    while arguments and config.env is not None:
        try:
            open_environment(config).close()
            break
        except ConfigError as cause:
            refused = re.search(r"unexpected keyword argument '(\w+)'", str(cause))
            kwargs = dict(getattr(config.env.config, "kwargs", {}))
            if refused is None or refused[1] not in arguments & kwargs.keys():
                raise
        del kwargs[refused[1]]
        logging.getLogger("relayrl").warning("This environment does not take env.kwargs.%s.", refused[1])
        settings = attrs.evolve(config.env.config, kwargs=kwargs)
        config = attrs.evolve(config, env=attrs.evolve(config.env, config=settings))
    return config


def open_fitting(
    config: Config, make: Callable[[], Env] | None, models: Mapping[str, Model], backend: Backend | None
) -> Environment:
    """An environment's single and vector forms may be different tasks. This is the one that the models fit."""

    def fits(env: Environment) -> bool:
        assert backend is not None
        try:
            Collector(env, backend, None).use(models)
        except ModelError:
            env.close()
            return False
        return True

    if make is not None or not models:
        return open_environment(config, make)
    if fits(usual := open_environment(config)):
        return usual
    with contextlib.suppress(RelayError):
        other = attrs.evolve(config, training_copies=2 if config.copies_together == 1 else 1)
        if fits(env := open_environment(other)):
            form = "single" if other.training_copies == 1 else "vector"
            logging.getLogger("relayrl").warning("The model fits only the %s form, so that is played.", form)
            return env
    return open_environment(config)


def _open_for_video(
    config: Config, make: Callable[[], Env] | None, models: Mapping[str, Model], backend: Backend
) -> Environment:
    """With `render_mode`, if it is still the same task with that."""
    with contextlib.closing(open_fitting(config, make, models, backend)) as plain:
        task = plain.task
    if make is None and config.env is not None and hasattr(settings := config.env.config, "kwargs"):
        settings = attrs.evolve(settings, kwargs={**settings.kwargs, "render_mode": "rgb_array"})
        rendering = attrs.evolve(config, env=attrs.evolve(config.env, config=settings))
        try:
            if type(env := open_environment(rendering)) is type(plain) and env.task == task:
                return env
            env.close()
        except ConfigError as cause:
            if "render_mode" not in str(cause):
                raise
    return open_fitting(config, make, models, backend)
