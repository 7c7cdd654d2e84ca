"""Evaluation of a saved model."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from relayrl_core.config.config import Config, check_config
from relayrl_core.config.document import Document
from relayrl_core.environments.copies import Env
from relayrl_core.errors import ConfigError
from relayrl_core.model.model import Model
from relayrl_core.runtime.collector import Collector
from relayrl_core.runtime.evaluation import Evaluation, check_count, play
from relayrl_core.runtime.loading import ModelPath, load_models, make_backend
from relayrl_core.runtime.opening import open_environment


def evaluate(
    model: Model | ModelPath,
    episodes: int = 10,
    *,
    env: str | Mapping[str, Any] | Callable[[], Env] | None = None,
    seed: int = 0,
    backend: str | None = None,
) -> Evaluation:
    """Plays the best action. The environment is reset with `seed` once, and then runs on.

    `env` is an id, an `[env]` table or a function that makes one. By default it is the one trained on.
    """
    check_count("episodes", episodes)
    check_count("seed", seed, least=0)
    models = {"default": model} if isinstance(model, Model) else load_models(Path(model), backend)
    first = next(iter(models.values()))
    if env is None or isinstance(env, str | Mapping):
        environment = open_environment(env_config(first, env))
    else:
        environment = open_environment(Config(), env)
    with contextlib.closing(environment):
        chosen = (
            first.backend
            if first.backend and not backend
            else make_backend(backend, first.metadata.model_type)
        )
        collector = Collector(environment, chosen, None)
        collector.use(models)
        collector.reset([seed])
        return play(collector, 1, episodes, lambda _: None)


def env_config(model: Model, env: str | Mapping[str, Any] | None) -> Config:
    trained_on = model.metadata.meaning.origin.get("env") if model.metadata.meaning else None
    table = trained_on if env is None else env
    if isinstance(env, str):
        known = trained_on if isinstance(trained_on, Mapping) else {}
        # Its arguments and wrappers belong to the environment trained on, and the provider to any.
        table = known if known.get("id") == env else {"name": known.get("name", "gymnasium"), "id": env}
    if not isinstance(table, Mapping):
        raise ConfigError("The model does not say what it was trained on. Give --env ID (in Python, env=).")
    return check_config(Document({"env": {**table, "count": 1}}), ["env.id"])
