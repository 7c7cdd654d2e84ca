"""The commands about plugins, and those that plugins add."""

import argparse
import functools

from relayrl_core.cli.command import Answer, Commands, add_command
from relayrl_core.cli.scaffold import KINDS, write_project
from relayrl_core.cli.training import add_config_arguments
from relayrl_core.config.checking import check_config
from relayrl_core.config.config import TABLES, Choice
from relayrl_core.config.document import read_document
from relayrl_core.plugins.command import Command
from relayrl_core.plugins.registry import Registry, registry


def add_commands(commands: Commands) -> None:
    add_command(commands, "plugins", "list what the installed plugins offer", _list)

    parser = add_command(commands, "new-plugin", "write a working plugin project to ./relayrl-NAME", _new)
    parser.add_argument("kind", choices=KINDS, metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("name", metavar="NAME", help="what a config will call it, such as my-sink")


def add_offered_commands(commands: Commands, found: Registry) -> None:
    entries = found.in_force("command")
    for entry in (entry for entry in found.entries if entry.kind == "command"):
        name, config = entry.offer.name, entry.offer.config
        if (
            name in commands.choices
            or name in TABLES
            or [e for e in entries if e.offer.name == name] != [entry]
        ):
            name = f"{entry.distribution}:{name}"
        purpose = (config.__doc__ or "").strip().partition("\n")[0].rstrip(
            "."
        ) or f"from {entry.distribution}"
        parser = add_command(
            commands, name, purpose.replace("%", "%%"), functools.partial(_run_offered, name)
        )
        if hasattr(config, "add_arguments"):
            config.add_arguments(parser)
        add_config_arguments(parser, optional=True)


def _run_offered(name: str, arguments: argparse.Namespace) -> Answer:
    document = read_document(arguments.config or {}, arguments.set)
    document.tables.setdefault(name, {})
    config = check_config(document)
    choice = Choice(
        name, registry().choose("command", name), config.commands[name], f"{config.label}: {name}"
    )
    command: Command = choice.build(config.context())
    return Answer.of_facts(command.run(arguments, config.to_tables()))


def _new(arguments: argparse.Namespace) -> Answer:
    folder = write_project(arguments.kind, arguments.name)
    steps = f'  cd {folder}\n  pip install -e ".[test]"\n  pytest'
    return Answer({"folder": str(folder)}, f"Wrote {folder}. Install and test it with:\n{steps}")


def _list(_: argparse.Namespace) -> Answer:
    found = registry()
    rows = sorted((entry.kind, entry.offer.name, entry.distribution) for entry in found.entries)
    offers = [dict(zip(("kind", "name", "distribution"), row, strict=True)) for row in rows]
    failures = [
        {"kind": "failure", "name": each.plugin, "distribution": each.distribution, "error": each.error}
        for each in found.failures
    ]
    width = max(len(row["name"]) for row in offers + failures)
    lines = [
        f"{row['kind']:<12} {row['name']:<{width}}  {row['distribution']}  {row.get('error', '')}".rstrip()
        for row in offers + failures
    ]
    return Answer(offers + failures, "\n".join(lines))
