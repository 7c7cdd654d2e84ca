"""Where a run's reports go: progress.csv, and the monitors."""

from __future__ import annotations

import relayrl_core as core
from relayrl_core import Table, hookimpl


@hookimpl
def relayrl_tables() -> list[Table]:
    return [Table("monitors", chooses="monitor", many=True)]


@hookimpl
def relayrl_callbacks(run: core.Run) -> list[core.Callback]:
    from relayrl_core.builtin.reporting.reports import Reports

    return [Reports(run)]
