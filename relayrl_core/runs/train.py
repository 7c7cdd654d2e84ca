"""Training in one process, on an environment that we step."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

import attrs
import numpy as np

from relayrl_core.config.config import TO_TRAIN, Config, check_config
from relayrl_core.config.document import ConfigSource, read_document
from relayrl_core.environments.copies import Env
from relayrl_core.environments.function import open_function
from relayrl_core.errors import ConfigError
from relayrl_core.interfaces.environment import Environment
from relayrl_core.runs.report import Report
from relayrl_core.runs.run import OnProgress, open_run, with_folder
from relayrl_core.runs.signals import deferred_interrupt
from relayrl_core.runtime.collector import Collector, spawn_seeds
from relayrl_core.runtime.loading import make_backend
from relayrl_core.runtime.loop import take_turns


def train(
    config: ConfigSource,
    out: str | os.PathLike[str] | None = None,
    *,
    resume: bool = False,
    on_progress: OnProgress | None = None,
    env: Callable[[], Env] | None = None,
) -> Report:
    """Trains as `config` says, a TOML file or a mapping, and returns the last report.

    `on_progress` gets each report, and may return False to save and stop. `env` makes one
    environment, in place of `[env] id`. Ctrl-C and SIGTERM save, then raise `KeyboardInterrupt`.
    """
    document = read_document(config)
    if env is not None and isinstance(table := document.tables.get("env"), dict):
        table.pop("id", None)
        table.pop("name", None)
    checked = check_config(document, [key for key in TO_TRAIN if env is None or key != "env.id"])
    return train_checked(with_folder(checked, None if out is None else Path(out)), resume, on_progress, env)


def open_environment(config: Config, make: Callable[[], Env] | None = None) -> Environment:
    if make is None:
        assert config.env is not None
        env: Environment = config.env.build(config.context())
        return env
    if not callable(make):
        raise ConfigError("env must be a function that makes an environment, such as lambda: MyEnv().")
    return open_function(make, config.context())


def train_checked(
    config: Config, resume: bool, on_progress: OnProgress | None, make: Callable[[], Env] | None = None
) -> Report:
    if make is not None:
        config = attrs.evolve(config, env=None)
    backend = make_backend(config.agent.backend)
    with (
        contextlib.closing(open_environment(config, make)) as env,
        deferred_interrupt(
            f"The run is saved in {config.run.out}. Continue it with --resume."
        ) as interrupted,
        open_run(config, env.task, resume, on_progress) as run,
    ):
        # A resumed run must not replay the episodes and the noise that it began with.
        *seeds, acting = spawn_seeds(config.copies.count + 1, config.run.seed, run.trainer.steps)
        collector = Collector(env, backend, np.random.default_rng(acting))
        collector.reset(seeds)
        take_turns(collector, run.trainer, run.add, lambda: run.stopping or interrupted())
    return run.report()
