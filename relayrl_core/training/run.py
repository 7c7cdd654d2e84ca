"""A learner at work in a run folder: starting, resuming, reporting and saving. Its driver brings the steps."""

import contextlib
import copy
import functools
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from relayrl_core.acting.loading import load_models, make_backend, with_origin
from relayrl_core.acting.origin import describe_environment
from relayrl_core.config.config import Config
from relayrl_core.data.batch import Experience
from relayrl_core.data.pieces import Joiner
from relayrl_core.environments.copies import Env
from relayrl_core.environments.opening import open_single
from relayrl_core.errors import ConfigError, InputError, ModelError, RelayError
from relayrl_core.model.best import models_folder
from relayrl_core.model.model import Model
from relayrl_core.outputs.monitors import Monitors
from relayrl_core.outputs.sinks import Sinks
from relayrl_core.plugins.environment import Task
from relayrl_core.plugins.learner import Learner, State
from relayrl_core.processes.jobs import check_plain
from relayrl_core.training.checkpoint import DAMAGE, Checkpoint, damaged
from relayrl_core.training.evaluator import PeriodicEvaluator, drop_stale_lead
from relayrl_core.training.folder import WEIGHTS_FILE, RunFolder, replace_models, save_models
from relayrl_core.training.lineage import Lineage, is_untrained
from relayrl_core.training.progress_file import ProgressFile
from relayrl_core.training.report import Report
from relayrl_core.training.rollout import pack_rollout, unpack_rollout
from relayrl_core.training.trainer import Trainer

OnProgress = Callable[[Report], bool | None]
_STEPS_BETWEEN_REPORTS = 200
_LONGEST_EPISODE = 100_000  # An episode that never ends must not fill the memory.
_REPLAY_WORTH_KEEPING = 1000
_LEAST_SECONDS_BETWEEN_SAVES, _WORK_PER_SAVE = 1.0, 20
"""A live learner waits this many times as long as its last save took, so that saving takes 5% of its time."""
_log = logging.getLogger("relayrl")


def build_learner(config: Config, task: Task, make: Callable[[], Env] | None = None) -> Learner:
    assert config.algorithm is not None
    opener = functools.partial(open_single, config, make) if config.env or make else None
    learner: Learner = config.algorithm.build(config.context(task=task, open_env=opener))
    if config.data.path is not None and not getattr(learner, "reads_data", False):
        raise ConfigError(
            f'{config.label}: {config.algorithm.name} cannot learn from [data] alone. Use "bc" or "iql". An '
            "off-policy algorithm can start from recorded steps with algorithm.replay_from."
        )
    return learner


def _saved_state(file: Path, algorithm: str) -> State | None:
    saved = Checkpoint.read(file) if file.is_file() else None
    return saved.state if saved and saved.algorithm == algorithm else None


def _start_from(config: Config, learner: Learner) -> Mapping[str, Model]:
    """Gives the learner the weights of `run.start_from`, and returns the models there."""
    assert config.algorithm is not None
    if (source := config.run.start_from) is None:
        return {}
    run, algorithm = RunFolder(source), config.algorithm.offer.name
    try:
        if (folder := models_folder(source)) == run.best:
            if source == config.agent.model:  # The learner must start from the model that actors have.
                learner.start_from(models := load_models(source), None)
                return models
            folder = run.model
            _log.warning("Starting from the last model and its critics, though %s scored higher.", run.best)
        models = load_models(folder)
        # Critics that were copied beside a bundle are a help, and the bundle does without them if they do not fit.
        if state := _saved_state(source / WEIGHTS_FILE, algorithm):
            with contextlib.suppress(ConfigError):
                learner.start_from(models, state)
                return models
        learner.start_from(models, _saved_state(run.checkpoint, algorithm))
    except InputError as cause:
        raise ConfigError(f"{config.label}: run.start_from: {cause}") from cause
    return models


class Run:
    """Made by `open_run`. A `live` one learns from programs that it does not control.

    Beside the checkpoints that the config asks for, a live run makes interim ones, which `run.keep` passes over.
    """

    def __init__(
        self,
        config: Config,
        task: Task,
        folder: RunFolder,
        on_progress: OnProgress | None,
        make: Callable[[], Env] | None = None,
        live: bool = False,
    ) -> None:
        assert config.algorithm is not None
        self.config, self.task, self.folder = config, task, folder
        self._live, self._interim, self._save_cost = live, False, 0.0
        self.lineage, self._seeded, self._seed_is_unsaved = Lineage(), False, False
        self.stopping = False
        """Whether `on_progress` has asked to stop, or an evaluation has reached `eval.stop_at`."""
        self._algorithm, self._on_progress = config.algorithm.offer.name, on_progress
        self.saved_version = 0
        """The version that the checkpoint holds."""
        self._resumed = resumed = folder.checkpoint.exists()
        self.trainer = Trainer(
            build_learner(config, task, make),
            config.run.updates or config.run.steps,
            config.copies.count - 1,
            config.learning.clip_rewards,
        )
        self._seconds_before = self._resume() if resumed else 0.0
        if not resumed:
            self._note_seed(_start_from(config, self.trainer.learner))
        self.trainer.learner.models()  # Whatever a learner put off until first use fails before a folder is made.
        self._first_step = self._saved_step = self._due_step = self._reported_step = self.trainer.steps
        self._began = self._reported_at = self._saved_at = self._due_at = time.perf_counter()
        self._learner_is_whole = True
        self.sinks = Sinks((), config.context())
        self.monitors = Monitors(Config(), "")
        self._shown: object = None
        self.gauges: Callable[[], dict[str, float]] = dict
        """The driver's own figures, for monitors."""
        self.evaluator: PeriodicEvaluator | None = None
        self._evaluated_step = self.trainer.steps
        self._eval_figures: dict[str, float] = {}
        self.joiner: Joiner | None = Joiner(_LONGEST_EPISODE)
        """Gives the sinks whole episodes. Without it they get each piece as it comes."""

    def _resume(self) -> float:
        saved = Checkpoint.read(self.folder.checkpoint)
        try:
            if saved.algorithm != self._algorithm:
                raise ConfigError(f'algorithm.name was "{saved.algorithm}" and is now "{self._algorithm}".')
            if saved.task != self.task.to_json():
                raise ConfigError("the environment's spaces are not those that it was trained on.")
            self.trainer.learner.restore(saved.state)
            self.saved_version = saved.counters["version"]
            self.trainer.restore(saved.counters, self.folder.first_version(self.saved_version))
            self.lineage, self._interim = Lineage.read(saved.counters), saved.counters.get("interim", False)
            self._seeded = saved.counters.get("seeded", self.folder.recorded_start() is not None)
            if saved.rollout:
                models = self.trainer.learner.models()
                self.trainer.rollout = unpack_rollout(saved.counters["rollout"], saved.rollout, models)
        except DAMAGE as cause:  # The first release's checkpoints have no checksum.
            raise damaged(self.folder.checkpoint, repr(cause)) from cause
        except InputError as cause:
            raise ConfigError(
                f"{self.config.label}: the run cannot be resumed from {self.folder.checkpoint}: {cause} "
                "Undo the change, or choose another folder with --out."
            ) from cause
        return saved.seconds

    def _note_seed(self, models: Mapping[str, Model]) -> None:
        self.lineage = self.lineage.seeded_by(models)
        self._seeded = not all(map(is_untrained, models.values()))

    @property
    def untrained(self) -> bool:
        """Whether its models still have their first, random weights."""
        return not (self.trainer.updates or self._seeded)

    @property
    def own_steps(self) -> int | None:
        """The steps that it has learned from, if it is known to have started from random weights."""
        trainer = self.trainer
        return None if self._seeded or self.lineage.run is None else trainer.steps - trainer.stale_steps

    def seed(self, models: Mapping[str, Model]) -> None:
        """Takes their weights. If they do not fit, it raises `InputError` and changes nothing."""
        learner, backend = self.trainer.learner, make_backend(self.config.agent.backend)
        for model in models.values():
            model.open(backend)
        before = copy.deepcopy(learner.state())
        try:
            learner.start_from(models, None)
        except InputError:
            learner.restore(before)
            raise
        self.trainer.note_new_weights()
        self._note_seed(models)
        self._seed_is_unsaved = True

    def begin(self) -> None:
        if self.config.env is not None:
            try:
                check_plain(self.config.env.config, self.config.env.where)
            except ConfigError as cause:
                _log.warning(
                    "%s Training goes on, but a rerun or `relayrl eval` would make another environment.",
                    cause,
                )
        tables = self.config.to_tables()
        if self._resumed and (start := self.folder.recorded_start()):
            tables["run"]["start_from"] = str(start)
        self.folder.begin(tables, self.trainer.endless or self.trainer.total is None)
        drop_stale_lead(self.config, self.folder.best)
        self.trainer.reserve_version = self.folder.reserve_version
        self.folder.reserve_version(self.trainer.version)
        if not self.folder.checkpoint.exists() or self._seed_is_unsaved:
            self._write_checkpoint()
        self._write_models()
        self._progress = ProgressFile(self.folder.progress, self.trainer.steps)
        self._began = time.perf_counter()

    def add(self, experience: Experience | None, screened: Experience | None = None) -> bool:
        """Returns whether the models changed. With `screened`, the learner gets that, and the sinks still all.

        Without experience, the learner takes an update on its `[data]`.
        """
        trainer, version = self.trainer, self.trainer.version
        if self.sinks and experience is not None:
            pieces = experience.trajectories()
            self.sinks.write(self.joiner.add(pieces) if self.joiner else pieces)
        self._learner_is_whole = False
        try:
            if experience is None:
                trainer.learn_from_data()
            else:
                trainer.add(screened or experience)
        except RelayError as cause:
            raise RelayError(
                f"Update {trainer.updates + 1}, after {trainer.steps:,} steps: {cause}"
            ) from cause
        self._learner_is_whole = True
        self.save_if_due()
        if self._is_due(self._evaluated_step, self.config.run.eval_steps):
            self.evaluate()
        has_news = trainer.version != version or time.perf_counter() > self._reported_at + 1
        if has_news and trainer.steps - self._reported_step >= _STEPS_BETWEEN_REPORTS:
            self.announce()
        return trainer.version != version

    def save_if_due(self) -> None:
        table, now, steps = self.config.run, time.perf_counter(), self.trainer.steps
        late = table.checkpoint_seconds and now >= self._due_at + table.checkpoint_seconds
        due = (late and steps > self._due_step) or self._is_due(self._due_step, table.checkpoint_steps)
        if due and not self.trainer.finished:
            self.sinks.flush()
            self.save()
        elif self._live and (steps > self._saved_step or self._seed_is_unsaved):
            pause = max(_LEAST_SECONDS_BETWEEN_SAVES, _WORK_PER_SAVE * self._save_cost)
            if now >= self._saved_at + pause:
                self.sinks.flush()
                self._save_interim()

    def _save_interim(self) -> None:
        try:
            self.save(interim=True)
        except RelayError as cause:  # The disk may have room again by the next checkpoint that must succeed.
            _log.warning("%s Learning goes on.", cause)
            self._saved_at, self._save_cost = time.perf_counter(), max(2 * self._save_cost, 0.1)

    def _is_due(self, last: int, every: int | None) -> bool:
        return every is not None and self.trainer.steps // every > last // every

    def evaluate(self) -> None:
        """Scores the model, if the config asks for that and there have been steps since the last time."""
        if self.evaluator is None or self.trainer.steps <= self._evaluated_step or self.stopping:
            return
        self._evaluated_step = self.trainer.steps
        if (result := self.evaluator.evaluate(self._described_models(), self.folder.best)) is None:
            return
        figures = {"mean_return": result.mean_return, **result.metrics}
        self._eval_figures = {f"eval_{name.removeprefix('mean_')}": value for name, value in figures.items()}
        self.announce()
        self._eval_figures = {}
        if (goal := self.config.eval.stop_at) is not None and result.mean_return >= goal:
            _log.info(
                "The evaluation's return of %g reaches eval.stop_at, so the run ends.", result.mean_return
            )
            self.stopping = True

    def try_evaluator(self) -> None:
        if self.evaluator is not None:
            self.evaluator.try_opening(self.trainer.models())

    def report(self) -> Report:
        trainer, seconds = self.trainer, time.perf_counter() - self._began
        settings = {f"env.{name}": at(trainer.progress) for name, at in self.config.copies.schedules.items()}
        learned = {name: float(value) for name, value in trainer.metrics.items()}
        return Report(
            steps=trainer.steps,
            episodes=trainer.episodes,
            updates=trainer.updates,
            seconds=self._seconds_before + seconds,
            mean_return=trainer.mean_return,
            model=self.folder.model,
            total_steps=trainer.total,
            steps_per_second=(trainer.steps - self._first_step) / seconds,
            stale_steps=trainer.stale_steps,
            metrics=trainer.scores.means()
            | {name: float(n) for name, n in trainer.faults.items() if n}
            | settings
            | learned
            | self._eval_figures,
        )

    def announce(self) -> None:
        """Reports any steps since the last report."""
        if self.trainer.steps > self._reported_step or self._eval_figures:
            self._reported_step, report = self.trainer.steps, self.report()
            self._reported_at = time.perf_counter()
            with writing(self.folder):
                self._progress.add(report)
            self.show_monitors(report)
            if self._on_progress is not None and (answer := self._on_progress(report)) is not None:
                self.stopping |= not answer

    def show_monitors(self, report: Report | None = None) -> None:
        """Shows them the report. Without one, it shows the present figures if those have changed."""
        if self.monitors:
            own = {"model_version": self.trainer.version} | self.gauges()
            shown, self._shown = self._shown, (self.trainer.steps, own)
            if report is not None or shown != self._shown:
                self.monitors.record(self.trainer.steps, (report or self.report()).figures() | own)

    def save(self, interim: bool = False) -> None:
        if self.trainer.steps == self._due_step and not self._seed_is_unsaved:
            return
        if self._learner_is_whole:
            self._learner_is_whole = False
            self.trainer.drain()
            self._learner_is_whole = True
        began = time.perf_counter()
        # A model that no longer gives finite outputs must not replace one that does.
        backend = make_backend(self.config.agent.backend)
        for model in self.trainer.models().values():
            model.open(backend)
        if self._saved_step and not self._interim and self.trainer.steps > self._saved_step:
            with writing(self.folder):
                self.folder.keep_earlier(self._saved_step, self.config.run.keep)
        self.write(interim)
        self._save_cost = self._saved_at - began

    def write(self, interim: bool = False) -> None:
        with writing(self.folder):
            if self._learner_is_whole:
                self._write_checkpoint(interim)
            self._write_models()
        self._saved_step, self._saved_at = self.trainer.steps, time.perf_counter()
        if not interim:
            self._due_step, self._due_at = self._saved_step, self._saved_at

    @property
    def worth_keeping(self) -> bool:
        """Whether it was resumed, has learned, or has gathered more of a replay than a first try does."""
        trainer = self.trainer
        replay = trainer.learner.max_version_lag is None and trainer.steps >= _REPLAY_WORTH_KEEPING
        learner_failed = not self._learner_is_whole  # Its first model is still good.
        return self._resumed or learner_failed or bool(trainer.updates or self._saved_step) or replay

    def close_sinks(self) -> None:
        try:
            self.sinks.write(self.joiner.rest() if self.joiner else ())
        finally:
            self.sinks.close()

    def _write_checkpoint(self, interim: bool = False) -> None:
        task, trainer = self.task.to_json(), self.trainer
        counters = trainer.counters() | attrs.asdict(self.lineage)
        counters |= {"seeded": self._seeded, "interim": interim}
        counters["rollout"], rollout = pack_rollout(trainer.rollout if self._live else Experience({}, 0))
        saved = Checkpoint(
            self._algorithm, task, counters, self.report().seconds, trainer.learner.state(), rollout
        )
        saved.write(self.folder.checkpoint)
        self.saved_version, self._interim, self._seed_is_unsaved = trainer.version, interim, False

    def _write_models(self) -> None:
        # The folder appears whole, and is then never missing: programs may load it at any moment.
        save = save_models if self.folder.model.exists() else replace_models
        save(self._described_models(), self.folder.model)

    def _described_models(self) -> dict[str, Model]:
        origin: dict[str, Any] = {"algorithm": self._algorithm, "steps": self.trainer.steps}
        origin |= {"episodes": self.trainer.episodes, "version": self.trainer.version}
        origin |= {"run": self.lineage.run} if self.lineage.run else {}
        origin |= {"untrained": True} if self.untrained else {"seeded": True} if self._seeded else {}
        origin |= describe_environment(self.config) | ({"from_data": True} if self.config.data.path else {})
        return {name: with_origin(model, origin) for name, model in self.trainer.models().items()}


@contextlib.contextmanager
def writing(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except (OSError, ModelError) as cause:
        raise RelayError(
            f"{folder.path}: the run cannot be saved ({cause}). The last checkpoint stays."
        ) from cause
