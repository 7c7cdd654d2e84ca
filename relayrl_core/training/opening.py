"""A run from start to end: what is checked before its folder is made, and what is saved however it ends."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping

import attrs

from relayrl_core.acting.loading import load_models
from relayrl_core.config.config import Config
from relayrl_core.environments.copies import Env
from relayrl_core.environments.normalizers import move_into_model, named_normalizers, refuse_in_new_run
from relayrl_core.errors import ConfigError, InputError, RelayError
from relayrl_core.model.model import Model
from relayrl_core.outputs.monitors import Monitors
from relayrl_core.outputs.sinks import Sinks
from relayrl_core.plugins.environment import Task
from relayrl_core.training.evaluator import PeriodicEvaluator
from relayrl_core.training.folder import RunFolder
from relayrl_core.training.lineage import needs_seed
from relayrl_core.training.run import OnProgress, Run, writing
from relayrl_core.training.settling import keep_stored_settings, settle

_log = logging.getLogger("relayrl")


@contextlib.contextmanager
def open_run(
    config: Config,
    task: Task,
    resume: bool,
    on_progress: OnProgress | None,
    source: str = "train",
    make: Callable[[], Env] | None = None,
    endless: bool = False,
) -> Iterator[Run]:
    """Checks all that it can before it makes the folder, and saves when the block ends, however it ends.

    Training that fails with nothing worth keeping takes its files back, so that the next try can start.
    An `endless` run needs `run.steps` only for its schedules.
    """
    assert config.run.out is not None
    with contextlib.closing(RunFolder(config.run.out)) as folder, contextlib.ExitStack() as stack:
        folder.check_free(resume)
        _check_start(config, folder)
        config = settle(keep_stored_settings(config, folder), task)
        live = endless or source == "training_server"
        if not live:  # A live run's programs make their own environments, wrappers and all.
            config, _ = move_into_model(config)
        refuse_in_new_run(config, named_normalizers(config))
        given = _given_models(config, folder) if live else {}
        if given and not folder.checkpoint.exists():
            config = attrs.evolve(config, run=attrs.evolve(config.run, start_from=config.agent.model))
            given = {}
        run = Run(config, task, folder, on_progress, make, live)
        run.trainer.endless = endless
        try:
            if given:
                run.seed(given)
        except InputError as cause:
            raise ConfigError(
                f"{config.label}: the learner cannot start from the given model: {cause}"
            ) from cause
        run.evaluator = PeriodicEvaluator(config, make) if config.run.eval_steps else None
        run.sinks = Sinks(config.sinks, config.context())
        stack.callback(run.close_sinks)
        folder.lock()
        folder.check_free(resume)  # Another process may have begun here meanwhile.
        with writing(folder):
            run.begin()
        run.monitors = stack.enter_context(contextlib.closing(Monitors(config, source)))
        try:
            yield run
        except BaseException as failure:
            mendable = source == "train" and not isinstance(failure, KeyboardInterrupt)
            if mendable and not run.worth_keeping:
                try:
                    stack.close()
                finally:
                    folder.take_back()
                raise
            try:
                run.save()
                if mendable:
                    failure.add_note(f"The run is saved in {folder.path}. Continue it with --resume.")
            except (RelayError, OSError) as cause:
                _log.error(
                    "The last good model stays in %s, since the newest was not saved: %s", folder.model, cause
                )
            raise
        with writing(folder):
            run.save()
            if run.saved_version == run.trainer.version:
                folder.release_versions()
        if run.trainer.finished:
            run.evaluate()
        run.announce()
        if (run.trainer.finished or run.stopping) and not run.untrained:
            folder.end()


def _given_models(config: Config, folder: RunFolder) -> Mapping[str, Model]:
    """Those at `agent.model`, if the run is to take their weights."""
    path = config.agent.model
    # A model that is only on the agents' machines comes over the link.
    if not config.agent.learn or config.run.start_from or path is None or not path.exists():
        return {}
    if path.resolve() == folder.path.resolve():
        return {}
    models = load_models(path)
    return models if needs_seed(folder, models) else {}


def _check_start(config: Config, folder: RunFolder) -> None:
    given, recorded = config.run.start_from, folder.recorded_start()
    if given and folder.checkpoint.exists() and (recorded is None or given.resolve() != recorded.resolve()):
        raise ConfigError(
            f"{config.label}: run.start_from is {given}, but the run in {folder.path} did not start from that, and "
            "--resume goes on from its checkpoint. To go back to an earlier model, use relayrl rollback "
            f"{folder.path} --to STEPS. To start from this one, choose another folder with --out."
        )
