"""Opens a *live* run, which learns from programs that it does not control, and starts it from their model."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from relayrl_core import (
    Config,
    ConfigError,
    InputError,
    Model,
    Report,
    Run,
    RunConfig,
    RunFolder,
    Task,
    load_models,
    make_backend,
)
from relayrl_core.builtin.live.learner.saving import InterimSaves
from relayrl_core.builtin.live.tables import AgentConfig


@contextlib.contextmanager
def open_live_run(
    config: Config,
    task: Task,
    resume: bool,
    on_progress: Callable[[Report], Any] | None,
    endless: bool = False,
) -> Iterator[Run]:
    """An `endless` run is an agent's own, and needs `run.steps` only for its schedules. Other runs are a server's."""
    if config.data.path is not None:
        raise ConfigError(
            "data.path is for `relayrl train`, and a live learner learns from its agents. Train on the data "
            "first, and give that run as run.start_from."
        )
    config = config.for_training(live=True)
    assert config.run.out is not None
    folder, path = RunFolder(config.run.out), config[AgentConfig].model
    given = _given_models(config, folder)
    if given and path and not folder.checkpoint.exists():
        # A run's last model comes with its critics. But if the actors loaded the run's best model, the learner
        # must start from that model too.
        source = RunFolder(path)
        start = source.best if source.preferred == source.best else path
        config, given = config.changed(RunConfig, start_from=start), {}
    with Run.open(config, task, resume) as run:
        run.trainer.endless = endless
        run.callbacks.insert(0, InterimSaves(run))
        try:
            if given:
                take_weights(run, given)
        except InputError as cause:
            raise ConfigError(
                f"{config.label}: the learner cannot start from the given model: {cause}"
            ) from cause
        with run.running(on_progress, "train" if endless else "training_server"):
            yield run


def _given_models(config: Config, folder: RunFolder) -> Mapping[str, Model]:
    """The models at `agent.model`, if the run is to take their weights. Otherwise none."""
    table = config[AgentConfig]
    # A model that is only on the agents' machines comes over the link.
    if not table.learn or config.run.start_from or table.model is None or not table.model.exists():
        return {}
    if table.model.resolve() == folder.path.resolve():
        return {}
    models = load_models(table.model)
    return models if needs_seed(folder, models) else {}


def needs_seed(folder: RunFolder, given: Mapping[str, Model]) -> bool:
    """Whether the run in `folder` is to take the given weights, rather than go on with its own.

    Raises `ConfigError` if either choice would throw away something that was learned.
    """
    if not folder.checkpoint.exists():
        return True
    counters = folder.read_header().counters
    run, seeds = counters.get("run"), counters.get("seeds", ())
    if all(m.untrained or m.id in seeds or (run and m.origin.get("run") == run) for m in given.values()):
        return False
    if not counters.get("updates"):
        return True
    if run is None:  # The checkpoint does not say what the run started from, so assume the given model.
        return False
    raise ConfigError(
        f"{folder.path} holds a run of {counters['steps']:,} steps that did not start from the given model, and "
        "would replace it. To learn on from the given model, choose another folder as run.out. To go on with "
        "that run, leave out model= and agent.model."
    )


def take_weights(run: Run, models: Mapping[str, Model]) -> None:
    """Gives the models' weights to the learner. If they do not fit, this raises `InputError` and changes nothing."""
    learner, backend = run.trainer.learner, make_backend(run.config.backend)
    for model in models.values():
        model.open(backend)
    before = copy.deepcopy(learner.state())
    try:
        learner.start_from(models, None)
    except InputError:
        learner.restore(before)
        raise
    run.trainer.note_new_weights()
    run.saver.lineage, run.saver.has_new_weights = run.saver.lineage.seeded_by(models), True
