"""The commands around a run: for configs, plots, earlier checkpoints, files, keys and new plugins."""

from __future__ import annotations

from argparse import ArgumentParser
from pathlib import Path

import relayrl_core as core
from relayrl_core import Subcommand, add_config_arguments, hookimpl

PLUGIN_KINDS = ("backend", "algorithm", "environment", "transport", "sink")
"""Those that `new-plugin` has a skeleton for."""
_TRUST = "run the code that a model from elsewhere names"


def _check(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--step", action="store_true", help="also reset the environment and take some steps")


def _plot(parser: ArgumentParser) -> None:
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="a run's folder")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="a .png, .svg or .pdf file")
    parser.add_argument("--x", choices=["steps", "seconds"], default="steps", help="default: steps")
    parser.add_argument(
        "--y", default="mean_return", metavar="COLUMN", help="of progress.csv (default: mean_return)"
    )


def _rollback(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run's folder, which is not in use")
    parser.add_argument(
        "--to", type=int, required=True, metavar="STEPS", help="a folder's name in RUN/earlier"
    )
    parser.add_argument("--trust", action="store_true", help=_TRUST)


def _inspect(parser: ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="a file or a folder")
    parser.add_argument("--backend", metavar="NAME", help="by default, onnx, or torch for TorchScript")
    parser.add_argument("--trust", action="store_true", help=_TRUST)


def _convert(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="a file or a folder")
    add("target", type=Path, metavar="TARGET", help="what to write; nothing is overwritten")
    add("--env", metavar="ID", help="the entry of an RL Zoo file, or a model's environment")
    add("--algorithm", metavar="NAME", help="whose settings they are; by default the file's name")
    add("--normalize", type=Path, metavar="FILE", help="VecNormalize's statistics, for a model")
    add("--trust", action="store_true", help=_TRUST)


def _keys(parser: ArgumentParser) -> None:
    kinds = "pair: NAME.key and NAME.pub, for a transport; shared: NAME.key, for the codec encrypt"
    parser.add_argument("kind", choices=["pair", "shared"], help=kinds)
    parser.add_argument("names", nargs="+", type=Path, metavar="NAME", help="a path, without its ending")
    parser.add_argument("--transport", default="zmq", help="the transport that pairs are for (default: zmq)")


def _new_plugin(parser: ArgumentParser) -> None:
    parser.add_argument("kind", choices=PLUGIN_KINDS, metavar="KIND", help=", ".join(PLUGIN_KINDS))
    parser.add_argument("name", metavar="NAME", help="what a config will call it, such as my-sink")


@hookimpl
def relayrl_commands() -> list[Subcommand]:
    commands = (
        ("check", "validate a config without running it", "check", _check),
        ("plot", "draw learning curves", "plot", _plot),
        ("rollback", "take a run back to an earlier checkpoint's weights", "rollback", _rollback),
        ("inspect", "describe a model, a run or trajectories", "inspect", _inspect),
        ("convert", "turn another tool's model, settings or data into ours", "convert", _convert),
        ("keys", "make keys for a transport, or for the codec encrypt", "keys", _keys),
        ("new-plugin", "write a working plugin project to ./relayrl-NAME", "scaffold", _new_plugin),
    )
    return [
        Subcommand(name, purpose, f"{__name__}.{module}:run", add) for name, purpose, module, add in commands
    ]


@hookimpl
def relayrl_callbacks(run: core.Run) -> list[core.Callback]:
    if not run.config.run.keep:
        return []
    from relayrl_core.builtin.tools.earlier import KeepEarlier

    return [KeepEarlier(run)]
