"""Runs sides in short turns, so that a machine whose speed drifts treats them alike."""

import contextlib
import json
import os
import platform
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def python_for(side: str) -> str:
    peers = ROOT / ".venv-peers/bin/python"
    return str(peers) if side.startswith(("sb", "rltools")) and peers.exists() else sys.executable


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next(
        (line.partition(":")[2].strip() for line in lines if "model name" in line), platform.processor()
    )
    return f"{name}, {os.cpu_count()} cores, Python {platform.python_version()}"


class Turns:
    """The worker's half: `tick` reports a rate after each slice, and waits to be told to go on."""

    def __init__(self, warm_up: int, seconds: float = 1.0) -> None:
        self._warm_up, self._seconds = warm_up, seconds
        self._start: tuple[int, float] | None = None

    def tick(self, done: int, *_: object, **extra: float) -> None:
        now = time.perf_counter()
        if done < self._warm_up or (self._start and now - self._start[1] < self._seconds):
            return
        rate = (done - self._start[0]) / (now - self._start[1]) if self._start else None
        print(
            "turn",
            json.dumps({"rate": rate, "done": done, "megabytes": peak_megabytes(), **extra}),
            flush=True,
        )
        if not sys.stdin.readline():
            sys.exit(0)
        self._start = (done, time.perf_counter())


def alternate(workers: Mapping[str, Sequence[str]], rounds: int) -> dict[str, list[dict[str, Any]]]:
    """`workers` gives each side's module and arguments. Returns each side's slices."""

    def answer(process: subprocess.Popen[str]) -> dict[str, Any]:
        assert process.stdout is not None
        for line in process.stdout:
            if line.startswith("turn "):
                time.sleep(0.25)  # Its idle threads may spin for a while yet.
                return json.loads(line[5:])
        raise RuntimeError(f"{process.args} ended early")

    with contextlib.ExitStack() as stack:
        processes = {}
        for side, arguments in workers.items():
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            processes[side] = stack.enter_context(
                subprocess.Popen([python_for(side), "-m", *arguments], cwd=ROOT, **pipes)
            )
            answer(processes[side])
        results: dict[str, list[dict[str, Any]]] = {side: [] for side in workers}
        for _ in range(rounds):
            for side, process in processes.items():
                print(file=process.stdin, flush=True)
                results[side].append(answer(process))
        for process in processes.values():
            process.communicate()
    return results


def median_rate(slices: Sequence[Mapping[str, Any]]) -> float:
    return statistics.median(each["rate"] for each in slices)


def ratio(ours: Sequence[Mapping[str, Any]], theirs: Sequence[Mapping[str, Any]]) -> str:
    """The median of the rounds' ratios, and their quartiles."""
    low, middle, high = statistics.quantiles(
        [a["rate"] / b["rate"] for a, b in zip(ours, theirs, strict=True)], n=4
    )
    return f"{middle:.2f}x ({low:.2f} to {high:.2f})"


def print_row(*cells: object, heading: bool = False) -> None:
    print(
        "| " + " | ".join(f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |",
        flush=True,
    )
    if heading:
        print("| --- " * len(cells) + "|")
