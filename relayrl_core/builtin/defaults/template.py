"""The commented config that `relayrl init` writes, drawn from the config classes themselves."""

import argparse
import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from relayrl_core import (
    Answer,
    Choice,
    Config,
    InputError,
    Schedule,
    build_learner,
    check_config,
    check_count,
    find_task,
    leaves,
    plain,
    read_document,
    registry,
)
from relayrl_core.builtin.defaults.choosing import choose
from relayrl_core.builtin.defaults.starters import Starter, find_starter
from relayrl_core.builtin.defaults.toml_text import assignment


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


def _settings(algorithm: str | None, env_id: str | None, steps: int) -> tuple[dict[str, Any], Config]:
    """The tables to write, and the config that they make. It refuses an algorithm that could not train there."""
    if algorithm is None and env_id is None:
        installed = [offer.name for offer in registry().offers("algorithm")]
        algorithm = "ppo" if "ppo" in installed else next(iter(installed), "ppo")
    if algorithm is not None:
        Choice.default("algorithm", algorithm, "--algorithm")
    starter = Starter({}) if algorithm is None else find_starter(algorithm)
    env = starter.env if env_id is None else {**(starter.env or {}), "id": env_id}
    if starter.note and (starter.env is None or env_id is None):
        logging.getLogger("relayrl").info("%s %s", algorithm, starter.note)
    tables: dict[str, Any] = {"env": env} if env else {}
    tables |= {"algorithm": {"name": algorithm}} if algorithm else {}
    if starter.env is None:
        tables |= {"run": {"updates": 10_000}, "data": {"path": "episodes"}}
        return tables, check_config(read_document(tables))
    tables["run"] = {"steps": steps}
    if env_id is None and starter.needs_package:  # Its environment cannot be opened yet.
        return tables, check_config(read_document({"algorithm": tables["algorithm"]}))
    given = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in leaves(tables)]
    document = read_document({}, [*given, *choose(given, in_folder=False)])
    config = check_config(document)
    task = find_task(config)
    assert task is not None
    build_learner(config, task).models()
    return document.tables, config.for_task(task)


def _text(tables: Mapping[str, Any], config: Config) -> str:
    assert config.algorithm is not None
    defaults = {
        "run": config.run,
        "data": config.data,
        "env": config.copies,
        "algorithm": config.algorithm.config,
    }
    return "\n".join(
        [
            "# Train with: relayrl train THIS_FILE",
            "# A key in a comment shows its default. A rate may be a schedule: { start = 1e-3, end = 0.0 }.",
            "",
            *(
                line
                for name in defaults
                if name in tables
                for line in _table(name, defaults[name], tables[name])
            ),
        ]
    )


def run(arguments: argparse.Namespace) -> Answer:
    file = arguments.file
    check_count("--steps", arguments.steps)
    env_id = arguments.env and _as_seen_from(file, arguments.env)
    tables, config = _settings(arguments.algorithm, arguments.env, arguments.steps)
    if env_id:
        tables["env"]["id"] = env_id
    try:
        with file.open("x", encoding="utf-8") as opened:
            opened.write(_text(tables, config))
    except OSError as cause:
        raise InputError(f"{file}: cannot be created ({cause.strerror}). Give another name.") from cause
    return Answer({"config": str(file)}, f"Wrote {file}. Next: relayrl train {file}")


def _as_seen_from(config_file: Path, env_id: str) -> str:
    """On the command line "env.py:Class" starts from the working directory, and in a config from its folder."""
    source, _, name = env_id.rpartition(":")
    if not source.endswith(".py") or Path(source).is_absolute():
        return env_id
    return f"{Path(os.path.relpath(source, config_file.parent)).as_posix()}:{name}"
