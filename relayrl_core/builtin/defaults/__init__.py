"""Settings that nobody gave: the algorithm for an environment, `relayrl init`, and a stored run's own defaults."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import relayrl_core as core
from relayrl_core import Subcommand, hookimpl


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, nargs="?", default=Path("relayrl.toml"), help="default: relayrl.toml")
    add("--algorithm", metavar="NAME", help="by default, one that suits the environment")
    add("--env", metavar="ID", help="by default, one that the algorithm can train on")
    add("--steps", type=int, default=100_000, metavar="N", help="default: 100000")


@hookimpl
def relayrl_commands() -> list[Subcommand]:
    return [Subcommand("init", "write a commented config", f"{__name__}.template:run", _add_arguments)]


@hookimpl(trylast=True)
def relayrl_choose_settings(overrides: Sequence[str]) -> list[str]:
    from relayrl_core.builtin.defaults.choosing import choose

    return choose(overrides)


@hookimpl(tryfirst=True)
def relayrl_prepare_run(config: core.Config) -> core.Config:
    from relayrl_core.builtin.defaults.stored import keep_stored_settings

    return keep_stored_settings(config)
