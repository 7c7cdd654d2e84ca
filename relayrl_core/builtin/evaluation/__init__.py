"""Scoring a model: `relayrl eval`, and the evaluations of a run that keep its best model."""

from __future__ import annotations

import argparse
from pathlib import Path

import relayrl_core as core
from relayrl_core import Subcommand, hookimpl


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a bundle or a run")
    add("--env", metavar="ID", help="by default, the environment trained on")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="override a key of [env] or [eval]")
    add("--sample", action="store_true", help="sample actions, as training does")
    add("--logged", type=Path, metavar="PATH", help="estimate the return from logged episodes or a table")
    add("--opponent", metavar="random|MODEL", help="who takes the other seats of a game")
    add("--episodes", type=int, default=10, metavar="N", help="default: 10")
    add("--seed", type=int, default=0, metavar="S", help="default: 0")
    add("--video", type=Path, metavar="FILE", help="record the first episode, as .mp4 or .gif")
    add("--backend", metavar="NAME", help="by default, onnx, or torch for TorchScript")
    add("--trust", action="store_true", help="run the code that a model from elsewhere names")


@hookimpl
def relayrl_commands() -> list[Subcommand]:
    purpose = "play a model's best action and score it"
    return [Subcommand("eval", purpose, f"{__name__}.command:run_evaluate", _add_arguments)]


@hookimpl
def relayrl_callbacks(run: core.Run) -> list[core.Callback]:
    from relayrl_core.builtin.evaluation.periodic import PeriodicEvaluation

    return [PeriodicEvaluation(run)]
