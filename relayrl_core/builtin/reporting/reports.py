"""Passes each of a run's reports to progress.csv and to the monitors."""

from relayrl_core import Callback, Report, Run
from relayrl_core.builtin.reporting.monitors import Monitors
from relayrl_core.builtin.reporting.progress_file import ProgressFile


class Reports(Callback):
    def __init__(self, run: Run) -> None:
        self._run, self._monitors = run, Monitors()
        self._shown: object = None

    def on_begin(self) -> None:
        self._progress = ProgressFile(self._run.folder.progress, self._run.trainer.steps)
        self._monitors = Monitors(self._run.config, self._run.source)

    def on_report(self, report: Report) -> None:
        with self._run.folder.writing():
            self._progress.add(report)
        self._show(report)

    def on_idle(self) -> None:
        """A server's clients come and go, also while no step arrives."""
        self._show(None)

    def _show(self, report: Report | None) -> None:
        """Shows the monitors the report. Without a report, shows the present metrics if they have changed."""
        if self._monitors:
            run = self._run
            own = {"model_version": run.trainer.version} | run.feed_metrics()
            shown, self._shown = self._shown, (run.trainer.steps, own)
            if report is not None or shown != self._shown:
                self._monitors.record(run.trainer.steps, (report or run.reporter.report()).numbers() | own)

    def close(self) -> None:
        self._monitors.close()
