"""A learner at work in a run folder, from what is checked before it starts to what is saved however it ends."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator

import attrs

from relayrl_core.config.config import Config
from relayrl_core.data.batch import Experience
from relayrl_core.data.pieces import Joiner
from relayrl_core.errors import ConfigError, RelayError
from relayrl_core.plugins.driving import Callback, MakeEnv, Pool
from relayrl_core.plugins.environment import Task
from relayrl_core.plugins.learner import State
from relayrl_core.plugins.registry import registry
from relayrl_core.training.folder import RunFolder
from relayrl_core.training.report import Report
from relayrl_core.training.reporter import Reporter
from relayrl_core.training.saver import Saver
from relayrl_core.training.sinks import Sinks
from relayrl_core.training.starting import build_learner, check_start, start_from
from relayrl_core.training.trainer import Trainer

OnProgress = Callable[[Report], bool | None]
_LONGEST_EPISODE = 100_000  # An episode that never ends must not fill the memory.
_REPLAY_WORTH_KEEPING = 1000
_log = logging.getLogger("relayrl")


class Run:
    """Passes the steps that a feed brings to the sinks and to the trainer, and then saves and reports as is due.

    Making a `Run` changes nothing on disk.
    """

    def __init__(self, config: Config, task: Task, folder: RunFolder, make: MakeEnv | None = None) -> None:
        self.config, self.task, self.folder, self.make_env = config, task, folder, make
        self.trainer = trainer = Trainer(build_learner(config, task, make), config)
        self.callbacks: list[Callback] = []
        self.saver = Saver(config, task, folder, trainer, self.callbacks)
        saved = self.saver.resume() if folder.checkpoint.exists() else None
        self.resumed = saved and attrs.evolve(saved, state=State({}))
        """The checkpoint that the run was resumed from, without the learner's state. None for a new run."""
        if saved is None:
            self.saver.lineage = self.saver.lineage.seeded_by(start_from(config, trainer.learner))
        trainer.learner.models()  # A learner that builds its models lazily must fail before a folder is made.
        self.reporter = Reporter(config, trainer, folder, self._deliver_report)
        self.stopping = False
        self.sinks = Sinks(attrs.evolve(config, choices={}))
        self.joiner: Joiner | None = Joiner(_LONGEST_EPISODE)
        """Gives the sinks whole episodes. With None, the sinks get each piece as it comes."""
        self.pool: Pool = {}
        self.feed_metrics: Callable[[], dict[str, float]] = dict
        """The feed's own metrics, such as a server's number of clients."""
        self.callbacks += [each for own in registry().hook.relayrl_callbacks(run=self) for each in own]

    @classmethod
    @contextlib.contextmanager
    def open(cls, config: Config, task: Task, resume: bool, make: MakeEnv | None = None) -> Iterator["Run"]:
        """Checks the run's folder, and holds the folder's lock until the block ends."""
        assert config.run.out is not None
        with contextlib.closing(RunFolder(config.run.out, resume)) as folder:
            folder.check_free()
            check_start(config, folder)
            yield cls(config, task, folder, make)

    def stop(self) -> None:
        """Has the run save and end, as if `on_progress` had returned False."""
        self.stopping = True

    def _deliver_report(self, report: Report) -> None:
        for callback in self.callbacks:
            callback.on_report(report)
        if self._on_progress is not None and (answer := self._on_progress(report)) is not None:
            self.stopping |= not answer

    def ready(self) -> None:
        for callback in self.callbacks:
            callback.on_ready()

    def add(self, experience: Experience | None, screened: Experience | None = None) -> bool:
        """Returns whether the models changed. The learner gets `screened`, if given, but the sinks get everything.

        Without experience, the learner takes an update on its `[data]`.
        """
        trainer, version = self.trainer, self.trainer.version
        if self.sinks and experience is not None:
            pieces = experience.trajectories()
            self.sinks.write(self.joiner.add(pieces) if self.joiner else pieces)
        try:
            if experience is None:
                trainer.learn_from_data()
            else:
                trainer.add(screened or experience)
        except RelayError as cause:
            raise RelayError(
                f"Update {trainer.updates + 1}, after {trainer.steps:,} steps: {cause}"
            ) from cause
        self._do_what_is_due()
        self.reporter.announce_if_due(trainer.version != version)
        return trainer.version != version

    def idle(self) -> None:
        """For a feed to call now and then while it waits for steps."""
        self._do_what_is_due()
        for callback in self.callbacks:
            callback.on_idle()

    def _do_what_is_due(self) -> None:
        """Saves if it is time to, and calls the callbacks."""
        if self.saver.is_due:
            self.sinks.flush()
            self.saver.save()
        for callback in self.callbacks:
            callback.on_steps()

    @contextlib.contextmanager
    def running(self, on_progress: OnProgress | None, source: str = "train") -> Iterator[None]:
        """Makes the run's folder, and saves when the block ends, however it ends. `source` is for the monitors.

        If training fails with nothing worth keeping, the run's files are removed, so that the next try can start.
        """
        with contextlib.ExitStack() as outputs:
            self.sinks = Sinks(self.config)
            outputs.callback(self._close_sinks)
            for callback in self.callbacks:
                outputs.callback(callback.close)
            self.source, self._on_progress = source, on_progress
            self._begin()
            try:
                yield
            except BaseException as failure:
                mendable = source == "train" and not isinstance(failure, KeyboardInterrupt)
                if mendable and not self._is_worth_keeping():
                    try:
                        outputs.close()
                    finally:
                        self.folder.remove_own_files()
                elif self._try_saving() and mendable:
                    failure.add_note(f"The run is saved in {self.folder.path}. Continue it with --resume.")
                raise
            self._end()

    def _begin(self) -> None:
        config, folder, trainer = self.config, self.folder, self.trainer
        folder.lock()
        folder.check_free()  # Another process may have begun here meanwhile.
        try:
            if config.env is not None:
                config.env.check_plain()
        except ConfigError as cause:
            _log.warning(
                "%s Training goes on, but a rerun or `relayrl eval` would make another environment.", cause
            )
        tables = config.to_tables()
        if self.resumed and (start := folder.recorded_start()):
            tables["run"]["start_from"] = str(start)
        with folder.writing():
            folder.begin(tables, trainer.endless or trainer.total is None)
            trainer.reserve_version = folder.reserve_version
            folder.reserve_version(trainer.version)
            if not folder.checkpoint.exists() or self.saver.has_new_weights:
                self.saver.write_checkpoint()
            self.saver.write_models()
            for callback in self.callbacks:
                callback.on_begin()
        trainer.began = time.perf_counter()

    def _end(self) -> None:
        self.saver.save()
        if self.saver.saved_version == self.trainer.version:
            with self.folder.writing():
                self.folder.release_versions()
        for callback in self.callbacks:
            callback.on_end()
        self.reporter.announce()
        if (self.trainer.finished or self.stopping) and not self.saver.untrained:
            self.folder.end()

    def _try_saving(self) -> bool:
        try:
            self.saver.save()
        except (RelayError, OSError) as cause:
            _log.error(
                "The last good model stays in %s, since the newest was not saved: %s",
                self.folder.model,
                cause,
            )
            return False
        return True

    def _is_worth_keeping(self) -> bool:
        """Whether the run was resumed, has learned, or has gathered more of a replay than a first try does."""
        trainer = self.trainer
        has_replay = trainer.learner.max_version_lag is None and trainer.steps >= _REPLAY_WORTH_KEEPING
        # If the learner itself failed, trying again would not help, and the first model is still good.
        learner_failed = not trainer.is_consistent
        return bool(self.resumed or learner_failed or trainer.updates or self.saver.saved_step or has_replay)

    def _close_sinks(self) -> None:
        try:
            self.sinks.write(self.joiner.rest() if self.joiner else ())
        finally:
            self.sinks.close()
