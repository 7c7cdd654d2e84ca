"""Keeps some runs going side by side, and shows them."""

import contextlib
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from relayrl_core import format_figure, hide_secrets
from relayrl_sweep.files import check_room, write
from relayrl_sweep.job import STATUS, read_status
from relayrl_sweep.launchers import HasEnded, Start

Status = dict[str, Any]
_MOST_ROWS = 20


@attrs.define(eq=False)
class Job:
    folder: Path
    tables: dict[str, Any]
    values: dict[str, Any]
    """The settings in which it differs."""
    watch: Callable[[Status, bool], None] = lambda *_: None
    """It is told each status, and whether that is the last."""
    status: Status = attrs.field(factory=dict)

    def cells(self) -> list[str]:
        status = self.status
        state = (
            "failed"
            if "error" in status
            else "pruned"
            if "pruned" in status
            else "done"
            if "score" in status
            else "running"
        )
        earned = status.get("score", status.get("mean_return"))
        values = (
            f"{k.rpartition('.')[2]}={f'{v:.3g}' if isinstance(v, float) else v}"
            for k, v in hide_secrets(self.values).items()
        )
        name = f"{self.folder.parent.name}/{self.folder.name}"
        return [
            name,
            state,
            f"{status.get('steps', 0):,}",
            "" if earned is None else format_figure(earned),
            " ".join(values),
        ]


def run_jobs(waiting: Iterator[Job], start: Start, count: int, episodes: int) -> None:
    """It asks for a job only when there is room, so that each can depend on those that have ended."""
    running, shown = dict[Job, HasEnded](), list[Job]()
    live = Live(console=Console(stderr=True), redirect_stdout=False) if sys.stderr.isatty() else None
    with live or contextlib.nullcontext():
        while True:
            while len(running) < count and (job := next(waiting, None)) is not None:
                job.folder.mkdir(parents=True, exist_ok=True)
                (job.folder / STATUS).unlink(missing_ok=True)
                running[job] = start(job.folder, job.tables, episodes)
                shown.append(job)
            if not running:
                return
            time.sleep(0.05)
            for job, has_ended in list(running.items()):
                ended, job.status = has_ended(), read_status(job.folder)
                if ended and not job.status.keys() & {"score", "pruned", "error"}:
                    job.status["error"] = f"Its process died. See {job.folder}."
                    # This fails too if the process died because it could not write.
                    write(job.folder / STATUS, json.dumps(job.status))
                check_room(job.folder, job.status.get("error", ""))
                job.watch(job.status, ended)
                if ended:
                    del running[job]
                    if live is None or "error" in job.status:
                        print(
                            *job.cells(), job.status.get("error", ""), sep="  ", file=sys.stderr, flush=True
                        )
            if live is not None:
                live.update(_table(shown[-_MOST_ROWS:]), refresh=False)


def _table(jobs: list[Job]) -> Table:
    table = Table("run", "state", "steps", "return", "settings", box=None)
    for job in jobs:
        table.add_row(*map(Text, job.cells()))
    return table
