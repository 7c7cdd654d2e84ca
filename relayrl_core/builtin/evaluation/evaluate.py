"""`evaluate`: scores a saved model, in the environment that it was trained on or another."""

import contextlib
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from relayrl_core import (
    Backend,
    Collector,
    Config,
    ConfigError,
    Environment,
    MakeEnv,
    Model,
    ModelError,
    ModelSource,
    Opposed,
    RelayError,
    check_count,
    give_cautions,
    load_models,
    make_backend,
    open_environment,
)
from relayrl_core.builtin.evaluation.origin import evaluation_config, foreign_arguments
from relayrl_core.builtin.evaluation.scoring import Evaluation, score, start_playing
from relayrl_core.builtin.evaluation.video import check_video_name, record


def evaluate(
    model: ModelSource,
    episodes: int = 10,
    *,
    env: str | Mapping[str, Any] | MakeEnv | None = None,
    seed: int = 0,
    backend: str | None = None,
    video: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    opponent: ModelSource | None = None,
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
    if not (env is None or isinstance(env, str | Mapping) or callable(env)):
        raise ConfigError("env must be an id, a table or a function that makes one, such as lambda: MyEnv().")
    backend, make = backend or None, env if callable(env) else None
    models, source = load_models(model, backend, trust), None if isinstance(model, Model) else Path(model)
    others = None if opponent is None or opponent == "random" else load_models(opponent, backend, trust)
    first = next(iter(models.values()))
    chosen = make_backend(backend, first)
    config = evaluation_config(
        first, env, [overrides] if isinstance(overrides, str) else overrides, trust, source
    )
    config = _without_refused(config, foreign_arguments(first, env))

    def opposed(environment: Environment) -> Environment:
        return environment if opponent is None else Opposed.by(environment, others, backend, seed)

    if video is not None:
        check_video_name(Path(video))
        with contextlib.closing(_open_for_video(config, make, models, chosen)) as plain:
            collector = start_playing(models, chosen, filmed := opposed(plain), config, seed)
            record(collector, filmed, Path(video), config.eval.max_episode_steps)
    with contextlib.closing(open_fitting(config, make, models, chosen)) as environment:
        give_cautions(environment)
        return score(models, chosen, opposed(environment), config, episodes, seed)


def _without_refused(config: Config, arguments: set[str]) -> Config:
    """The config without each of the `env.kwargs` named in `arguments` that the environment refuses."""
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
        config = config.choosing("env", config.env.changed(kwargs=kwargs))
    return config


def open_fitting(
    config: Config, make: MakeEnv | None, models: Mapping[str, Model], backend: Backend | None
) -> Environment:
    """An environment's single and vector forms may be different tasks. This opens the form that the models fit."""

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
    config: Config, make: MakeEnv | None, models: Mapping[str, Model], backend: Backend
) -> Environment:
    """Opens the environment with `render_mode`, unless that argument is refused or changes the task."""
    with contextlib.closing(open_fitting(config, make, models, backend)) as plain:
        task = plain.task
    if make is None and config.env is not None and hasattr(settings := config.env.config, "kwargs"):
        rendering = config.choosing(
            "env", config.env.changed(kwargs={**settings.kwargs, "render_mode": "rgb_array"})
        )
        try:
            if type(env := open_environment(rendering)) is type(plain) and env.task == task:
                return env
            env.close()
        except ConfigError as cause:
            if "render_mode" not in str(cause):
                raise
    return open_fitting(config, make, models, backend)
