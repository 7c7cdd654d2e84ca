"""Makes a run's reports, after an update or a second, but at least 200 steps apart."""

import time
from collections.abc import Callable, Mapping

from relayrl_core.config.config import Config
from relayrl_core.training.folder import RunFolder
from relayrl_core.training.report import Report
from relayrl_core.training.trainer import Trainer

_STEPS_BETWEEN_REPORTS = 200


class Reporter:
    def __init__(
        self, config: Config, trainer: Trainer, folder: RunFolder, deliver: Callable[[Report], None]
    ) -> None:
        self._config, self._trainer, self._folder, self._deliver = config, trainer, folder, deliver
        self._first_step = self._reported_step = trainer.steps
        self._reported_at = time.perf_counter()

    def report(self, extra: Mapping[str, float] | None = None) -> Report:
        trainer = self._trainer
        metrics = trainer.recent.means()
        mean_return = metrics.pop("mean_return", None)
        metrics |= {name: float(count) for name, count in trainer.faults.items() if count}
        metrics |= {f"env.{name}": at(trainer.progress) for name, at in self._config.copies.schedules.items()}
        metrics |= {name: float(value) for name, value in trainer.metrics.items()}
        return Report(
            steps=trainer.steps,
            episodes=trainer.episodes,
            updates=trainer.updates,
            seconds=trainer.seconds,
            mean_return=mean_return,
            model=self._folder.model,
            total_steps=trainer.total,
            steps_per_second=(trainer.steps - self._first_step) / (time.perf_counter() - trainer.began),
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
            self._reported_step, self._reported_at = self._trainer.steps, time.perf_counter()
            self._deliver(self.report(extra))
