"""Keeps a stored run's own settings when an algorithm's defaults have changed, or follow from the run's length."""

import logging
from pathlib import Path
from typing import Any

import attrs

from relayrl_core import Config, ModelError, RunFolder, check_config, load_models, plain, read_document


def keep_stored_settings(config: Config) -> Config:
    """Gives a run that is resumed its own value for each such key, unless the config has one.

    The algorithm's config class names those keys in `former_defaults`, such as {"network.hidden": [64, 64]}. The
    value there is for a run that was saved before the key existed. A new run that starts from other weights takes
    only the keys in `weights_depend_on`.
    """
    choice, out = config.algorithm, config.run.out
    if choice is None or not (former := getattr(choice.config, "former_defaults", {})):
        return config
    if out is not None and RunFolder(out).checkpoint.exists():
        source, stored = out, _table_of_run(out)
        if stored is None or _name(stored) != choice.offer.name:
            return config  # The checkpoint's own check refuses another algorithm.
    elif (start := _starting_point(config)) is not None:
        source, stored = start, _table_of_run(start.parent if start.name in ("model", "best") else start)
        is_own_run = stored is not None and _name(stored) == choice.offer.name
        stored = stored or _table_of_models(start, choice.config, config.backend)
        needed = getattr(choice.config, "weights_depend_on", ())
        former = {key: former[key] for key in needed if is_own_run or _look_up(stored, key) is not None}
    else:
        return config
    table, kept = plain(choice.config), []
    for key, former_value in former.items():
        if _look_up(choice.given, key) is None:
            value = former_value if (saved := _look_up(stored, key)) is None else saved
            parent, _, name = key.rpartition(".")
            own = _look_up(table, parent) if parent else table
            kept += [key] if own.get(name, value) != value else []
            own[name] = value
    if kept:
        logging.getLogger("relayrl").info("The run keeps %s as in %s.", ", ".join(kept), source)
    checked = check_config(
        attrs.evolve(
            read_document({"algorithm": table | {"name": choice.name}}), file=RunFolder(source).config
        )
    ).algorithm
    assert checked is not None
    return config.choosing("algorithm", attrs.evolve(choice, config=checked.config))


def _starting_point(config: Config) -> Path | None:
    """The run or the bundle whose weights a new run takes, if it takes any."""
    agent = config.to_tables()["agent"]
    return config.run.start_from or (Path(agent["model"]) if agent["learn"] and "model" in agent else None)


def _table_of_run(path: Path) -> dict[str, Any] | None:
    """The stored `[algorithm]`, if `path` is a run."""
    folder = RunFolder(path)
    if not (folder.checkpoint.exists() and folder.config.exists()):
        return None
    return dict(read_document(folder.config).tables.get("algorithm", {}))


def _table_of_models(path: Path, settings: Any, backend: str | None) -> dict[str, Any]:
    """The keys that the algorithm can read from a model that has no run around it."""
    if not hasattr(settings, "settings_of"):
        return {}
    try:
        return dict(settings.settings_of(next(iter(load_models(path, backend, trust=False).values()))))
    except ModelError:
        return {}  # The run reports what is wrong with the model when it loads it to start from.


def _name(table: dict[str, Any]) -> str:
    return str(table.get("name")).rpartition(":")[2]


def _look_up(table: Any, dotted_key: str) -> Any:
    for name in dotted_key.split("."):
        table = table.get(name) if hasattr(table, "get") else None
    return table
