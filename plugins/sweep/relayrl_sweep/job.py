"""One run, in a child process or on Ray. It and the sweep communicate through files in its folder."""

import contextlib
import json
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

import psutil  # type: ignore[import-untyped, unused-ignore]

from relayrl_core import Report, evaluate, hide_secrets, train
from relayrl_sweep.files import read_table, write

STATUS, STOP = "status.json", "stop"
_SECONDS_BETWEEN_STATUSES = _SECONDS_BETWEEN_LOOKS = 0.2
MARKS = 10
"""How many times in a run its return is noted, for pruning."""


def read_status(folder: Path) -> dict[str, Any]:
    """A run's `steps` and `marks` (its returns so far). Once it ends, also `score`, `error` or `pruned`."""
    file = folder / STATUS
    return read_table(file, "Delete it, and continue with --resume.") if file.exists() else {}


def state_of(status: dict[str, Any]) -> str:
    endings = {"error": "failed", "pruned": "pruned", "score": "done"}
    return next((state for key, state in endings.items() if key in status), "running")


def run(folder: Path, tables: dict[str, Any], episodes: int) -> None:
    status: dict[str, Any] = {"marks": []}
    due = 0.0

    def write_status(**news: Any) -> None:
        write(folder / STATUS, json.dumps(status | news))

    def on_progress(report: Report) -> bool:
        nonlocal due
        status.update(steps=report.steps, mean_return=report.mean_return)
        marks_due = MARKS * report.steps // (report.total_steps or 1)
        status["marks"] += [report.mean_return] * (marks_due - len(status["marks"]))
        if time.monotonic() > due:
            due = time.monotonic() + _SECONDS_BETWEEN_STATUSES
            write_status()
        return not (folder / STOP).exists()

    try:
        report = train(tables, folder, resume=True, on_progress=on_progress)
        if (folder / STOP).exists():
            write_status(pruned=True)
        else:
            opponent = "random" if "self_play" in tables else None
            # The model was trained just now, so trust it even if no state folder could record that.
            write_status(score=evaluate(report.model, episodes, opponent=opponent, trust=True).mean_return)
    except Exception as cause:
        write_status(error=hide_secrets(str(cause) or repr(cause)))


def _exit_with(sweep: int) -> None:
    """Exits once the sweep is gone. It polls: on Windows, waiting on standard input can hang a DLL's loading."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(sweep)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with, args=(int(sys.argv.pop()),), daemon=True).start()
    given = json.load(sys.stdin)
    run(Path(given[0]), *given[1:])
