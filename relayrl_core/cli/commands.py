"""The kernel's own commands, and those that plugins offer with a table."""

import argparse
import json

from relayrl_core.cli.display import show_progress, summarize
from relayrl_core.config.checking import TO_TRAIN, check_config
from relayrl_core.config.document import read_document
from relayrl_core.errors import InputError
from relayrl_core.plugins.command import Answer, Command
from relayrl_core.plugins.registry import registry
from relayrl_core.training.train import train_checked


def run_train(arguments: argparse.Namespace) -> Answer:
    flags = {"env.id": arguments.env, "run.steps": arguments.steps, "algorithm.name": arguments.algorithm}
    flags["run.out"] = arguments.out and str(arguments.out)
    overrides = [
        *arguments.set,
        *(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in flags.items() if v is not None),
    ]
    if arguments.config is None:
        if arguments.env is None or arguments.steps is None:
            raise InputError(
                "Give a config, or both --env and --steps: relayrl train --env CartPole-v1 --steps 50000"
            )
        overrides += registry().hook.relayrl_choose_settings(overrides=overrides)
    config = check_config(read_document(arguments.config or {}, overrides), TO_TRAIN).with_folder(
        arguments.out
    )
    with show_progress() as show:
        return summarize(train_checked(config, arguments.resume, show))


def run_offered(arguments: argparse.Namespace) -> Answer:
    document = read_document(arguments.config or {}, arguments.set)
    document.tables.setdefault(arguments.command_name, {})
    config = check_config(document)
    command: Command = config.choices[arguments.command_name][0].build(config.context())
    return Answer.of_facts(command.run(arguments, config.to_tables()))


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
