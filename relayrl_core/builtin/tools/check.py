"""`relayrl check`: finds what would stop a run, without making its folder."""

import argparse
import contextlib
import itertools
import tempfile
from collections.abc import Mapping
from pathlib import Path

from relayrl_core import (
    Answer,
    Choice,
    Collector,
    Config,
    Environment,
    Model,
    Run,
    RunConfig,
    RunFolder,
    Schedules,
    build_learner,
    check_config,
    find_task,
    give_cautions,
    hide_secrets,
    make_backend,
    open_environment,
    random_steps,
    read_document,
    registry,
    spawn_seeds,
)

_TO_TRAIN = ("run.steps", "env.id", "algorithm.name")
_MOST_STEPS = 200


def run(arguments: argparse.Namespace) -> Answer:
    document = read_document(arguments.config, arguments.set)
    agent = document.tables.get("agent")
    # An application or a server can do without steps, an environment or an algorithm.
    embedded = bool(document.tables.keys() & {"transport", "spaces", "server", "rewards"}) or (
        isinstance(agent, dict) and bool(agent.keys() - {"backend"})
    )
    config = check_config(document, _TO_TRAIN if not embedded else ["env.id"] if arguments.step else ())
    if config.backend is not None:
        Choice.default("backend", config.backend, f"{config.label}: agent.backend")
    prepared, data = config.for_training(), config.data.path
    note = "" if config.env is None else _check_environment(prepared, arguments.step)
    if config.env is None and config.algorithm is not None:
        task = (
            find_task(config) if data is None else registry().hook.relayrl_feed(config=config, make=None).task
        )
        if task is not None:
            build_learner(config, task).models()
    given = (config.run.steps or config.run.updates, config.env or data, config.algorithm)
    missing = ", ".join(key for key, value in zip(_TO_TRAIN, given, strict=True) if value is None)
    note += f" `relayrl train` would also need {missing}." if missing else ""
    return Answer(hide_secrets(config.to_tables()), f"{arguments.config} is valid.{note}")


def _check_environment(config: Config, step: bool) -> str:
    with contextlib.closing(open_environment(config)) as env, tempfile.TemporaryDirectory() as nowhere:
        give_cautions(env)
        Schedules(env, config.copies)
        models = None
        if config.algorithm is not None:
            # The weights to start from may not exist yet, such as those of an earlier stage.
            fresh = config.changed(RunConfig, start_from=None)
            (trial := Run(fresh, env.task, RunFolder(Path(nowhere)))).ready()
            models = trial.trainer.models()
        if not step:
            return ""
        taken, ended = _try_steps(config, env, models)
    return f" Its environment took {taken} steps, in which {'an' if ended else 'no'} episode ended."


def _try_steps(config: Config, env: Environment, models: Mapping[str, Model] | None) -> tuple[int, bool]:
    """Plays as the run would begin, or at random without `models`, until just after an episode ends.

    Returns the steps of each copy, and whether an episode ended.
    """
    copies, seed = config.copies.count, config.run.seed
    if models is None:
        steps = random_steps(env, spawn_seeds(copies, seed))
        ends = (any(outcome.over.any() for outcome in outcomes.values()) for _, outcomes in steps)
    else:
        collector = Collector.start(env, make_backend(config.backend), config.copies, seed, 0)
        collector.use(models)
        ends = (len(collector.step()) > 0 for _ in itertools.count())
    for taken, ended in enumerate(itertools.islice(ends, _MOST_STEPS), 1):
        if ended:
            next(ends)  # A vector environment resets only now.
            return taken + 1, True
    return _MOST_STEPS, False
