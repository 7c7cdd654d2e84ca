"""Checks a document against the core's tables and the chosen plugins', and words each mistake."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

import attrs

from relayrl_core.config.arguments import read_tuples
from relayrl_core.config.config import (
    LATER_KEYS,
    OWN_TABLES,
    PLUGIN_ARRAYS,
    PLUGIN_TABLES,
    SHARED_KEYS,
    TABLES,
    Choice,
    Config,
)
from relayrl_core.config.document import Document
from relayrl_core.config.fields import Schedule, Secret
from relayrl_core.config.hints import hint
from relayrl_core.config.imports import Import
from relayrl_core.config.references import change_arguments
from relayrl_core.config.secrets import HIDDEN, hide_secrets, leaves, note_secrets
from relayrl_core.config.structure import Mistake, Mistakes, Reader, plain, unknown_key, wrong
from relayrl_core.config.tables import (
    CopiesConfig,
    EvalConfig,
    RunConfig,
    ServerConfig,
)
from relayrl_core.errors import ConfigError
from relayrl_core.plugins.offer import Offer
from relayrl_core.plugins.registry import registry

TO_TRAIN = ("run.steps", "env.id", "algorithm.name")
_DEFAULT_NAMES = {"environment": "gymnasium", "launcher": "process"}
_REMEDIES = {
    "run.steps": "Add it under [run], such as steps = 100_000.",
    "run.updates": "With [data], add it under [run], such as updates = 5000.",
    "env.id": 'Add it under [env], such as id = "CartPole-v1".',
    "algorithm.name": 'Add it under [algorithm], such as name = "ppo".',
    "transport.name": 'Add it under [transport], such as name = "zmq".',
}


def check_config(document: Document, required: Collection[str] = ()) -> Config:
    """Raises one `ConfigError` with all of the document's mistakes. `required` are keys that this use needs."""
    checker, mistakes, fields, commands = _Checker(document), Mistakes(), {}, {}
    tables = dict(document.tables)
    note_secrets(tables)
    for key, value in leaves(tables):
        if isinstance(value, str) and HIDDEN in value:
            mistakes.found.append(Mistake(key, f"held a secret, which was left out. Add --set {key}=VALUE."))
    for key, (field, kind) in SHARED_KEYS.items():
        if isinstance(table := tables.get(key), Mapping):
            shared = attrs.fields_dict(kind).keys() - _kept_by_plugin(table, key)
            with mistakes.under(key):
                fields[field] = checker.reader.table({k: v for k, v in table.items() if k in shared}, kind)
            tables[key] = {k: v for k, v in table.items() if k not in shared}
    for key, table in tables.items():
        with mistakes.under(str(key)):
            if key == "server" and isinstance(table, Mapping):
                fields |= checker.servers(table)
            elif key in OWN_TABLES:
                fields[key] = checker.reader.table(table, OWN_TABLES[key])
            elif key in PLUGIN_TABLES:
                # An application has `[env] count` alone, but `[collectors] count` alone asks for collectors.
                absent = table == {} and key != "collectors"
                fields[key] = None if absent else checker.choice(table, PLUGIN_TABLES[key], key)
            elif key in PLUGIN_ARRAYS:
                fields[key] = checker.choices(table, PLUGIN_ARRAYS[key], key)
            else:
                commands[key] = checker.command(table, str(key))
    if (scoring := fields.get("eval")) is not None and not mistakes.found:
        if scoring.stop_at is not None and not fields.get("run", RunConfig()).eval_steps:
            mistakes.found.append(Mistake("eval.stop_at", "needs evaluations. Add eval_steps under [run]."))
        with mistakes.under("eval.env"):
            fields |= checker.evaluation(scoring, tables.get("env", {}))
    if "self_play" in tables and (others := sorted(tables.keys() & {"collectors", "transport", "data"})):
        mistakes.found.append(
            Mistake("self_play", f"cannot be used with [{others[0]}]. For more processes, set env.workers.")
        )
    from_data = bool(data := tables.get("data"))
    if isinstance(data, Mapping) and data.keys() == {"columns"}:
        algorithm = tables.get("algorithm")
        from_data = not (isinstance(algorithm, Mapping) and algorithm.get("replay_from"))
        if from_data:
            problem = "is missing. Name the table that has [data.columns] there, or in algorithm.replay_from."
            mistakes.found.append(Mistake("data.path", problem))
    if from_data:
        required = [{"run.steps": "run.updates"}.get(key, key) for key in required if key != "env.id"]
    unused = "steps" if from_data else "updates"
    if getattr(fields.get("run"), unused, None) is not None:
        problem = "A run with [data] counts run.updates, and any other run.steps."
        mistakes.found.append(Mistake(f"run.{unused}", f"cannot be used. {problem}"))
    for key in required:
        name, _, own = key.partition(".")
        table = tables.get(name, {})
        if table == {} or (name == "run" and isinstance(table, Mapping) and table.get(own) is None):
            mistakes.found.append(Mistake(key, f"is missing. {_REMEDIES[key]}"))
    if mistakes.found:
        raise ConfigError(hide_secrets("\n".join(map(checker.word, mistakes.found))))
    return Config(label=document.label, file=document.file, commands=commands, **fields)


def _kept_by_plugin(table: Mapping[str, Any], key: str) -> set[str]:
    if not (later := [name for name in LATER_KEYS if name in table]):
        return set()
    kind = PLUGIN_TABLES[key]
    try:
        offer = registry().choose(kind, str(table.get("name", _DEFAULT_NAMES.get(kind))))
    except ConfigError:
        return set()
    kept = attrs.fields_dict(offer.config).keys() & later
    for name in kept:
        logging.getLogger("relayrl").warning(
            '%s.%s is read by the plugin "%s", and not as RelayRL\'s key of that name.', key, name, offer.name
        )
    return kept


def merge_env(table: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**table, **changes}
    if all(isinstance(each.get("kwargs"), Mapping) for each in (table, changes)):
        merged["kwargs"] = {**table["kwargs"], **changes["kwargs"]}
    return merged


class _Checker:
    def __init__(self, document: Document) -> None:
        self._label = document.label
        self.reader = Reader(document.folder)
        self._keys: list[str] = []
        """Every key of the core's tables and the chosen plugins', such as "env.count"."""
        self._algorithm: Offer | None = None
        for key, kind in OWN_TABLES.items():
            self._note_keys(kind, key)
        for key, (_, kind) in SHARED_KEYS.items():
            self._note_keys(kind, key)

    def _note_keys(self, kind: type, table: str) -> None:
        for field in attrs.fields(attrs.resolve_types(kind)):
            self._keys.append(f"{table}.{field.name}")
            if (
                isinstance(field.type, type)
                and attrs.has(field.type)
                and field.type not in (Schedule, Import, Secret)
            ):
                self._note_keys(field.type, f"{table}.{field.name}")

    def word(self, mistake: Mistake) -> str:
        return (
            f"{self._label}: {mistake.key} {self._unknown(mistake) if mistake.unknown else mistake.problem}"
        )

    def _unknown(self, mistake: Mistake) -> str:
        table, _, name = mistake.key.rpartition(".")
        if advice := hint(mistake.key, self._keys):
            return f"is not a known key. {advice}"
        homes = [key for key in self._keys if key.rpartition(".")[2] == name]
        # An [agent] key may only share its name with one that a learner has elsewhere.
        homes.sort(key=lambda key: not key.startswith("algorithm."))
        if table == "algorithm" and self._algorithm and not any(k.startswith("algorithm.") for k in homes):
            offers = registry().offers("algorithm")
            if others := [offer.name for offer in offers if name in attrs.fields_dict(offer.config)]:
                return f"is a key of {', '.join(others)}, but not of {self._algorithm.name}. Remove it."
        if homes:
            return f"is in the wrong table. Move it to [{homes[0].rpartition('.')[0]}], as {homes[0]}."
        if table in PLUGIN_TABLES:  # The plugin's class has only some of that table's keys.
            own = (key.rpartition(".")[2] for key in self._keys if key.rpartition(".")[0] == table)
            return unknown_key(name, dict.fromkeys(["name", *own])).problem
        return mistake.problem

    def choice(self, table: Any, kind: str, key: str) -> Choice:
        if not isinstance(table, Mapping):
            raise wrong(table, "a table")
        rest = dict(table)
        name = rest.pop("name", _DEFAULT_NAMES.get(kind))
        if not isinstance(name, str):
            installed = (
                ", ".join(f'"{offer.name}"' for offer in registry().offers(kind)) or "none is installed"
            )
            problem = "is missing" if name is None else "is not text"
            raise Mistakes(Mistake("name", f"{problem}. Give the name of the {kind} ({installed})."))
        try:
            offer = registry().choose(kind, name)
        except ConfigError as cause:
            raise Mistakes(Mistake("name", str(cause))) from cause
        self._note_keys(offer.config, key)
        if kind == "algorithm":
            self._algorithm = offer
        config = self.reader.table(rest, offer.config)
        if kind == "environment":
            config = change_arguments(config, self.reader.argument)
        return Choice(str(name), offer, config, f"{self._label}: {key}", rest)

    def evaluation(self, scoring: EvalConfig, env: Mapping[str, Any]) -> dict[str, Any]:
        """The fields of `Config`. `env` is the training environment's table, without the core's keys."""
        shared = {key: value for key, value in scoring.env.items() if key in attrs.fields_dict(CopiesConfig)}
        for key, value in plain(self.reader.table(shared, CopiesConfig)).items():
            if key != "metrics" and value != getattr(CopiesConfig(), key):
                raise Mistakes(
                    Mistake(key, "cannot be set: an evaluation has one copy, as it is made. Remove it.")
                )
        if not (changes := {key: value for key, value in scoring.env.items() if key not in shared}):
            return {}
        chosen = self.choice(merge_env(env, changes), "environment", "eval.env")
        # With their paths made absolute, and with kwargs whole.
        settled = {key: value for key, value in chosen.to_table().items() if key in changes}
        return {"eval": attrs.evolve(scoring, env=shared | read_tuples(settled)), "eval_env": chosen}

    def servers(self, table: Mapping[str, Any]) -> dict[str, Any]:
        """The fields of `Config`. Each server has those keys that its config class names."""
        own, configs = dict(table), {}
        for offer in registry().offers("server") if own.keys() - attrs.fields_dict(ServerConfig) else ():
            self._note_keys(offer.config, "server")
            if keys := table.keys() & attrs.fields_dict(offer.config):
                configs[offer.name] = self.reader.table({key: table[key] for key in keys}, offer.config)
                own = {key: value for key, value in own.items() if key not in keys}
        return {"server": self.reader.table(own, ServerConfig), "servers": configs}

    def command(self, table: Any, name: str) -> Any:
        names = {offer.name: None for offer in registry().offers("command")}
        if name.rpartition(":")[2] not in names:
            raise Mistakes(attrs.evolve(unknown_key(name, TABLES | names), key=""))
        try:
            return self.reader.table(table, registry().choose("command", name).config)
        except ConfigError as cause:
            raise Mistakes(Mistake("", f"names a command: it {cause}")) from cause

    def choices(self, tables: Any, kind: str, key: str) -> tuple[Choice, ...]:
        if not isinstance(tables, list | tuple):
            raise Mistakes(Mistake("", f"must be a list of tables. Write [[{key}]], with double brackets."))
        mistakes, choices = Mistakes(), []
        for index, table in enumerate(tables):
            with mistakes.under(f"[{index}]"):
                choices.append(self.choice(table, kind, f"{key}[{index}]"))
        mistakes.raise_any()
        return tuple(choices)
