"""`train`, and the loop in which a collector acts and a trainer learns."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from relayrl_core.acting.collector import Collector, spawn_seeds
from relayrl_core.acting.environments import Schedules, give_cautions, open_environment
from relayrl_core.config.checking import TO_TRAIN, check_config
from relayrl_core.config.config import Config
from relayrl_core.config.document import ConfigSource, read_document
from relayrl_core.data.batch import Experience
from relayrl_core.model.loading import make_backend
from relayrl_core.plugins.driving import Feed, MakeEnv, Pool
from relayrl_core.plugins.environment import Environment
from relayrl_core.plugins.registry import registry
from relayrl_core.training.report import Report
from relayrl_core.training.run import OnProgress, Run
from relayrl_core.training.signals import deferred_interrupt
from relayrl_core.training.trainer import Trainer


def train(
    config: ConfigSource,
    out: str | os.PathLike[str] | None = None,
    *,
    resume: bool = False,
    on_progress: OnProgress | None = None,
    env: MakeEnv | None = None,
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
    return train_checked(checked.with_folder(None if out is None else Path(out)), resume, on_progress, env)


def check(config: ConfigSource) -> dict[str, Any]:
    """Raises `ConfigError` for what `train` would refuse to read. Returns the tables with every default filled in."""
    return check_config(read_document(config), TO_TRAIN).to_tables()


def train_checked(
    config: Config, resume: bool, on_progress: OnProgress | None, make: MakeEnv | None = None
) -> Report:
    config = (config if make is None else config.choosing("env", None)).for_training()
    # A plugin may bring the steps, from collectors or recorded data. Otherwise this process takes them.
    feed: Feed = registry().hook.relayrl_feed(config=config, make=make) or _LocalFeed(config, make)
    note = f"The run is saved in {config.run.out}. Continue it with --resume."
    with (
        contextlib.closing(feed),
        deferred_interrupt(note) as interrupted,
        Run.open(config, feed.task, resume, make) as run,
        run.running(on_progress),
    ):
        feed.feed(run, lambda: run.stopping or interrupted())
    return run.reporter.report()


def wrap_environment(env: Environment, config: Config, pool: Pool, seed: int) -> Environment:
    """Lets the plugins stand between a training run's actors and its environment."""
    hook = registry().hook.relayrl_wrap_environment
    wrapped: Environment = registry().pass_through(hook, "env", env=env, config=config, pool=pool, seed=seed)
    return wrapped


class _LocalFeed:
    def __init__(self, config: Config, make: MakeEnv | None) -> None:
        self._backend = make_backend(config.backend)
        self._env = open_environment(config, make)
        self.task, self.close = self._env.task, self._env.close

    def feed(self, run: Run, stopped: Callable[[], bool]) -> None:
        config, trainer = run.config, run.trainer
        give_cautions(self._env)
        schedules = Schedules(self._env, config.copies, trainer.progress)
        # The step count is part of the seed, so that a resumed run does not replay its first episodes.
        entropy = (config.run.seed, trainer.steps)
        env = wrap_environment(self._env, config, run.pool, spawn_seeds(1, *entropy, 1)[0])
        collector = Collector.start(env, self._backend, config.copies, *entropy)
        collector.log_probs = bool(run.sinks) or getattr(trainer.learner, "uses_log_probs", True)
        run.ready()
        take_turns(collector, trainer, schedules, run.add, stopped)


def take_turns(
    collector: Collector,
    trainer: Trainer,
    schedules: Schedules,
    deliver: Callable[[Experience], bool],
    stopped: Callable[[], bool],
) -> None:
    """Acts and learns in turn. `deliver` gives the trainer the steps, and returns whether its models changed."""
    changed, interval = True, trainer.learner.interval
    while not (trainer.finished or stopped()):
        try:
            # An off-policy learner updates from its replay, so steps are handed over only when it needs them.
            while True:
                if changed:
                    collector.use(trainer.models(), interval)
                schedules.advance(trainer.progress)
                collector.run(trainer.wanted, stopped)
                if stopped() or not (changed := trainer.learn_ahead(collector.pending)):
                    break
        finally:
            # The steps before a failure are good, and the sinks must have them.
            changed = deliver(collector.take())
