"""A whole configuration, once it has been checked."""

import functools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from relayrl_core.config.references import read_references
from relayrl_core.config.secrets import hide_in_error, hide_secrets
from relayrl_core.config.structure import plain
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
from relayrl_core.errors import InputError
from relayrl_core.plugins.offer import Context, Offer
from relayrl_core.plugins.registry import registry
from relayrl_core.plugins.transport import Endpoint, Service
from relayrl_core.tracebacks import with_places

OWN_TABLES: dict[str, type] = {
    "run": RunConfig,
    "eval": EvalConfig,
    "agent": AgentConfig,
    "server": ServerConfig,
    "rewards": RewardsConfig,
    "spaces": SpacesConfig,
    "data": DataConfig,
    "self_play": SelfPlayConfig,
}
PLUGIN_TABLES = {
    "env": "environment",
    "algorithm": "algorithm",
    "transport": "transport",
    "collectors": "launcher",
}
# The core's own keys within a plugin's table: where `Config` keeps them, and their class.
SHARED_KEYS: dict[str, tuple[str, type]] = {
    "env": ("copies", CopiesConfig),
    "algorithm": ("learning", LearningConfig),
    "transport": ("link", LinkConfig),
    "collectors": ("collection", CollectorsConfig),
}
LATER_KEYS = ("metrics", "schedules", "clip_rewards")
"""Those of them that came after the first release. A plugin that has such a key keeps it."""
PLUGIN_ARRAYS = {"sinks": "sink", "codecs": "codec", "monitors": "monitor"}
TABLES = OWN_TABLES | PLUGIN_TABLES | PLUGIN_ARRAYS


@attrs.frozen
class Choice:
    """A table that chooses a plugin's offer."""

    name: str
    offer: Offer = attrs.field(eq=False)
    config: Any
    where: str = attrs.field(eq=False)
    """The file and table, for errors."""
    given: Mapping[str, Any] = attrs.field(factory=dict, eq=False, repr=False)
    """The table as the user wrote it, without defaults."""

    def build(self, context: Context) -> Any:
        try:
            return self.offer.build(read_references(self.config), context)
        except Exception as cause:
            # Gymnasium, for one, repeats all of an environment's arguments in its error.
            hide_in_error(cause)
            if not isinstance(cause, InputError):
                raise
            raise type(cause)(hide_secrets(with_places(cause, f"{self.where}: {cause}"))) from cause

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
            columns=self.data.columns,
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
            for key, table in plain({key: getattr(self, key) for key in OWN_TABLES}).items()
            if table
        }
        tables |= {key: choice.to_table() for key in PLUGIN_TABLES if (choice := getattr(self, key))}
        for key, (field, kind) in SHARED_KEYS.items():
            if key in tables or getattr(self, field) != kind():
                own, shared = tables.get(key, {}), plain(getattr(self, field))
                tables[key] = own | {
                    k: v for k, v in shared.items() if k not in own and (v or k not in LATER_KEYS)
                }
        for key in PLUGIN_ARRAYS:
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


def default_choice(kind: str, name: str, key: str) -> Choice:
    """An offer with its default settings, for a part that is named outside a table of its own."""
    offer = registry().choose(kind, name, key)
    return Choice(name, offer, offer.config(), f'{kind} "{name}"')
