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
from relayrl_sweep.job import STATUS, read_status, state_of
from relayrl_sweep.launchers import HasEnded, Start

Status = dict[str, Any]
_MOST_ROWS = 20


@attrs.define(eq=False)
class Job:
    folder: Path
    tables: dict[str, Any]
    values: dict[str, Any]
    """The searched settings that this run has."""
    watch: Callable[[Status, bool], None] = lambda *_: None
    """Called with each status, and whether the run has ended."""
    status: Status = attrs.field(factory=dict)

    def cells(self) -> list[str]:
        """Its row of the table."""
        name = f"{self.folder.parent.name}/{self.folder.name}"
        steps = f"{self.status.get('steps', 0):,}"
        mean_return = self.status.get("score", self.status.get("mean_return"))
        shown_return = "" if mean_return is None else format_figure(mean_return)
        settings = " ".join(
            f"{key.rpartition('.')[2]}={f'{value:.3g}' if isinstance(value, float) else value}"
            for key, value in hide_secrets(self.values).items()
        )
        return [name, state_of(self.status), steps, shown_return, settings]


def run_jobs(waiting: Iterator[Job], start: Start, count: int, episodes: int) -> None:
    """Runs `count` at a time. The next is drawn only when one ends, so a search can use the results so far."""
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
                if ended and state_of(job.status) == "running":
                    job.status["error"] = f"Its process died. See {job.folder}."
                    # If the process died because it could not write, this raises and so names the cause.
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
