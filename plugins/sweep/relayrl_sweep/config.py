"""The table `[sweep]`, and the command's flags."""

import argparse
from pathlib import Path
from typing import Any, Literal

import attrs

from relayrl_core import setting, within


@attrs.frozen(kw_only=True)
class SweepConfig:
    """repeat a run over seeds, or search for its best settings"""

    space: dict[str, Any] = setting(
        attrs.Factory(dict),
        "By key, a list of values or { low, high, log }. By default one that suits the algorithm.",
    )
    episodes: int = setting(20, "Episodes in the evaluation that scores a run.", within(1))
    launcher: Literal["process", "ray"] = setting("process", 'Where runs go: "process" or "ray".')
    address: str | None = setting(
        None, "A running Ray cluster that shares the folder. By default a local one."
    )

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--seeds", type=int, metavar="N", help="runs of the config, or of the winner (default: 5; 3)"
        )
        parser.add_argument(
            "--trials", type=int, metavar="N", help="settings to try (default with a space: 20)"
        )
        parser.add_argument(
            "--jobs", type=int, metavar="N", help="runs at a time (default: one for each core)"
        )
        parser.add_argument("--out", type=Path, metavar="DIR", help="default: runs/NAME-sweep")
        parser.add_argument("--resume", action="store_true", help="continue the sweep in that folder")
