"""Long runs beside Stable-Baselines3, with equal settings: python -m benchmarks.quality [lander] [cheetah]

Each run has one thread, and its seconds are processor time. Results gather in runs/quality, and
a run that is already there is not made again.
"""

import json
import statistics
import subprocess
import sys
import time

import gymnasium

from benchmarks.sides import TRAIN
from benchmarks.slices import ROOT, print_row, python_for
from benchmarks.workloads import QUALITY

FOLDER = ROOT / "runs" / "quality"
LABELS = {"relayrl": "RelayRL", "sb3": "Stable-Baselines3"}


def run(name: str, side: str) -> None:
    work, curve = QUALITY[name], []
    act = TRAIN[side](work, 1, lambda steps, score: curve.append((steps, time.process_time(), score)))
    seconds, env, returns = time.process_time(), gymnasium.make(work.env), []
    for seed in range(20):
        (observation, _), over = env.reset(seed=1000 + seed), False
        returns.append(0.0)
        while not over:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            returns[-1], over = returns[-1] + float(reward), terminated or truncated
    FOLDER.mkdir(parents=True, exist_ok=True)
    result = {
        "score": statistics.fmean(returns),
        "seconds": seconds,
        "curve": [p for p in curve if p[2] is not None],
    }
    (FOLDER / f"{name}-{side}.json").write_text(json.dumps(result))


def main(names: list[str]) -> None:
    from matplotlib.figure import Figure

    chosen = {name: QUALITY[name] for name in names or QUALITY}
    figure = Figure((9, 3.2 * len(chosen)), layout="constrained")
    print_row("Task", "Side", "Mean return, 20 episodes", "Seconds", heading=True)
    for (name, work), row in zip(
        chosen.items(), figure.subplots(len(chosen), 2, sharey="row", squeeze=False), strict=True
    ):
        for side, label in LABELS.items():
            if not (file := FOLDER / f"{name}-{side}.json").exists():
                subprocess.run(
                    [python_for(side), "-m", "benchmarks.quality", "run", name, side], cwd=ROOT, check=True
                )
            result = json.loads(file.read_text())
            print_row(
                f"{work.algorithm.upper()}, {work.env}, {work.steps:,} steps",
                label,
                result["score"],
                result["seconds"],
            )
            *across, scores = zip(*result["curve"], strict=True)
            for axes, values, unit in zip(row, across, ("steps", "processor seconds"), strict=True):
                axes.plot(values, scores, label=label)
                axes.set(xlabel=unit, title=f"{work.algorithm.upper()} on {work.env}")
                axes.grid(True, alpha=0.3)
        row[0].set_ylabel("return, last 100 episodes")
        row[0].legend()
    figure.savefig(ROOT / "docs" / "quality.png", dpi=100)


if __name__ == "__main__":
    run(*sys.argv[2:]) if sys.argv[1:2] == ["run"] else main(sys.argv[1:])
