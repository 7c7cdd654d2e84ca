"""Trains with no setting given, beside Stable-Baselines3 (SB3): python -m benchmarks.defaults [TASK ...]

The sides are `ours`, `sb3` with its defaults for the algorithm that we choose, and `zoo`, which is SB3's PPO with
RL Zoo's tuned settings and steps. Each run has one thread, and its seconds are processor time. Results gather
in a file, and a run that is already there is not made again. The exit status is 1 if we miss a target.
"""

import argparse
import concurrent.futures
import itertools
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.defaults.sides import our_tables
from benchmarks.defaults.suite import SUITE
from benchmarks.defaults.tables import SIDES, print_ratio, print_runs
from benchmarks.slices import ROOT, python_for

Job = dict[str, Any]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.defaults", description=__doc__)
    add = parser.add_argument
    add("tasks", nargs="*", metavar="TASK", help=f"by default all: {', '.join(SUITE)}")
    add("--seeds", nargs="+", type=int, default=[0, 1, 2])
    add("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    add("--algorithm", choices=["ppo", "sac", "dqn", "td3"], help="in place of the one that we choose")
    add("--until", choices=["target", "zoo"], help="stop each run once it has reached that score")
    add("--cap", type=float, metavar="SECONDS", help="stop a peer's run after so many seconds")
    add("--jobs", type=int, default=2, help="runs at a time. With 0, only show the stored results")
    add("--results", type=Path, default=ROOT / "runs" / "defaults.jsonl")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.tasks if name not in SUITE]:
        parser.error(f"there is no task {', '.join(unknown)}. Choose from: {', '.join(SUITE)}")
    return arguments


def plan(arguments: argparse.Namespace) -> list[Job]:
    jobs = []
    for name in arguments.tasks or SUITE:
        algorithm = arguments.algorithm or our_tables(SUITE[name])["algorithm"]["name"]
        for side, seed in itertools.product(arguments.sides, arguments.seeds):
            if SUITE[name].zoo or "zoo" not in (side, arguments.until):
                job = {"task": name, "side": side, "algorithm": "ppo" if side == "zoo" else algorithm}
                cap = None if side == "ours" else arguments.cap
                jobs.append(job | {"seed": seed, "until": arguments.until, "cap": cap})
    return jobs


def find(job: Job, stored: list[Job], *, whole: bool) -> Job | None:
    """The newest stored run of this job. With `whole`, only one that went as far as the job asks."""
    for run in reversed(stored):
        if all(run[key] == job[key] for key in ("task", "side", "algorithm", "seed")):
            has_goal = run["until"] in (None, job["until"])
            capped_sooner = run["stopped"] == "capped" and (job["cap"] is None or job["cap"] > run["cap"])
            if not whole or (has_goal and (job["until"] in run["reached"] or not capped_sooner)):
                return run
    return None


def make_run(job: Job) -> Job | None:
    python = python_for("relayrl" if job["side"] == "ours" else "sb3")
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    command = [python, "-m", "benchmarks.defaults.sides", json.dumps(job)]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | one_thread, capture_output=True, text=True)
    if done.returncode:
        print(f"{job} failed:\n{done.stderr}", file=sys.stderr)
        return None
    return job | json.loads(done.stdout.splitlines()[-1])


def make_runs(jobs: list[Job], file: Path, at_a_time: int) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    pool = concurrent.futures.ThreadPoolExecutor(at_a_time)
    try:
        for future in concurrent.futures.as_completed([pool.submit(make_run, job) for job in jobs]):
            if run := future.result():
                with file.open("a") as opened:
                    opened.write(json.dumps(run) + "\n")
                print(
                    "{task}, {side}, seed {seed}: {score:.4g} in {seconds:.0f} s".format(**run),
                    file=sys.stderr,
                )
    finally:
        pool.shutdown(cancel_futures=True)


def read_runs(file: Path) -> list[Job]:
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def main() -> str | None:
    arguments = parse_arguments()
    jobs, stored = plan(arguments), read_runs(arguments.results)
    if arguments.jobs:
        make_runs(
            [job for job in jobs if not find(job, stored, whole=True)], arguments.results, arguments.jobs
        )
        stored = read_runs(arguments.results)
    results: dict[tuple[str, str], list[Job]] = {}
    for job in jobs:
        if run := find(job, stored, whole=True) or find(job, stored, whole=False):
            results.setdefault((job["task"], job["side"]), []).append(run)
    print_runs(results)
    print_ratio(results)
    if arguments.jobs and (failed := sum(not find(job, stored, whole=True) for job in jobs)):
        return f"{failed} runs failed."
    missed = [
        name
        for (name, side), runs in results.items()
        if side == "ours"
        and not any(run["stopped"] for run in runs)
        and statistics.fmean(run["score"] for run in runs) < SUITE[name].target
    ]
    return f"Below the target: {', '.join(missed)}" if missed else None


if __name__ == "__main__":
    sys.exit(main())
