"""What a bundle records of its environment, and the config that an evaluation makes of that."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from relayrl_core.config.checking import check_config, merge_env
from relayrl_core.config.config import Config
from relayrl_core.config.document import read_document
from relayrl_core.config.structure import plain
from relayrl_core.errors import ConfigError
from relayrl_core.model.model import Model
from relayrl_core.plugins.registry import registry


def describe_environment(config: Config) -> dict[str, Any]:
    """`env` has only the provider's keys, as every release reads it."""
    scoring = {key: value for key, value in plain(config.eval).items() if key != "stop_at"}
    origin: dict[str, Any] = {} if scoring == {"deterministic": True, "env": {}} else {"eval": scoring}
    if config.env is not None:
        origin |= {"env": config.env.to_table(), "copies": config.copies_together}
    return origin | ({"metrics": list(config.copies.metrics)} if config.copies.metrics else {})


def _table(tables: Mapping[str, Any], key: str) -> dict[str, Any]:
    return dict(table) if isinstance(table := tables.get(key), Mapping) else {}


def _is_numeric(value: Any) -> bool:
    if isinstance(value, Mapping | list):
        return all(map(_is_numeric, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, int | float)


def _without_code(recorded: dict[str, Any], name: str) -> dict[str, Any]:
    """The table for the id `name`. Any text may name code, so of the bundle's settings only numbers stay."""
    table = {"name": recorded.pop("name", "gymnasium"), "id": name}
    if str(recorded.pop("id", "")).rpartition(":")[2] != name.rpartition(":")[2]:
        return table
    kwargs, fields = _table(recorded, "kwargs"), registry().choose("environment", str(table["name"])).config
    usual = {field.name: field.default for field in attrs.fields(fields)} | {"kwargs": recorded.get("kwargs")}
    kept = {key: value for key, value in recorded.items() if isinstance(value, int | float)}
    left = [key for key, value in recorded.items() if key not in kept and value not in ([], usual.get(key))]
    if left := left + [f"kwargs.{key}" for key, value in kwargs.items() if not _is_numeric(value)]:
        logging.getLogger("relayrl").warning(
            "The model was trained with %s. Those could name code, so they are left out where the environment "
            "is given. Give them with --set, or give no environment if you trust the bundle.",
            ", ".join(f"env.{key}" for key in left),
        )
    numbers = {key: value for key, value in kwargs.items() if _is_numeric(value)}
    return kept | table | ({"kwargs": numbers} if numbers else {})


def evaluation_config(model: Model, env: Any, overrides: Sequence[str]) -> Config:
    """`env` is None for the recorded environment, an id, a table or a function. `overrides` are `--set`'s."""
    origin = model.metadata.meaning.origin if model.metadata.meaning else {}
    scoring = _table(origin, "eval")
    table = merge_env(_table(origin, "env"), _table(scoring, "env"))
    scoring.pop("env", None)
    metrics, recorded_id = table.pop("metrics", origin.get("metrics")), str(table.get("id"))
    if isinstance(env, str):
        table = _without_code(table, env)
    elif env is not None:
        table = dict(env) if isinstance(env, Mapping) else {}
    if metrics and "metrics" not in table:
        table["metrics"] = metrics
    document = read_document({"env": table, "eval": scoring}, overrides)
    if others := document.tables.keys() - {"env", "eval"}:
        raise ConfigError(
            f"--set {min(others)}: an evaluation reads only [env] and [eval]. Set a key of those."
        )
    if not callable(env) and "id" not in _table(document.tables, "env"):
        raise ConfigError("The model does not say what it was trained on. Give --env ID (in Python, env=).")
    config = check_config(document)
    same = (
        config.env
        and str(config.env.to_table().get("id")).rpartition(":")[2] == recorded_id.rpartition(":")[2]
    )
    copies = origin.get("copies") if same and "count" not in document.tables["env"] else None
    return attrs.evolve(config, training_copies=copies if isinstance(copies, int) else None).for_evaluation()
