"""The command line's parser, made of the kernel's commands and those that plugins add."""

import argparse
import contextlib
from collections.abc import Iterator, Sequence
from importlib import metadata

import attrs

from relayrl_core.plugins.catalogue import is_own_package, may_offer_commands
from relayrl_core.plugins.command import Subcommand, add_config_arguments
from relayrl_core.plugins.registry import Entry, Registry, registry


def _add_train_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, folder=True, optional=True)
    parser.add_argument("--env", metavar="ID", help="env.id. With --steps, no config is needed")
    parser.add_argument("--steps", type=int, metavar="N", help="run.steps")
    parser.add_argument("--algorithm", metavar="NAME", help="algorithm.name. Without a config, one is chosen")


_OWN = (
    Subcommand("train", "train a model", "relayrl_core.cli.commands:run_train", _add_train_arguments),
    Subcommand("plugins", "list what the installed plugins offer", "relayrl_core.cli.commands:run_list"),
)


def make_parser(words: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "relayrl", description="Train reinforcement-learning policies and ship them."
    )
    parser.add_argument("--version", action="version", version=metadata.version("relayrl-core"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    # Loading plugins takes time, so the help leaves out those that are known to have no command.
    only_helps = not words or bool({"-h", "--help", "--version"}.intersection(words))
    for command in (*_OWN, *_offered_commands(Registry(may_offer_commands) if only_helps else registry())):
        purpose = command.help.replace("%", "%%")
        own = commands.add_parser(
            command.name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}."
        )
        own.add_argument("--json", action="store_true", help="print the result as one JSON value")
        own.set_defaults(command_name=command.name, command_function=command.run)
        command.add_arguments(own)
        with contextlib.suppress(argparse.ArgumentError):  # A plugin's own flag of that name wins.
            own.add_argument(
                "--traceback", action="store_true", dest="show_traceback", help="show an error in full"
            )
    return parser


def _offered_commands(found: Registry) -> Iterator[Subcommand]:
    """A name that is taken gets its distribution in front, unless it is the core's own."""
    entries = [entry for entry in found.entries if entry.kind == "command"]
    names = [command.name for command in _OWN] + [entry.offer.name for entry in entries]
    for entry in entries:
        command = entry.offer if isinstance(entry.offer, Subcommand) else _as_subcommand(entry)
        if entry.distribution != "relayrl-core" and (names.count(command.name) > 1 or _names_a_table(entry)):
            command = attrs.evolve(command, name=f"{entry.distribution}:{command.name}")
        yield command


def _as_subcommand(entry: Entry) -> Subcommand:
    config = entry.offer.config

    def add_arguments(parser: argparse.ArgumentParser) -> None:
        if hasattr(config, "add_arguments"):
            config.add_arguments(parser)
        add_config_arguments(parser, optional=True)

    purpose = (config.__doc__ or "").strip().partition("\n")[0].rstrip(".") or f"from {entry.distribution}"
    return Subcommand(entry.offer.name, purpose, "relayrl_core.cli.commands:run_offered", add_arguments)


def _names_a_table(entry: Entry) -> bool:
    if is_own_package(entry.distribution):
        return False
    from relayrl_core.config.config import declared_tables  # It brings NumPy, which the help does without.

    return any(table.name == entry.offer.name for table in declared_tables())
