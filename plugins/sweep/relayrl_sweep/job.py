"""One run, wherever it is. It speaks to the sweep through files in its folder."""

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
    """`marks` and `steps` so far. At the end it also has `score`, `error` or `pruned`."""
    file = folder / STATUS
    return read_table(file, "Delete it, and continue with --resume.") if file.exists() else {}


def run(folder: Path, tables: dict[str, Any], episodes: int) -> None:
    status: dict[str, Any] = {"marks": []}
    due = 0.0

    def tell(**news: Any) -> None:
        write(folder / STATUS, json.dumps(status | news))

    def on_progress(report: Report) -> bool:
        nonlocal due
        status.update(steps=report.steps, mean_return=report.mean_return)
        status["marks"] += [report.mean_return] * (
            MARKS * report.steps // (report.total_steps or 1) - len(status["marks"])
        )
        if time.monotonic() > due:
            due = time.monotonic() + _SECONDS_BETWEEN_STATUSES
            tell()
        return not (folder / STOP).exists()

    try:
        report = train(tables, folder, resume=True, on_progress=on_progress)
        if (folder / STOP).exists():
            tell(pruned=True)
        else:
            opponent = "random" if "self_play" in tables else None
            # The model has just been trained here, even if there is no state folder to say so.
            tell(score=evaluate(report.model, episodes, opponent=opponent, trust=True).mean_return)
    except Exception as cause:
        tell(error=hide_secrets(str(cause) or repr(cause)))


def _leave_with(sweep: int) -> None:
    """It polls, since on Windows a thread that waits on standard input can hang the loading of a DLL."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(sweep)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_leave_with, args=(int(sys.argv.pop()),), daemon=True).start()
    given = json.load(sys.stdin)
    run(Path(given[0]), *given[1:])
