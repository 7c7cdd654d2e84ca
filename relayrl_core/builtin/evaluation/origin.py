"""What a bundle records of its environment, and the config that an evaluation makes of that."""

import contextlib
import functools
import json
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from relayrl_core import (
    Config,
    ConfigError,
    Model,
    ModelError,
    Typed,
    check_config,
    hide_secrets,
    leaves,
    merge_env,
    plain,
    read_document,
)
from relayrl_core.builtin.evaluation.trust import foreign_text, recall, remember

_RUN_CONFIG = "config.toml"


def describe_environment(config: Config) -> dict[str, Any]:
    """What a run's bundles record of its environment, without secrets. Also remembers it as this user's own."""
    whole = _describe(config)
    origin: dict[str, Any] = hide_secrets(whole)
    private = {}
    if json.dumps(origin) != json.dumps(whole):
        origin["record"], private = _random_name(json.dumps(whole)), whole
    if config.env is not None or config.choice("eval.env") is not None:
        remember(_environments(origin), private)
    if code := _code_of_run(config):
        remember(hide_secrets(code), {})
    return origin


def _describe(config: Config) -> dict[str, Any]:
    """`env` has only the provider's keys. The keys that all providers share are stored beside `env`."""
    scoring = {key: value for key, value in plain(config.eval).items() if key != "stop_at"}
    origin: dict[str, Any] = {} if scoring == {"deterministic": True, "env": {}} else {"eval": scoring}
    if config.env is not None:
        origin |= {"env": config.env.to_table(), "copies": config.copies_together}
    return origin | ({"metrics": list(config.copies.metrics)} if config.copies.metrics else {})


@functools.cache
def _random_name(description: str) -> str:
    """Tells apart runs that differ only in what is hidden. A digest would let a password be guessed."""
    return uuid.uuid4().hex


def _table(tables: Mapping[str, Any], key: str) -> dict[str, Any]:
    return dict(table) if isinstance(table := tables.get(key), Mapping) else {}


def _environments(origin: Mapping[str, Any]) -> dict[str, Any]:
    """The part of an origin that decides what an evaluation runs."""
    changes = _table(_table(origin, "eval"), "env")
    return {"env": _table(origin, "env"), "eval": {"env": changes}, "record": origin.get("record")}


def _code_of_run(config: Config) -> dict[str, str]:
    """By key, what may name code: the environments' text, and the algorithm's imports with their arguments.

    A teacher counts too, since it may be TorchScript.
    """
    described = _environments(_describe(config))
    algorithm = leaves(config.algorithm.to_table() if config.algorithm else {}, "algorithm")
    return (
        foreign_text(described["env"])
        | foreign_text(described["eval"]["env"], "eval.env")
        | {
            key: text
            for key, text in algorithm
            if isinstance(text, str)
            and key != "algorithm.name"
            and (":" in text or "kwargs." in key or key == "algorithm.teacher")
        }
    )


def check_own_run(config: Config) -> None:
    """Refuses a stored run's config that names code, unless this user has trained with it here."""
    if (code := _code_of_run(config)) and recall(hide_secrets(code)) is None:
        raise ModelError.untrusted(f"The run of {config.label}", hide_secrets(code))


def _with_secrets_of_run(table: dict[str, Any], source: Path) -> dict[str, Any]:
    """Fills in the secrets that `table` hides, from the config of the run that `source` is in, if there is one."""
    folders = (source.resolve(), *source.resolve().parents[:4])
    if (file := next((f / _RUN_CONFIG for f in folders if (f / _RUN_CONFIG).is_file()), None)) is None:
        return table
    with contextlib.suppress(ConfigError):
        whole = _scored_env(read_document(file).tables)
        hidden = hide_secrets(whole)
        if hidden.get("id") == table.get("id"):
            return table | {key: whole[key] for key in table if hidden.get(key) == table[key]}
    return table


def _scored_env(tables: Mapping[str, Any]) -> dict[str, Any]:
    return merge_env(_table(tables, "env"), _table(_table(tables, "eval"), "env"))


def _short_id(table: Mapping[str, Any]) -> str:
    return str(table.get("id")).rpartition(":")[2]


def foreign_arguments(model: Model, env: Any) -> set[str]:
    """The names of the recorded `kwargs`, if `env` is the id of another environment than the recorded one."""
    recorded = _scored_env(model.origin)
    is_other = isinstance(env, str) and _short_id({"id": env}) != _short_id(recorded)
    return set(_table(recorded, "kwargs")) if is_other else set()


def evaluation_config(
    model: Model, env: Any, overrides: Sequence[str], trust: bool, source: Path | None
) -> Config:
    """`env` is None for the recorded environment, an id, a table or a function. `overrides` are `--set`'s.

    `source` is where the model was loaded from.
    """
    origin = model.origin
    private = recall(_environments(origin))
    table = _scored_env(private or origin)
    if trust and private is None and source is not None:
        table = _with_secrets_of_run(table, source)
    scoring = {key: value for key, value in _table(origin, "eval").items() if key != "env"}
    metrics, recorded_id = table.pop("metrics", origin.get("metrics")), _short_id(table)
    is_recorded = env is None or isinstance(env, str)
    if isinstance(env, str):
        table["id"] = Typed(env)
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
    is_foreign = is_recorded and not trust and private is None
    if is_foreign and (named := foreign_text(_scored_env(document.tables))):
        otherwise = " Or give each of these yourself, with --set KEY=VALUE."
        raise ModelError.untrusted(str(source or "The model"), hide_secrets(named), otherwise)
    config = check_config(document)
    same = config.env and _short_id(config.env.to_table()) == recorded_id
    copies = origin.get("copies") if same and "count" not in document.tables["env"] else None
    return attrs.evolve(config, training_copies=copies if isinstance(copies, int) else None).for_evaluation()
