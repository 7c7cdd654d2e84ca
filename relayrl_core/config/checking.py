"""Checks a document against the declared tables and the chosen offers, and describes each mistake."""

from collections.abc import Collection, Mapping
from typing import Any

import attrs

from relayrl_core.config.arguments import read_tuples
from relayrl_core.config.config import Choice, Config, declared_tables
from relayrl_core.config.document import Document
from relayrl_core.config.fields import Schedule, Secret
from relayrl_core.config.imports import Import
from relayrl_core.config.references import change_arguments
from relayrl_core.config.secrets import HIDDEN, hide_secrets, leaves, note_secrets
from relayrl_core.config.structure import Mistake, Mistakes, Reader, plain, unknown_key, wrong
from relayrl_core.config.tables import CopiesConfig, EvalConfig, RunConfig
from relayrl_core.errors import ConfigError
from relayrl_core.plugins.offer import Offer, Table
from relayrl_core.plugins.registry import registry

TO_TRAIN = ("run.steps", "env.id", "algorithm.name")
_REMEDIES = {
    "run.steps": "Add it under [run], such as steps = 100_000.",
    "run.updates": "With [data], add it under [run], such as updates = 5000.",
    "env.id": 'Add it under [env], such as id = "CartPole-v1".',
    "algorithm.name": 'Add it under [algorithm], such as name = "ppo".',
    "transport.name": 'Add it under [transport], such as name = "zmq".',
}


def check_config(document: Document, required: Collection[str] = ()) -> Config:
    """Raises one `ConfigError` with all of the document's mistakes. `required` are keys that this use needs."""
    checker, mistakes, tables = _Checker(document), Mistakes(), document.tables
    note_secrets(tables)
    for key, value in leaves(tables):
        if isinstance(value, str) and HIDDEN in value:
            mistakes.add(key, f"held a secret, which was left out. Add --set {key}=VALUE.")
    for name, table in tables.items():
        with mistakes.under(str(name)):
            checker.read(str(name), table)
    if not mistakes.found:
        if checker.settings[EvalConfig].stop_at is not None and not checker.settings[RunConfig].eval_steps:
            mistakes.add("eval.stop_at", "needs evaluations. Add eval_steps under [run].")
        with mistakes.under("eval.env"):
            checker.read_eval_env(tables.get("env", {}))
    _check_required(tables, checker.settings[RunConfig], required, mistakes)
    if mistakes.found:
        raise ConfigError(hide_secrets("\n".join(map(checker.word, mistakes.found))))
    return Config(
        label=document.label, file=document.file, settings=checker.settings, choices=checker.choices
    )


def _check_required(
    tables: Mapping[str, Any], run: RunConfig, required: Collection[str], mistakes: Mistakes
) -> None:
    """A run with `[data]` needs no environment, and counts `run.updates` in place of `run.steps`."""
    from_data = bool(data := tables.get("data"))
    if isinstance(data, Mapping) and data.keys() == {"columns"}:
        algorithm = tables.get("algorithm")
        from_data = not (isinstance(algorithm, Mapping) and algorithm.get("replay_from"))
        if from_data:
            mistakes.add(
                "data.path",
                "is missing. Name the table that has [data.columns] there, or in algorithm.replay_from.",
            )
    if from_data:
        required = [{"run.steps": "run.updates"}.get(key, key) for key in required if key != "env.id"]
    if getattr(run, unused := "steps" if from_data else "updates") is not None:
        mistakes.add(
            f"run.{unused}", "cannot be used. A run with [data] counts run.updates, and any other run.steps."
        )
    for key in required:
        name, _, own = key.partition(".")
        table = tables.get(name, {})
        if isinstance(table, Mapping) and name == "run":
            is_missing = table.get(own) is None
        else:  # The keys that every offer shares, such as env.count, choose nothing.
            is_missing = isinstance(table, Mapping) and table.keys() <= _shared_keys(name)
        if is_missing:
            mistakes.add(key, f"is missing. {_REMEDIES[key]}")


def _shared_keys(name: str) -> set[str]:
    """The keys that a table has whichever offer it chooses, such as `count` in `[env]`."""
    classes = (table.keys for table in declared_tables() if table.name == name and table.keys)
    return {key for keys in classes for key in attrs.fields_dict(keys)}


def merge_env(table: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**table, **changes}
    if all(isinstance(each.get("kwargs"), Mapping) for each in (table, changes)):
        merged["kwargs"] = {**table["kwargs"], **changes["kwargs"]}
    return merged


class _Checker:
    def __init__(self, document: Document) -> None:
        self._label, self._reader, self._tables = document.label, Reader(document.folder), declared_tables()
        self.settings: dict[type, Any] = {}
        self.choices: dict[str, tuple[Choice, ...]] = {}
        self._keys: list[str] = []
        """Every key of the declared tables and of the chosen offers, such as "env.count"."""
        self._algorithm: Offer | None = None
        for table in self._tables:
            if table.keys is not None:
                self._note_keys(table.keys, table.name)
                self.settings |= {} if table.optional else {table.keys: table.keys()}

    def read(self, name: str, given: Any) -> None:
        """Gives each owner of the table its keys."""
        if not (owners := [table for table in self._tables if table.name == name]):
            self._read_command(name, given)
        elif owners[0].many:
            self._read_array(owners[0], given)
        elif not isinstance(given, Mapping):
            raise wrong(given, "a table")
        else:
            self._read_table(owners, given)

    def _read_table(self, owners: list[Table], given: Mapping[str, Any]) -> None:
        mistakes, classes = Mistakes(), [table.keys for table in owners if table.keys]
        for kind in filter(None, (table.shared_with for table in owners)):
            for offer in registry().offers(kind):
                self._note_keys(offer.config, owners[0].name)
                classes += [offer.config] if given.keys() & attrs.fields_dict(offer.config) else []
        rest = dict(given)
        for keys in classes:
            own = {key: value for key, value in given.items() if key in attrs.fields_dict(keys)}
            rest = {key: value for key, value in rest.items() if key not in own}
            with mistakes.under(""):
                self.settings[keys] = self._reader.table(own, keys)
        if (chooser := next((table for table in owners if table.chooses), None)) is None:
            mistakes.found += [Mistake(str(key), "", unknown=True) for key in rest]
        elif rest or chooser.optional:  # An application may have `[env] count` alone, which chooses nothing.
            with mistakes.under(""):
                self.choices[chooser.name] = (self._choose(rest, chooser, chooser.name),)
        mistakes.raise_any()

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
        problem = self._unknown(mistake) if mistake.unknown else mistake.problem
        return f"{self._label}: {mistake.key} {problem}"

    def _unknown(self, mistake: Mistake) -> str:
        table, _, name = mistake.key.rpartition(".")
        if advice := registry().hook.relayrl_explain_key(key=mistake.key, known=self._keys):
            return f"is not a known key. {advice}"
        homes = [key for key in self._keys if key.rpartition(".")[2] == name]
        # If [algorithm] and another table both have a key of this name, the user most likely meant [algorithm].
        homes.sort(key=lambda key: not key.startswith("algorithm."))
        if table == "algorithm" and self._algorithm and not any(k.startswith("algorithm.") for k in homes):
            offers = registry().offers("algorithm")
            if others := [offer.name for offer in offers if name in attrs.fields_dict(offer.config)]:
                return f"is a key of {', '.join(others)}, but not of {self._algorithm.name}. Remove it."
        if homes:
            return f"is in the wrong table. Move it to [{homes[0].rpartition('.')[0]}], as {homes[0]}."
        # Several classes may share a declared table, so the suggestion must come from all of their keys.
        if owners := [each for each in self._tables if each.name == table]:
            siblings = [key.rpartition(".")[2] for key in self._keys if key.rpartition(".")[0] == table]
            chooses = any(each.chooses for each in owners)
            return unknown_key(name, dict.fromkeys(["name"] * chooses + siblings)).problem
        return mistake.problem

    def _choose(self, table: Any, declared: Table, key: str) -> Choice:
        if not isinstance(table, Mapping):
            raise wrong(table, "a table")
        rest, kind = dict(table), str(declared.chooses)
        name = rest.pop("name", declared.default)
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
        if taken := sorted(_shared_keys(declared.name) & attrs.fields_dict(offer.config).keys()):
            problem = f'is "{name}", whose key {taken[0]} is also RelayRL\'s. Rename that key in the plugin.'
            raise Mistakes(Mistake("name", problem))
        self._note_keys(offer.config, key)
        if kind == "algorithm":
            self._algorithm = offer
        config = self._reader.table(rest, offer.config)
        if kind == "environment":
            config = change_arguments(config, self._reader.argument)
        return Choice(str(name), offer, config, f"{self._label}: {key}")

    def read_eval_env(self, env: Mapping[str, Any]) -> None:
        """`[eval.env]` has the keys in which an evaluation's environment differs from `env`."""
        given, shared_keys = self.settings[EvalConfig].env, _shared_keys("env")
        shared = {key: value for key, value in given.items() if key in shared_keys}
        for key, value in plain(self._reader.table(shared, CopiesConfig)).items():
            if key != "metrics" and value != getattr(CopiesConfig(), key):
                raise Mistakes(
                    Mistake(key, "cannot be set: an evaluation has one copy, as it is made. Remove it.")
                )
        if not given.keys() - shared_keys:
            return
        merged = {key: value for key, value in merge_env(env, given).items() if key not in shared_keys}
        chosen = self._choose(
            merged, next(table for table in self._tables if table.name == "env"), "eval.env"
        )
        # The changes are stored with their paths made absolute, and with their kwargs whole.
        settled = {key: value for key, value in chosen.to_table().items() if key in given}
        self.settings[EvalConfig] = attrs.evolve(self.settings[EvalConfig], env=shared | read_tuples(settled))
        self.choices["eval.env"] = (chosen,)

    def _read_command(self, name: str, table: Any) -> None:
        commands = [offer.name for offer in registry().offers("command")]
        if name.rpartition(":")[2] not in commands:
            known = dict.fromkeys([*(each.name for each in self._tables), *commands])
            raise Mistakes(attrs.evolve(unknown_key(name, known), key=""))
        try:
            offer = registry().choose("command", name)
        except ConfigError as cause:
            raise Mistakes(Mistake("", f"names a command: it {cause}")) from cause
        self.choices[name] = (
            Choice(name, offer, self._reader.table(table, offer.config), f"{self._label}: {name}"),
        )

    def _read_array(self, declared: Table, tables: Any) -> None:
        if not isinstance(tables, list | tuple):
            raise Mistakes(
                Mistake("", f"must be a list of tables. Write [[{declared.name}]], with double brackets.")
            )
        mistakes, choices = Mistakes(), []
        for index, table in enumerate(tables):
            with mistakes.under(f"[{index}]"):
                choices.append(self._choose(table, declared, f"{declared.name}[{index}]"))
        mistakes.raise_any()
        self.choices[declared.name] = tuple(choices)
