"""A whole configuration, checked against the core's tables and the chosen plugins'."""

import functools
import logging
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import attrs

from relayrl_core.config.arguments import read_tuples
from relayrl_core.config.document import Document
from relayrl_core.config.fields import Schedule, Secret
from relayrl_core.config.hints import hint
from relayrl_core.config.imports import Import
from relayrl_core.config.structure import Mistake, Mistakes, Reader, plain, unknown_key, wrong
from relayrl_core.config.tables import (
    AgentConfig,
    CollectorsConfig,
    CopiesConfig,
    DataConfig,
    EvalConfig,
    LearningConfig,
    LinkConfig,
    RewardsConfig,
    RunConfig,
    SelfPlayConfig,
    ServerConfig,
    SpacesConfig,
)
from relayrl_core.errors import ConfigError, InputError
from relayrl_core.plugins.offer import Context, Offer
from relayrl_core.plugins.registry import registry
from relayrl_core.plugins.transport import Endpoint, Service
from relayrl_core.tracebacks import with_places

_OWN_TABLES: dict[str, type] = {
    "run": RunConfig,
    "eval": EvalConfig,
    "agent": AgentConfig,
    "server": ServerConfig,
    "rewards": RewardsConfig,
    "spaces": SpacesConfig,
    "data": DataConfig,
    "self_play": SelfPlayConfig,
}
_PLUGIN_TABLES = {
    "env": "environment",
    "algorithm": "algorithm",
    "transport": "transport",
    "collectors": "launcher",
}
# The core's own keys within a plugin's table: where `Config` keeps them, and their class.
_SHARED_KEYS: dict[str, tuple[str, type]] = {
    "env": ("copies", CopiesConfig),
    "algorithm": ("learning", LearningConfig),
    "transport": ("link", LinkConfig),
    "collectors": ("collection", CollectorsConfig),
}
_LATER_KEYS = ("metrics", "schedules", "clip_rewards")
"""Those of them that came after the first release. A plugin that has such a key keeps it."""
_DEFAULT_NAMES = {"environment": "gymnasium", "launcher": "process"}
_PLUGIN_ARRAYS = {"sinks": "sink", "codecs": "codec", "monitors": "monitor"}
_REMEDIES = {
    "run.steps": "Add it under [run], such as steps = 100_000.",
    "run.updates": "With [data], add it under [run], such as updates = 5000.",
    "env.id": 'Add it under [env], such as id = "CartPole-v1".',
    "algorithm.name": 'Add it under [algorithm], such as name = "ppo".',
    "transport.name": 'Add it under [transport], such as name = "zmq".',
}
TABLES = _OWN_TABLES | _PLUGIN_TABLES | _PLUGIN_ARRAYS
TO_TRAIN = ("run.steps", "env.id", "algorithm.name")


@attrs.frozen
class Choice:
    """A table that chooses a plugin's offer."""

    name: str
    offer: Offer = attrs.field(eq=False)
    config: Any
    where: str = attrs.field(eq=False)
    """The file and table, for errors."""

    def build(self, context: Context) -> Any:
        try:
            return self.offer.build(self.config, context)
        except InputError as cause:
            raise type(cause)(with_places(cause, f"{self.where}: {cause}")) from cause

    def to_table(self) -> dict[str, Any]:
        return {"name": self.name, **plain(self.config)}


@attrs.frozen(kw_only=True)
class Config:
    label: str = attrs.field(default="config", eq=False)
    file: Path | None = attrs.field(default=None, eq=False)
    run: RunConfig = RunConfig()
    copies: CopiesConfig = CopiesConfig()
    env: Choice | None = None
    training_copies: int | None = None
    """How many copies training steps together, where these are only a part of them or are for evaluation."""
    eval: EvalConfig = EvalConfig()
    eval_env: Choice | None = None
    """`env` with the changes of `eval.env`, if there are any."""
    algorithm: Choice | None = None
    learning: LearningConfig = LearningConfig()
    agent: AgentConfig = AgentConfig()
    server: ServerConfig = ServerConfig()
    servers: Mapping[str, Any] = attrs.field(factory=dict, eq=False)
    """By a server's name, its config, if `[server]` has keys of that. They are no part of a run."""
    rewards: RewardsConfig = RewardsConfig()
    spaces: SpacesConfig = SpacesConfig()
    data: DataConfig = DataConfig()
    self_play: SelfPlayConfig | None = None
    transport: Choice | None = None
    link: LinkConfig = LinkConfig()
    collectors: Choice | None = None
    collection: CollectorsConfig = CollectorsConfig()
    sinks: tuple[Choice, ...] = ()
    codecs: tuple[Choice, ...] = ()
    monitors: tuple[Choice, ...] = ()
    commands: Mapping[str, Any] = attrs.field(factory=dict, eq=False)
    """The tables of plugins' commands, by name. They are no part of a run."""

    def context(self, **changes: Any) -> Context:
        run = self.run
        context = Context(
            seed=run.seed,
            device=run.device,
            threads=run.threads,
            folder=run.out,
            copies=self.copies.count,
            frame_limit=self.link.max_megabytes << 20,
            connect_seconds=self.link.connect_seconds,
            training_copies=self.training_copies,
            value_limit=run.value_limit,
            steps=run.updates or run.steps,
            data=self.data.path,
            self_play=self.self_play is not None,
        )
        return attrs.evolve(context, **changes)

    @property
    def copies_together(self) -> int:
        """The most copies that one process steps in training."""
        return self.training_copies or -(-self.copies.count // max(self.copies.workers, 1))

    def with_one_copy(self) -> "Config":
        """In the form that training has, and in this process."""
        copies = CopiesConfig(metrics=self.copies.metrics)
        return attrs.evolve(self, copies=copies, training_copies=self.copies_together)

    def for_evaluation(self) -> "Config":
        single = self.with_one_copy()
        copies = CopiesConfig(metrics=tuple(self.eval.env.get("metrics", self.copies.metrics)))
        return attrs.evolve(single, copies=copies, env=self.eval_env or self.env)

    def connector(self, service: Service) -> Callable[[], Endpoint]:
        """A function that opens a connection over `[transport]`, which must be given."""
        assert self.transport is not None
        return functools.partial(self.transport.build(self.context()).connect, service)

    def with_folder(self, out: Path | None) -> "Config":
        """Settles `run.out`: the argument, else the config's, else runs/NAME."""
        if (folder := out or self.run.out) is None:
            env_id = str(self.env.to_table().get("id", "run")) if self.env else "run"
            folder = Path(
                "runs", self.file.stem if self.file else re.sub(r"[^\w-]", "-", env_id.rpartition(":")[2])
            )
        return attrs.evolve(self, run=attrs.evolve(self.run, out=folder.resolve()))

    def to_tables(self) -> dict[str, Any]:
        """Every setting, defaults included. Reading the result gives this config again."""
        tables = {
            key: table
            for key, table in plain({key: getattr(self, key) for key in _OWN_TABLES}).items()
            if table
        }
        tables |= {key: choice.to_table() for key in _PLUGIN_TABLES if (choice := getattr(self, key))}
        for key, (field, kind) in _SHARED_KEYS.items():
            if key in tables or getattr(self, field) != kind():
                own, shared = tables.get(key, {}), plain(getattr(self, field))
                tables[key] = own | {
                    k: v for k, v in shared.items() if k not in own and (v or k not in _LATER_KEYS)
                }
        for key in _PLUGIN_ARRAYS:
            if choices := getattr(self, key):
                tables[key] = [choice.to_table() for choice in choices]
        return tables

    def differences(self, other: "Config") -> list[str]:
        """The keys in which the two differ."""
        ours, theirs, keys = self.to_tables(), other.to_tables(), []
        for name in ours | theirs:
            a, b = ours.get(name), theirs.get(name)
            if isinstance(a, dict) and isinstance(b, dict):
                keys += [f"{name}.{key}" for key in a | b if a.get(key) != b.get(key)]
            elif a != b:
                keys.append(name)
        return keys


def check_config(document: Document, required: Collection[str] = ()) -> Config:
    """Raises one `ConfigError` with all of the document's mistakes. `required` are keys that this use needs."""
    checker, mistakes, fields, commands = _Checker(document), Mistakes(), {}, {}
    tables = dict(document.tables)
    for key, (field, kind) in _SHARED_KEYS.items():
        if isinstance(table := tables.get(key), Mapping):
            shared = attrs.fields_dict(kind).keys() - _kept_by_plugin(table, key)
            with mistakes.under(key):
                fields[field] = checker.reader.table({k: v for k, v in table.items() if k in shared}, kind)
            tables[key] = {k: v for k, v in table.items() if k not in shared}
    for key, table in tables.items():
        with mistakes.under(str(key)):
            if key == "server" and isinstance(table, Mapping):
                fields |= checker.servers(table)
            elif key in _OWN_TABLES:
                fields[key] = checker.reader.table(table, _OWN_TABLES[key])
            elif key in _PLUGIN_TABLES:
                # An application has `[env] count` alone, but `[collectors] count` alone asks for collectors.
                absent = table == {} and key != "collectors"
                fields[key] = None if absent else checker.choice(table, _PLUGIN_TABLES[key], key)
            elif key in _PLUGIN_ARRAYS:
                fields[key] = checker.choices(table, _PLUGIN_ARRAYS[key], key)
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
    if from_data := bool(tables.get("data")):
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
        raise ConfigError("\n".join(map(checker.word, mistakes.found)))
    return Config(label=document.label, file=document.file, commands=commands, **fields)


def _kept_by_plugin(table: Mapping[str, Any], key: str) -> set[str]:
    if not (later := [name for name in _LATER_KEYS if name in table]):
        return set()
    kind = _PLUGIN_TABLES[key]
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
        for key, kind in _OWN_TABLES.items():
            self._note_keys(kind, key)
        for key, (_, kind) in _SHARED_KEYS.items():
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
        if table in _PLUGIN_TABLES:  # The plugin's class has only some of that table's keys.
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
        return Choice(str(name), offer, self.reader.table(rest, offer.config), f"{self._label}: {key}")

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


def default_choice(kind: str, name: str, key: str) -> Choice:
    """An offer with its default settings, for a part that is named outside a table of its own."""
    offer = registry().choose(kind, name, key)
    return Choice(name, offer, offer.config(), f'{kind} "{name}"')
