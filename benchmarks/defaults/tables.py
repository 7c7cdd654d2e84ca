"""The results as tables. A run that did not reach a goal gives only a lower bound on the time to it."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.defaults.suite import SUITE
from benchmarks.slices import print_row

Runs = Sequence[Mapping[str, Any]]
SIDES = {"ours": "RelayRL", "sb3": "SB3, defaults", "zoo": "SB3, RL Zoo"}


def to_goal(runs: Runs, goal: str, unit: str) -> tuple[float, bool]:
    """The median over the seeds, and whether that is exact and not only a lower bound."""
    taken = [run["reached"].get(goal, run)[unit] for run in runs]
    longest = [value if goal in run["reached"] else math.inf for run, value in zip(runs, taken, strict=True)]
    return statistics.median(taken), statistics.median(taken) == statistics.median(longest)


def _shown(runs: Runs, goal: str) -> str:
    if not (runs := [run for run in runs if run["until"] in (None, goal)]):
        return ""
    (steps, exact_steps), (seconds, exact_seconds) = (to_goal(runs, goal, u) for u in ("steps", "seconds"))
    return f"{'' if exact_steps else '> '}{steps:,.0f}; {'' if exact_seconds else '> '}{seconds:,.0f} s"


def print_runs(results: Mapping[tuple[str, str], Runs]) -> None:
    """`results` has the runs by task and side. Only a run that took all its steps has a last score."""
    heading = ("Task", "Side", "Target", "Last model", "By seed", "To the target", "To RL Zoo's score")
    print_row(*heading, heading=True)
    for (name, side), runs in results.items():
        task, scores = SUITE[name], [run["score"] for run in runs if not run["stopped"]]
        print_row(
            f"`{name}`",
            f"{SIDES[side]}, {runs[0]['algorithm']}",
            f"{task.target:.4g}",
            f"{statistics.fmean(scores):.4g}" if len(scores) == len(runs) else "",
            ", ".join("stopped" if run["stopped"] else f"{run['score']:.4g}" for run in runs),
            _shown(runs, "target"),
            _shown(runs, "zoo") if task.zoo else "",
        )


def print_ratio(results: Mapping[tuple[str, str], Runs]) -> None:
    """Our seconds to RL Zoo's score over SB3's. A task on which we miss that score counts as infinitely slow."""
    ratios, bounded = [], False
    for name in (name for name, side in results if side == "zoo" and (name, "ours") in results):
        ours, we_reached = to_goal(results[name, "ours"], "zoo", "seconds")
        theirs, they_reached = to_goal(results[name, "zoo"], "zoo", "seconds")
        ratios.append(ours / theirs if we_reached else math.inf)
        bounded |= not (we_reached and they_reached)
    if ratios:
        median = f"{'at most ' if bounded else ''}{statistics.median(ratios):.2g}"
        print(f"\nSeconds to RL Zoo's score, ours over SB3's, as the median of {len(ratios)} tasks: {median}")
