"""Every command and its flags. A command's code is imported only when it runs, so that `--help` is quick."""

import argparse
import contextlib
import functools
import importlib
from importlib import metadata
from pathlib import Path
from typing import Any, TypeAlias

from relayrl_core.cli.scaffold import KINDS
from relayrl_core.plugins.catalogue import is_own_package, may_offer_commands
from relayrl_core.plugins.registry import Entry, Registry, registry

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def make_parser(first: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "relayrl", description="Train reinforcement-learning policies and ship them."
    )
    parser.add_argument("--version", action="version", version=metadata.version("relayrl-core"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in (_add_training, _add_serving, _add_files, _add_keys, _add_plugins):
        add(commands)
    # Loading plugins takes time, so the help leaves out those that are known to have no command.
    if first not in (*commands.choices, "--version"):
        _add_offered_commands(commands, Registry(may_offer_commands) if first.startswith("-") else registry())
    for command in commands.choices.values():
        with contextlib.suppress(argparse.ArgumentError):  # A plugin's own flag of that name wins.
            command.add_argument(
                "--traceback", action="store_true", dest="show_traceback", help="show an error in full"
            )
    return parser


def _call(handler: str, *arguments: Any) -> Any:
    module, _, function = handler.partition(":")
    return getattr(importlib.import_module(f"relayrl_core.cli.{module}"), function)(*arguments)


def _add_command(
    commands: Commands, name: str, purpose: str, handler: str, *given: str
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON value")
    parser.set_defaults(run=functools.partial(_call, handler, *given))
    return parser


def _add_training(commands: Commands) -> None:
    _add_config_arguments(_add_command(commands, "train", "train a model", "training:run_train"), folder=True)

    parser = _add_command(
        commands, "eval", "play a model's best action and score it", "training:run_evaluate"
    )
    parser.add_argument("model", type=Path, metavar="MODEL", help="a bundle or a run")
    parser.add_argument("--env", metavar="ID", help="by default, the environment trained on")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="override a key of [env] or [eval]"
    )
    parser.add_argument("--sample", action="store_true", help="sample actions, as training does")
    parser.add_argument(
        "--logged", type=Path, metavar="PATH", help="estimate the return from logged episodes or a table"
    )
    parser.add_argument("--opponent", metavar="random|MODEL", help="who takes the other seats of a game")
    parser.add_argument("--episodes", type=int, default=10, metavar="N", help="default: 10")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="default: 0")
    parser.add_argument(
        "--video", type=Path, metavar="FILE", help="record the first episode, as .mp4 or .gif"
    )
    parser.add_argument("--backend", metavar="NAME", help="by default, onnx, or torch for TorchScript")
    _add_trust(parser)

    parser = _add_command(
        commands, "rollback", "take a run back to an earlier checkpoint's weights", "training:run_roll_back"
    )
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run's folder, which is not in use")
    parser.add_argument(
        "--to", type=int, required=True, metavar="STEPS", help="a folder's name in RUN/earlier"
    )
    _add_trust(parser)

    parser = _add_command(commands, "plot", "draw learning curves", "training:run_plot")
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="a run's folder")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="a .png, .svg or .pdf file")
    parser.add_argument("--x", choices=["steps", "seconds"], default="steps", help="default: steps")
    parser.add_argument(
        "--y", default="mean_return", metavar="COLUMN", help="of progress.csv (default: mean_return)"
    )

    parser = _add_command(commands, "init", "write a commented config", "training:run_init")
    parser.add_argument(
        "file", type=Path, nargs="?", default=Path("relayrl.toml"), help="default: relayrl.toml"
    )
    parser.add_argument("--algorithm", metavar="NAME", help="by default, ppo, or else the first installed")
    parser.add_argument("--env", metavar="ID", help="by default, one that the algorithm can train on")

    parser = _add_command(commands, "check", "validate a config without running it", "training:run_check")
    _add_config_arguments(parser)
    parser.add_argument("--step", action="store_true", help="also reset the environment and take some steps")


def _add_serving(commands: Commands) -> None:
    parser = _add_command(
        commands, "serve", "run a training, an inference or an HTTP server", "serving:run_serve"
    )
    parser.add_argument(
        "server", metavar="training|inference|http", help="or another server that a plugin offers"
    )
    _add_config_arguments(parser, folder=True)

    parser = _add_command(
        commands, "collect", "step environments for a training server", "serving:run_collect"
    )
    _add_config_arguments(parser)
    parser.add_argument("--steps", type=int, metavar="N", help="by default, until the server has enough")


def _add_files(commands: Commands) -> None:
    parser = _add_command(commands, "inspect", "describe a model, a run or trajectories", "files:run_inspect")
    parser.add_argument("path", type=Path, metavar="PATH", help="a file or a folder")
    parser.add_argument("--backend", metavar="NAME", help="by default, onnx, or torch for TorchScript")
    _add_trust(parser)

    parser = _add_command(
        commands, "convert", "turn another tool's model, settings or data into ours", "files:run_convert"
    )
    parser.add_argument("source", type=Path, metavar="SOURCE", help="a file or a folder")
    parser.add_argument("target", type=Path, metavar="TARGET", help="what to write; nothing is overwritten")
    parser.add_argument("--env", metavar="ID", help="the entry of an RL Zoo file, or a model's environment")
    parser.add_argument(
        "--algorithm", metavar="NAME", help="whose settings they are; by default the file's name"
    )
    parser.add_argument(
        "--normalize", type=Path, metavar="FILE", help="VecNormalize's statistics, for a model"
    )
    _add_trust(parser)


def _add_keys(commands: Commands) -> None:
    parser = _add_command(
        commands, "keys", "make keys for a transport, or for the codec encrypt", "keys:run_make"
    )
    parser.add_argument(
        "kind",
        choices=["pair", "shared"],
        help="pair: NAME.key and NAME.pub, for a transport; shared: NAME.key, for the codec encrypt",
    )
    parser.add_argument("names", nargs="+", type=Path, metavar="NAME", help="a path, without its ending")
    parser.add_argument("--transport", default="zmq", help="the transport that pairs are for (default: zmq)")


def _add_plugins(commands: Commands) -> None:
    _add_command(commands, "plugins", "list what the installed plugins offer", "plugins:run_list")

    parser = _add_command(
        commands, "new-plugin", "write a working plugin project to ./relayrl-NAME", "plugins:run_new"
    )
    parser.add_argument("kind", choices=KINDS, metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("name", metavar="NAME", help="what a config will call it, such as my-sink")


def _add_trust(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trust", action="store_true", help="run the code that a model from elsewhere names")


def _add_config_arguments(
    parser: argparse.ArgumentParser, folder: bool = False, optional: bool = False
) -> None:
    parser.add_argument(
        "config", type=Path, nargs="?" if optional else None, metavar="CONFIG", help="a TOML file"
    )
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a setting")
    if folder:
        parser.add_argument("--out", type=Path, metavar="DIR", help="the run's folder")
        parser.add_argument(
            "--resume", action="store_true", help="continue the run in that folder, if there is one"
        )


def _add_offered_commands(commands: Commands, found: Registry) -> None:
    entries = found.in_force("command")
    for entry in (entry for entry in found.entries if entry.kind == "command"):
        name, config = entry.offer.name, entry.offer.config
        if (
            name in commands.choices
            or _names_a_table(entry)
            or [e for e in entries if e.offer.name == name] != [entry]
        ):
            name = f"{entry.distribution}:{name}"
        purpose = (config.__doc__ or "").strip().partition("\n")[0].rstrip(
            "."
        ) or f"from {entry.distribution}"
        parser = _add_command(commands, name, purpose.replace("%", "%%"), "plugins:run_offered", name)
        if hasattr(config, "add_arguments"):
            config.add_arguments(parser)
        _add_config_arguments(parser, optional=True)


def _names_a_table(entry: Entry) -> bool:
    if is_own_package(entry.distribution):
        return False
    from relayrl_core.config.config import TABLES

    return entry.offer.name in TABLES
