"""Learning curves."""

from collections.abc import Sequence
from pathlib import Path

from relayrl_core.data.files import atomic_path
from relayrl_core.errors import InputError
from relayrl_core.plugins.catalogue import needing
from relayrl_core.training.folder import RunFolder
from relayrl_core.training.progress_file import read_progress

_LABELS = {
    "mean_return": "return, mean of the last 100 episodes",
    "mean_length": "steps, mean of the last 100 episodes",
    "mean_score": "the game's score, mean of the last 100 games",
    "success_rate": "successes, share of the last 100 episodes",
    "steps": "environment steps",
}


def _points(run: Path, x: str, y: str, required: bool = True) -> list[tuple[float, float]]:
    file = RunFolder(run).progress if run.is_dir() else run
    if not file.is_file():
        raise InputError(f"{run} has no progress.csv. Give the folder of a run.")
    try:
        points = [(float(row[x]), float(row[y])) for row in read_progress(file) if row.get(x) and row.get(y)]
    except ValueError as cause:
        raise InputError(f"{file} is not a run's progress ({cause}). Give the folder of a run.") from cause
    if required and not points:
        first = next(read_progress(file), None)
        columns = f" Its columns are: {', '.join(filter(None, first))}." if first else ""
        raise InputError(
            f"{file} has no values of {y} yet. Let the run go on, or choose another --y.{columns}"
        )
    return points


def plot(runs: Sequence[Path], out: Path, x: str, y: str) -> None:
    curves = [_points(run, x, y) for run in runs]
    with needing("plot", "Drawing"):
        from matplotlib import rc_context, ticker
        from matplotlib.figure import Figure
    names = [run.resolve().name for run in runs]
    labels = names if len(set(names)) == len(names) else [str(run) for run in runs]
    with rc_context({"text.parse_math": False}):
        figure = Figure((8, 4.5), layout="constrained")
        if (kind := out.suffix.lower()[1:]) not in figure.canvas.get_supported_filetypes():
            raise InputError(
                f"{out}: that kind of picture cannot be drawn. End the name in .png, .svg or .pdf."
            )
        axes, lines = figure.subplots(), []
        for run, points in zip(runs, curves, strict=True):
            lines += axes.plot(*zip(*points, strict=True), marker="." if len(points) < 10 else None)
            if scores := _points(run, x, f"eval_{y.removeprefix('mean_')}", required=False):
                axes.plot(*zip(*scores, strict=True), "o", color=lines[-1].get_color(), fillstyle="none")
                axes.set_title("circles: evaluations", loc="right", fontsize="small")
        axes.set(xlabel=_LABELS.get(x, x), ylabel=_LABELS.get(y, y))
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
        axes.legend(lines, labels, frameon=False)
        out.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(out) as partial:
            figure.savefig(partial, format=kind, dpi=110)
