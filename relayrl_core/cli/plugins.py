"""The commands about plugins, and those that plugins add."""

import argparse

from relayrl_core.cli.answer import Answer
from relayrl_core.cli.scaffold import write_project
from relayrl_core.config.checking import check_config
from relayrl_core.config.config import Choice
from relayrl_core.config.document import read_document
from relayrl_core.plugins.command import Command
from relayrl_core.plugins.registry import registry


def run_offered(name: str, arguments: argparse.Namespace) -> Answer:
    document = read_document(arguments.config or {}, arguments.set)
    document.tables.setdefault(name, {})
    config = check_config(document)
    choice = Choice(
        name, registry().choose("command", name), config.commands[name], f"{config.label}: {name}"
    )
    command: Command = choice.build(config.context())
    return Answer.of_facts(command.run(arguments, config.to_tables()))


def run_new(arguments: argparse.Namespace) -> Answer:
    folder = write_project(arguments.kind, arguments.name)
    steps = f'  cd {folder}\n  pip install -e ".[test]"\n  pytest'
    return Answer({"folder": str(folder)}, f"Wrote {folder}. Install and test it with:\n{steps}")


def run_list(_: argparse.Namespace) -> Answer:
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
