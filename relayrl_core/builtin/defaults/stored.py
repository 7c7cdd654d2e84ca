"""Keeps a stored run's own settings when an algorithm's defaults have changed, or follow from the run's length."""

import logging
from pathlib import Path
from typing import Any

import attrs

from relayrl_core import Config, RunFolder, check_config, plain, read_document


def keep_stored_settings(config: Config) -> Config:
    """Gives a run that is resumed its own value for each such key, unless the config has one.

    The algorithm's config class names those keys in `former_defaults`, such as {"network.hidden": [64, 64]}. The
    value there is for a run that was saved before the key existed. A new run that starts from another run takes
    only the keys in `weights_depend_on`.
    """
    choice, out = config.algorithm, config.run.out
    if choice is None or not (former := getattr(choice.config, "former_defaults", {})):
        return config
    resuming = out is not None and RunFolder(out).checkpoint.exists()
    if (source := out if resuming else _starting_run(config)) is None:
        return config
    if not resuming:
        former = {key: former[key] for key in getattr(choice.config, "weights_depend_on", ())}
    if not ((folder := RunFolder(source)).checkpoint.exists() and folder.config.exists()):
        return config
    document = read_document(folder.config)
    stored = document.tables.get("algorithm", {})
    if str(stored.get("name")).rpartition(":")[2] != choice.offer.name:
        if resuming:
            return config  # The checkpoint's own check refuses another algorithm.
        former = {key: value for key, value in former.items() if _look_up(stored, key) is not None}
    table, kept = plain(choice.config), []
    for key, former_value in former.items():
        if _look_up(choice.given, key) is None:
            value = former_value if (saved := _look_up(stored, key)) is None else saved
            parent, _, name = key.rpartition(".")
            own = _look_up(table, parent) if parent else table
            kept += [key] if own.get(name, value) != value else []
            own[name] = value
    if kept:
        logging.getLogger("relayrl").info("The run keeps %s as in %s.", ", ".join(kept), folder.config)
    checked = check_config(
        attrs.evolve(document, tables={"algorithm": table | {"name": choice.name}})
    ).algorithm
    assert checked is not None
    return config.choosing("algorithm", attrs.evolve(choice, config=checked.config))


def _starting_run(config: Config) -> Path | None:
    """The folder of the run whose weights a new run takes, if it takes any."""
    agent = config.to_tables()["agent"]
    start = config.run.start_from or (Path(agent["model"]) if agent["learn"] and "model" in agent else None)
    return start.parent if start and start.name in ("model", "best") else start


def _look_up(table: Any, dotted_key: str) -> Any:
    for name in dotted_key.split("."):
        table = table.get(name) if hasattr(table, "get") else None
    return table
