"""A run from start to end: what is checked before its folder is made, and what is saved however it ends."""

import contextlib
import logging
from collections.abc import Callable, Iterator

from relayrl_core.config.config import Config
from relayrl_core.environments.copies import Env
from relayrl_core.errors import ConfigError, RelayError
from relayrl_core.outputs.monitors import Monitors
from relayrl_core.outputs.sinks import Sinks
from relayrl_core.plugins.environment import Task
from relayrl_core.training.evaluator import PeriodicEvaluator
from relayrl_core.training.folder import RunFolder
from relayrl_core.training.run import OnProgress, Run, writing

_log = logging.getLogger("relayrl")


@contextlib.contextmanager
def open_run(
    config: Config,
    task: Task,
    resume: bool,
    on_progress: OnProgress | None,
    source: str = "train",
    make: Callable[[], Env] | None = None,
) -> Iterator[Run]:
    """Checks all that it can before it makes the folder, and saves when the block ends, however it ends.

    Training that fails with nothing worth keeping takes its files back, so that the next try can start.
    """
    assert config.run.out is not None
    with contextlib.closing(RunFolder(config.run.out)) as folder, contextlib.ExitStack() as stack:
        folder.check_free(resume)
        _check_start(config, folder)
        run = Run(config, task, folder, on_progress, make)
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


def _check_start(config: Config, folder: RunFolder) -> None:
    given, recorded = config.run.start_from, folder.recorded_start()
    if given and folder.checkpoint.exists() and (recorded is None or given.resolve() != recorded.resolve()):
        raise ConfigError(
            f"{config.label}: run.start_from is {given}, but the run in {folder.path} did not start from that, and "
            "--resume goes on from its checkpoint. To go back to an earlier model, use relayrl rollback "
            f"{folder.path} --to STEPS. To start from this one, choose another folder with --out."
        )
