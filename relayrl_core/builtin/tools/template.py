"""The commented config that `relayrl init` writes, drawn from the config classes themselves."""

import argparse
import logging
from collections.abc import Mapping
from typing import Any

import attrs
import tomli_w

from relayrl_core import Answer, Choice, InputError, Schedule, check_config, plain, read_document, registry
from relayrl_core.builtin.tools.starters import find_starter


def assignment(key: str, value: Any) -> str:
    if isinstance(value, dict):
        return f"{key} = {{ {', '.join(assignment(*item) for item in value.items())} }}".replace("{  }", "{}")
    if isinstance(value, list):
        return f"{key} = [{', '.join(assignment('', item).removeprefix(' = ') for item in value)}]"
    return key + tomli_w.dumps({"_": value}).strip().removeprefix("_")


def _table(title: str, defaults: Any, chosen: Mapping[str, Any]) -> list[str]:
    """Chosen keys are set; the others are comments that show their defaults."""
    lines, nested = [f"[{title}]", *(assignment(*item) for item in chosen.items())], []
    for field in attrs.fields(type(defaults)):
        value = getattr(defaults, field.name)
        if attrs.has(type(value)) and not isinstance(value, Schedule):
            nested += _table(f"{title}.{field.name}", value, {})
        elif field.name not in chosen:
            shown = f"{field.name} = ..." if value is None else assignment(field.name, plain(value))
            lines.append(f"# {shown:<32} # {field.metadata.get('help', '')}".rstrip("# "))
    return [*lines, "", *nested]


def template(algorithm: str, env_id: str | None) -> str:
    """Without an `env_id`, the environment is one that the algorithm can train on."""
    settings, starter = Choice.default("algorithm", algorithm, "--algorithm").config, find_starter(algorithm)
    env = starter.env if env_id is None else {**(starter.env or {}), "id": env_id}
    from_data, usual = starter.env is None, check_config(read_document({}))
    lines = [
        "# Train with: relayrl train THIS_FILE",
        "# A key in a comment shows its default. A rate may be a schedule: { start = 1e-3, end = 0.0 }.",
        "",
        *_table("run", usual.run, {"updates": 10_000} if from_data else {"steps": 100_000}),
        *(_table("data", usual.data, {"path": "episodes"}) if from_data else ()),
        *(_table("env", usual.copies, env) if env else ()),
        *_table("algorithm", settings, {"name": algorithm}),
    ]
    if starter.note and (from_data or env_id is None):
        logging.getLogger("relayrl").info("%s %s", algorithm, starter.note)
    return "\n".join(lines)


def run(arguments: argparse.Namespace) -> Answer:
    installed = [offer.name for offer in registry().offers("algorithm")]
    text = template(
        arguments.algorithm or ("ppo" if "ppo" in installed else next(iter(installed), "ppo")), arguments.env
    )
    try:
        with arguments.file.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as cause:
        raise InputError(
            f"{arguments.file}: cannot be created ({cause.strerror}). Give another name."
        ) from cause
    return Answer(
        {"config": str(arguments.file)}, f"Wrote {arguments.file}. Next: relayrl train {arguments.file}"
    )
