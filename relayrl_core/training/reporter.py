"""Makes a run's reports, as often as there is news."""

import time
from collections.abc import Callable, Mapping, Sequence

from relayrl_core.config.config import Config
from relayrl_core.training.folder import RunFolder
from relayrl_core.training.report import Report
from relayrl_core.training.trainer import Trainer

OnProgress = Callable[[Report], bool | None]
_STEPS_BETWEEN_REPORTS = 200


class Reporter:
    """`seconds` are those that the run had taken before it was resumed."""

    def __init__(self, config: Config, trainer: Trainer, folder: RunFolder, seconds: float) -> None:
        self._config, self._trainer, self._folder, self._seconds_before = config, trainer, folder, seconds
        self._first_step = self._reported_step = trainer.steps
        self._began = self._reported_at = time.perf_counter()
        self._listeners: Sequence[OnProgress] = ()
        self.stop_asked = False
        """Whether `on_progress` has returned False."""

    def begin(self, listeners: Sequence[OnProgress]) -> None:
        self._listeners, self._began = listeners, time.perf_counter()

    def report(self, extra: Mapping[str, float] | None = None) -> Report:
        trainer, seconds = self._trainer, time.perf_counter() - self._began
        metrics = trainer.recent.means()
        mean_return = metrics.pop("mean_return", None)
        metrics |= {name: float(count) for name, count in trainer.faults.items() if count}
        metrics |= {f"env.{name}": at(trainer.progress) for name, at in self._config.copies.schedules.items()}
        metrics |= {name: float(value) for name, value in trainer.metrics.items()}
        return Report(
            steps=trainer.steps,
            episodes=trainer.episodes,
            updates=trainer.updates,
            seconds=self._seconds_before + seconds,
            mean_return=mean_return,
            model=self._folder.model,
            total_steps=trainer.total,
            steps_per_second=(trainer.steps - self._first_step) / seconds,
            stale_steps=trainer.rollout.stale_steps,
            metrics=metrics | dict(extra or {}),
        )

    def announce_if_due(self, models_changed: bool) -> None:
        has_news = models_changed or time.perf_counter() > self._reported_at + 1
        if has_news and self._trainer.steps - self._reported_step >= _STEPS_BETWEEN_REPORTS:
            self.announce()

    def announce(self, extra: Mapping[str, float] | None = None) -> None:
        """Makes a report, if there are `extra` metrics or there have been steps since the last one."""
        if self._trainer.steps > self._reported_step or extra:
            self._reported_step, report = self._trainer.steps, self.report(extra)
            self._reported_at = time.perf_counter()
            for listener in self._listeners:
                if (answer := listener(report)) is not None:
                    self.stop_asked |= not answer
