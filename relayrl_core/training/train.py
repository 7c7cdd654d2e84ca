"""Training on an environment that we step, in this process or in collectors."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from relayrl_core.acting.collector import start_collector
from relayrl_core.acting.loading import make_backend
from relayrl_core.acting.opponents import Opposed
from relayrl_core.config.checking import TO_TRAIN, check_config
from relayrl_core.config.config import Config
from relayrl_core.config.document import ConfigSource, read_document
from relayrl_core.data.batch import Experience
from relayrl_core.environments.copies import Env
from relayrl_core.environments.opening import find_task, give_cautions, open_environment
from relayrl_core.environments.schedules import Schedules
from relayrl_core.errors import ConfigError
from relayrl_core.link.wire import LOCAL_WIRE
from relayrl_core.plugins.environment import SOLE_AGENT, Task
from relayrl_core.plugins.formats import read_trajectories
from relayrl_core.processes.jobs import write_job
from relayrl_core.processes.signals import deferred_interrupt
from relayrl_core.training.opening import open_run
from relayrl_core.training.report import Report
from relayrl_core.training.run import OnProgress, Run
from relayrl_core.training.self_play import Pool
from relayrl_core.training.service import TrainingService
from relayrl_core.training.trainer import take_turns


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
    return train_checked(checked.with_folder(None if out is None else Path(out)), resume, on_progress, env)


def check(config: ConfigSource) -> dict[str, Any]:
    """Raises `ConfigError` for what `train` would refuse to read. Returns the tables with every default filled in."""
    return check_config(read_document(config), TO_TRAIN).to_tables()


def _saving_on_interrupt(config: Config) -> contextlib.AbstractContextManager[Callable[[], bool]]:
    return deferred_interrupt(f"The run is saved in {config.run.out}. Continue it with --resume.")


def train_checked(
    config: Config, resume: bool, on_progress: OnProgress | None, make: Callable[[], Env] | None = None
) -> Report:
    if make is not None and config.collectors is not None:
        raise ConfigError(
            'A function cannot be sent to [collectors]. Name the environment as env.id = "file.py:Class".'
        )
    if make is not None:
        config = attrs.evolve(config, env=None)
    if config.data.path is not None:
        return _train_on_data(config, resume, on_progress, make)
    job = None if config.collectors is None else write_job(config, ("run", "env", "agent"))
    backend = make_backend(config.agent.backend)
    # With collectors, this process has one copy, and only until they start.
    env = open_environment(config if job is None else config.with_one_copy(), make)
    (opened := contextlib.ExitStack()).callback(env.close)
    with (
        opened,
        _saving_on_interrupt(config) as interrupted,
        open_run(config, env.task, resume, on_progress, make=make) as run,
    ):
        give_cautions(env)

        def stopped() -> bool:
            return run.stopping or interrupted()

        schedules = Schedules(env, config.copies, run.trainer.progress)
        if job is not None:
            run.try_evaluator()
            opened.close()
            _train_with_collectors(run, job, stopped)
        else:
            deliver: Callable[[Experience], bool] = run.add
            if config.self_play is not None:
                pool = Pool(run, backend)
                env, deliver = Opposed(env, pool.draw, [config.run.seed, run.trainer.steps, 2]), pool.add
            # A resumed run must not replay the episodes and the noise that it began with.
            collector = start_collector(env, backend, config.copies, config.run.seed, run.trainer.steps)
            collector.log_probs = bool(run.sinks) or getattr(run.trainer.learner, "uses_log_probs", True)
            run.try_evaluator()
            take_turns(collector, run.trainer, schedules, deliver, stopped)
    return run.report()


def task_of_data(config: Config, make: Callable[[], Env] | None = None) -> Task:
    """That of the environment or of `[spaces]`, or else the files' own."""
    assert config.data.path is not None
    if make is not None:
        with contextlib.closing(open_environment(config.with_one_copy(), make)) as env:
            return env.task
    if (task := find_task(config)) is not None:
        return task
    if (first := next(read_trajectories(config.data.path, config.data.columns), None)) is None:
        raise ConfigError(
            f"{config.label}: data.path: {config.data.path} is empty. Record some episodes there."
        )
    if first.spaces is None:
        raise ConfigError(
            f"{config.label}: {config.data.path} does not give its spaces. Add env.id or [spaces]."
        )
    return Task({SOLE_AGENT: first.spaces})


def _train_on_data(
    config: Config, resume: bool, on_progress: OnProgress | None, make: Callable[[], Env] | None
) -> Report:
    task = task_of_data(config, make)
    with (
        _saving_on_interrupt(config) as interrupted,
        open_run(config, task, resume, on_progress, make=make) as run,
    ):
        run.try_evaluator()
        while not (run.trainer.finished or run.stopping or interrupted()):
            run.add(None)
    return run.report()


def _train_with_collectors(run: Run, job: bytes, stopped: Callable[[], bool]) -> None:
    config = run.config
    assert config.collectors is not None
    if run.trainer.finished:
        return
    # The launcher carries the frames itself, so neither [transport] nor [[codecs]] applies.
    launcher = config.collectors.build(config.context())
    with contextlib.closing(launcher.launch(job, config.collection.count)) as endpoint:
        TrainingService(run, endpoint, LOCAL_WIRE, live=False).serve(
            lambda: run.trainer.finished or stopped(), bool
        )
