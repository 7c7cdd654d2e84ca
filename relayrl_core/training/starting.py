"""How a run gets its learner and its first weights."""

import contextlib
import functools
import logging
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import gymnasium

from relayrl_core.acting.environments import open_environment
from relayrl_core.config.config import Config
from relayrl_core.errors import ConfigError, InputError
from relayrl_core.model.loading import load_models
from relayrl_core.model.model import Model
from relayrl_core.plugins.driving import MakeEnv
from relayrl_core.plugins.environment import Task
from relayrl_core.plugins.learner import Learner, State
from relayrl_core.training.checkpoint import Checkpoint
from relayrl_core.training.folder import RunFolder

_log = logging.getLogger("relayrl")


@attrs.frozen
class Lineage:
    """Which run this is, and what it started from. A checkpoint keeps these among its counters."""

    run: str | None = attrs.field(factory=lambda: uuid.uuid4().hex[:16])
    """Stays the same when the run is resumed. None for a run whose first checkpoint had no lineage."""
    seeds: tuple[str, ...] = ()
    """The ids of the models that the run took its first weights from."""
    seeded: bool = False
    """Whether those models had been trained."""

    @classmethod
    def read(cls, counters: Mapping[str, Any], has_start: bool = False) -> "Lineage":
        return cls(counters.get("run"), tuple(counters.get("seeds", ())), counters.get("seeded", has_start))

    def seeded_by(self, models: Mapping[str, Model]) -> "Lineage":
        trained = not all(model.untrained for model in models.values())
        return Lineage(self.run, tuple(model.id for model in models.values()), trained)


def build_learner(config: Config, task: Task, make: MakeEnv | None = None) -> Learner:
    assert config.algorithm is not None
    opener = functools.partial(_open_single, config, make) if config.env or make else None
    context = config.context(task=task, open_env=opener)
    learner: Learner = config.algorithm.build(context)
    if context.data is not None and not getattr(learner, "reads_data", False):
        raise ConfigError(
            f'{config.label}: {config.algorithm.name} cannot learn from [data] alone. Use "bc" or "iql". An '
            "off-policy algorithm can start from recorded steps with algorithm.replay_from."
        )
    return learner


def _open_single(config: Config, make: MakeEnv | None) -> Any:
    """One copy as Gymnasium has it, for `Context.open_env`."""
    single = attrs.evolve(config.with_one_copy(), training_copies=1).choosing("algorithm", None)
    env = open_environment(single, make)
    if not isinstance(first := getattr(env, "first", None), gymnasium.Env):
        env.close()
        raise ConfigError('The algorithm needs a single Gymnasium environment. Set env.name to "gymnasium".')
    return first


def _saved_state(file: Path, algorithm: str) -> State | None:
    saved = Checkpoint.read(file) if file.is_file() else None
    return saved.state if saved and saved.algorithm == algorithm else None


def start_from(config: Config, learner: Learner) -> Mapping[str, Model]:
    """Gives the learner the weights of `run.start_from`, and returns the models there."""
    assert config.algorithm is not None
    if (source := config.run.start_from) is None:
        return {}
    run, algorithm = RunFolder(source), config.algorithm.offer.name
    try:
        if (folder := run.preferred) == run.best:
            folder = run.model
            _log.warning("Starting from the last model and its critics, though %s scored higher.", run.best)
        models = load_models(folder)
        # A copy of a run's models may have the critics beside it. If the critics do not fit, use the models alone.
        if state := _saved_state(run.weights, algorithm):
            with contextlib.suppress(ConfigError):
                learner.start_from(models, state)
                return models
        learner.start_from(models, _saved_state(run.checkpoint, algorithm))
    except InputError as cause:
        raise ConfigError(f"{config.label}: run.start_from: {cause}") from cause
    return models


def check_start(config: Config, folder: RunFolder) -> None:
    given, recorded = config.run.start_from, folder.recorded_start()
    if given and folder.checkpoint.exists() and (recorded is None or given.resolve() != recorded.resolve()):
        raise ConfigError(
            f"{config.label}: run.start_from is {given}, but the run in {folder.path} did not start from that, and "
            "--resume goes on from its checkpoint. To go back to an earlier model, use relayrl rollback "
            f"{folder.path} --to STEPS. To start from this one, choose another folder with --out."
        )
