"""Shows a run's progress on standard error."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from relayrl_core.data.metrics import format_figure
from relayrl_core.plugins.command import Answer
from relayrl_core.training.report import Report

_BLOCKS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 16
_SECONDS_BETWEEN_LINES = 5.0


def curve(values: Sequence[float], width: int = _CURVE_WIDTH) -> str:
    """The values from first to last, in at most `width` characters."""
    count = min(width, len(values))
    picked = [values[(index + 1) * len(values) // count - 1] for index in range(count)]
    low, high = min(picked, default=0), max(picked, default=0)
    return "".join(_BLOCKS[round((value - low) / (high - low or 1) * (len(_BLOCKS) - 1))] for value in picked)


def describe_metrics(metrics: Mapping[str, float]) -> list[str]:
    """A few words for each metric that people watch."""
    amounts = {"mean_score": ("score", ",.2f"), "mean_length": ("length", ",.1f")}
    shares = {"success_rate": "success", "win_rate": "wins"}
    named = [
        f"{word} {format_figure(metrics[n], usual)}" for n, (word, usual) in amounts.items() if n in metrics
    ]
    named += [f"{word} {_format_share(metrics[name])}" for name, word in shares.items() if name in metrics]
    errors = {"held_out_loss": "held-out loss", "reward_error": "reward error"}
    named += [f"{words} {metrics[name]:.4g}" for name, words in errors.items() if name in metrics]
    return named + [f"{name} {value:.4g}" for name, value in metrics.items() if name.startswith("info.")]


def _format_share(share: float) -> str:
    """As a percentage, which is 0% or 100% only if the share is."""
    text = f"{100 * share:.3g}"
    return f"{100 * share:.8g}%" if text == "100" else f"{text}%"


def summarize(report: Report) -> Answer:
    earned, means = report.mean_return, describe_metrics(report.metrics)
    score = "" if earned is None else f" Mean return of the last episodes: {format_figure(earned)}."
    lines = [f"Trained {report.steps:,} steps in {report.seconds:.1f} s.{score}"]
    lines += [f"Means: {', '.join(means)}"] if means else []
    return Answer(report.to_json(), "\n".join([*lines, f"The model is in {report.model}"]))


def _speed_and_score(report: Report) -> tuple[str, str]:
    scores = [] if report.mean_return is None else [f"return {format_figure(report.mean_return, ',.2f')}"]
    shown = "  ".join([*scores, *describe_metrics(report.metrics)])
    return f"{format_figure(report.steps_per_second, ',.0f')} steps/s", shown or "no episode yet"


def _time_left(report: Report) -> str:
    if report.total_steps is None or not report.steps_per_second:
        return ""
    minutes, seconds = divmod(round(max(report.total_steps - report.steps, 0) / report.steps_per_second), 60)
    return f"{minutes}:{seconds:02d} left"


@contextlib.contextmanager
def show_progress() -> Iterator[Callable[[Report], None]]:
    if not sys.stderr.isatty():
        yield _Lines().show
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = (BarColumn(bar_width=None), TextColumn("{task.description}", markup=False))
    bar = Progress(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False)
    task = bar.add_task("")
    returns: list[float] = []
    stride = seen = 1

    def show(report: Report) -> None:
        nonlocal stride, seen
        if report.mean_return is not None and (seen := seen + 1) % stride == 0:
            returns.append(report.mean_return)
            if len(returns) > 8 * _CURVE_WIDTH:
                returns[:], stride = returns[::2], stride * 2
        speed, score = _speed_and_score(report)
        text = "  ".join([f"{report.steps:,}", speed, _time_left(report), score, curve(returns)])
        bar.update(task, completed=report.steps, total=report.total_steps, description=text)
        bar.start()  # Only now, so that a refusal at the start is not drawn over.

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


class _Lines:
    def __init__(self) -> None:
        self._due = 0.0

    def show(self, report: Report) -> None:
        earned = report.metrics.get("eval_return")
        evaluated = [] if earned is None else [f"evaluation {format_figure(earned, ',.2f')}"]
        if evaluated or time.monotonic() >= self._due or report.steps >= (report.total_steps or math.inf):
            self._due = time.monotonic() + _SECONDS_BETWEEN_LINES
            total = f"/{report.total_steps:,}" if report.total_steps else ""
            parts = (
                f"{report.steps:,}{total} steps",
                *_speed_and_score(report),
                *evaluated,
                _time_left(report),
            )
            print(*parts, sep="  ", file=sys.stderr, flush=True)
