"""The commands about plugins."""

import argparse

from relayrl_core.cli.command import Answer, Commands, add_command
from relayrl_core.cli.scaffold import KINDS, write_project
from relayrl_core.plugins.registry import registry


def add_commands(commands: Commands) -> None:
    add_command(commands, "plugins", "list what the installed plugins offer", _list)

    parser = add_command(commands, "new-plugin", "write a working plugin project to ./relayrl-NAME", _new)
    parser.add_argument("kind", choices=KINDS, metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("name", metavar="NAME", help="what a config will call it, such as my-sink")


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
