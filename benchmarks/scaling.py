"""Time and memory at ten times the job: python -m benchmarks.scaling

Each size runs in a process of its own. Seconds are processor time, without start-up.
"""

import dataclasses
import json
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.sides import our_config
from benchmarks.slices import ROOT, hardware, peak_megabytes, print_row
from benchmarks.workloads import RATES, Workload
from relayrl_core import Agent, Report, train


def timed(work: Workload, since: int) -> float:
    """The seconds that the steps after `since` take."""
    times = []

    def note(report: Report) -> None:
        if report.steps >= since:
            times.append(time.process_time())

    with tempfile.TemporaryDirectory() as folder:
        train(our_config(work, 1), folder, on_progress=note)
    return times[-1] - times[0]


def steps(size: int) -> float:
    return timed(dataclasses.replace(RATES["ppo-wide"], steps=size), 0)


def copies(size: int) -> float:
    return timed(dataclasses.replace(RATES["ppo-wide"], copies=size, steps=5 * 128 * size), 0)


def replay(size: int) -> float:
    """Fills a prioritised replay, and then times 500 gradient steps."""
    settings = {"buffer_size": size, "learning_starts": size, "prioritized": True, "gradient_steps": 1}
    return timed(Workload("sac", "CartPole-v1", 200, settings, steps=size + 500 * 200), size + 1)


def atari(size: int) -> float:
    """Fills a replay with stacks of four frames, from a game in which every frame differs."""
    tables = {
        "run": {"steps": size, "checkpoint_steps": size},
        "env": {"id": "ale_py:ALE/BeamRider-v5", "count": 8},
        "algorithm": {"name": "dqn", "buffer_size": size, "learning_starts": size},
    }
    began = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        train(tables, folder)
    return time.process_time() - began


def actors(size: int) -> float:
    """Each actor plays one episode of 100 steps."""
    with tempfile.TemporaryDirectory() as folder:
        model = train(our_config(dataclasses.replace(RATES["ppo-small"], steps=256)), folder).model
        began = time.process_time()
        with Agent({"agent": {"model_mode": "shared"}, "sinks": [{"name": "memory"}]}, model) as agent:
            players = agent.new_actors(size)
            for _ in range(100):
                for actor in players:
                    actor.request_action(np.zeros(4, np.float32))
    return time.process_time() - began


def side_by_side(name: str, steps: int) -> None:
    """Each run has its default threads, and so wants both cores."""

    def seconds(runs: int) -> float:
        command = [sys.executable, "-m", "benchmarks.scaling", name, str(steps)]
        processes = [subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) for _ in range(runs)]
        return max(json.loads(process.communicate()[0])[0] for process in processes)

    one, two = (
        statistics.median(each) for each in zip(*[(seconds(1), seconds(2)) for _ in range(3)], strict=True)
    )
    print(f"One run of `{name}` takes {one:.1f} s, and two side by side {two:.1f} s.")


def whole_run(name: str, size: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return train(our_config(dataclasses.replace(RATES[name], steps=size)), folder).seconds


JOBS = {steps: 163_840, copies: 64, replay: 100_000, atari: 10_000, actors: 200}


def main() -> None:
    print(hardware(), end="\n\n")
    print_row("Ten times the", "Sizes", "Seconds", "Peak MB", heading=True)
    for job, size in JOBS.items():
        commands = (
            [sys.executable, "-m", "benchmarks.scaling", job.__name__, str(n)] for n in (size, 10 * size)
        )
        small, large = (json.loads(subprocess.check_output(command, cwd=ROOT)) for command in commands)
        seconds, megabytes = f"{small[0]:.2f} and {large[0]:.2f}", f"{small[1]:.0f} and {large[1]:.0f}"
        print_row(job.__name__, f"{size:,} and {10 * size:,}", seconds, megabytes)
    print()
    side_by_side("ppo-small", 60_000)
    side_by_side("sac", 1000)


def measure(name: str, size: str) -> None:
    jobs = {job.__name__: job for job in JOBS}
    seconds = jobs[name](int(size)) if name in jobs else whole_run(name, int(size))
    print(json.dumps([seconds, peak_megabytes()]))


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
