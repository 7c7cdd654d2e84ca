"""Learning curves."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relayrl_core import Answer, InputError, RunFolder, atomic_path, needing, read_document, read_progress

_MOST_INSIDE, _LEGEND_ROWS = 6, 18
"""A longer legend stands beside the curves, in columns."""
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


def _settings(run: Path) -> object:
    """A value that is equal for runs that differ only in their seed."""
    if not (file := RunFolder(run).config).is_file():
        return run
    tables = read_document(file).tables
    own = {
        key: value for key, value in tables.get("run", {}).items() if key not in ("seed", "out", "threads")
    }
    return repr(tables | {"run": own})


def _group(paths: Sequence[Path]) -> dict[str, list[Path]]:
    """The runs of each curve, by label.

    A sweep's folder stands for its seeds, and any other folder for the runs in it.
    """
    groups: dict[object, list[Path]] = {}
    for path in paths:
        inner = (
            []
            if RunFolder(path).progress.exists()
            else [*path.glob("*/progress.csv"), *path.glob("seeds/*/progress.csv")]
        )
        # Shorter names first, so that 2 comes before 10.
        for run in sorted((file.parent for file in inner), key=lambda run: (len(run.name), run)) or [path]:
            groups.setdefault(_settings(run), []).append(run)

    def name(runs: list[Path]) -> str:
        """The runs' common name without its last number, or else the name of the folder that holds them."""
        first = runs[0].resolve()
        stem = first.name.rstrip("0123456789").rstrip("_-") if len(runs) > 1 else first.name
        return stem or (first.parent.parent if first.parent.name == "seeds" else first.parent).name

    names = [name(runs) for runs in groups.values()]
    labels = names if len(set(names)) == len(names) else [str(runs[0]) for runs in groups.values()]
    return {
        label + f" ({len(runs)} seeds)" * (len(runs) > 1): runs
        for label, runs in zip(labels, groups.values(), strict=True)
    }


def _draw_seeds(axes: Any, curves: list[list[tuple[float, float]]]) -> Any:
    """Draws the curves' mean, and a band from the lowest to the highest, over the span that all curves cover."""
    along = np.linspace(max(curve[0][0] for curve in curves), min(curve[-1][0] for curve in curves), 300)
    values = np.array([np.interp(along, *np.array(curve).T) for curve in curves])
    (line,) = axes.plot(along, values.mean(0))
    axes.fill_between(along, values.min(0), values.max(0), color=line.get_color(), alpha=0.2, linewidth=0)
    axes.set_title("bands: lowest to highest seed", loc="left", fontsize="small")
    return line


def plot(runs: Sequence[Path], out: Path, x: str, y: str) -> None:
    groups = _group(runs)
    curves = [[_points(run, x, y) for run in group] for group in groups.values()]
    with needing("relayrl-core[plot]", "Drawing"):
        from matplotlib import rc_context, rcParams, rcsetup, ticker
        from matplotlib.figure import Figure
    styles = rcsetup.cycler(linestyle=["-", "--", ":", "-."]) * rcParams["axes.prop_cycle"]
    with rc_context({"text.parse_math": False, "axes.prop_cycle": styles}):
        figure = Figure((8, 4.5), layout="constrained")
        if (kind := out.suffix.lower()[1:]) not in figure.canvas.get_supported_filetypes():
            raise InputError(
                f"{out}: that kind of picture cannot be drawn. End the name in .png, .svg or .pdf."
            )
        axes, lines = figure.subplots(), []
        for (run, *others), (points, *more) in zip(groups.values(), curves, strict=True):
            if others:
                lines.append(_draw_seeds(axes, [points, *more]))
                continue
            lines += axes.plot(*zip(*points, strict=True), marker="." if len(points) < 10 else None)
            if scores := _points(run, x, f"eval_{y.removeprefix('mean_')}", required=False):
                axes.plot(*zip(*scores, strict=True), "o", color=lines[-1].get_color(), fillstyle="none")
                axes.set_title("circles: evaluations", loc="right", fontsize="small")
        axes.set(xlabel=_LABELS.get(x, x), ylabel=_LABELS.get(y, y))
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
        if len(lines) <= _MOST_INSIDE:
            axes.legend(lines, list(groups), frameon=False)
        else:
            columns = -(-len(lines) // _LEGEND_ROWS)
            legend = figure.legend(
                lines, list(groups), frameon=False, loc="outside right upper", ncols=columns
            )
            figure.set_figwidth(figure.get_figwidth() + legend.get_window_extent().width / figure.dpi)
        out.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(out) as partial:
            figure.savefig(partial, format=kind, dpi=110)


def run(arguments: argparse.Namespace) -> Answer:
    plot(arguments.runs, arguments.out, arguments.x, arguments.y)
    return Answer({"picture": str(arguments.out)}, f"Drew {arguments.out}")
