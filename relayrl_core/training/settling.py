"""Settles the algorithm's settings that a config leaves open, before a run saves them in its folder."""

import logging
from typing import Any

import attrs

from relayrl_core.config.config import Config
from relayrl_core.config.document import read_document
from relayrl_core.config.structure import Mistakes, Reader, plain
from relayrl_core.errors import ConfigError
from relayrl_core.plugins.environment import Task
from relayrl_core.training.folder import RunFolder


def settle(config: Config, task: Task) -> Config:
    """If the algorithm's config has a method `settled(context)`, lets it derive settings from the run."""
    choice = config.algorithm
    if choice is None or not hasattr(choice.config, "settled"):
        return config
    return _with_settings(config, choice.config.settled(config.context(task=task)))


def keep_stored_settings(config: Config, folder: RunFolder) -> Config:
    """Gives a run that is resumed its own value for each key whose default has changed, unless the config has one.

    The algorithm's config names those keys in `former_defaults`, such as {"network.hidden": [64, 64]}. The value
    there is for a run that was saved before the key existed. A new run that starts from another run takes only
    the keys in `weights_depend_on`.
    """
    if (choice := config.algorithm) is None:
        return config
    former = getattr(choice.config, "former_defaults", {})
    if not (resuming := folder.checkpoint.exists()):
        if (start := config.run.start_from or (config.agent.model if config.agent.learn else None)) is None:
            return config
        folder = RunFolder(start.parent if start.name in ("model", "best") else start)
        former = {key: former[key] for key in getattr(choice.config, "weights_depend_on", ())}
    if not (former and folder.checkpoint.exists() and folder.config.exists()):
        return config
    stored = read_document(folder.config).tables.get("algorithm", {})
    if stored.get("name") != choice.name:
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
    try:
        return _with_settings(config, Reader(folder.path).table(table, type(choice.config)))
    except Mistakes as cause:
        first = cause.found[0]
        raise ConfigError(f"{folder.config}: algorithm.{first.key} {first.problem}") from cause


def _with_settings(config: Config, settings: Any) -> Config:
    assert config.algorithm is not None
    return attrs.evolve(config, algorithm=attrs.evolve(config.algorithm, config=settings))


def _look_up(table: Any, dotted_key: str) -> Any:
    for name in dotted_key.split("."):
        table = table.get(name) if hasattr(table, "get") else None
    return table
