"""A whole configuration, once it has been checked."""

import numbers
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import attrs

from relayrl_core.config.references import read_references
from relayrl_core.config.secrets import hide_in_error, hide_secrets
from relayrl_core.config.structure import plain
from relayrl_core.config.tables import (
    KERNEL_TABLES,
    BackendConfig,
    CopiesConfig,
    DataConfig,
    EvalConfig,
    LearningConfig,
    RunConfig,
)
from relayrl_core.errors import ConfigError, InputError
from relayrl_core.plugins.offer import Context, Offer, Table
from relayrl_core.plugins.registry import registry
from relayrl_core.tracebacks import with_places

T = TypeVar("T")


def declared_tables() -> list[Table]:
    return [*KERNEL_TABLES, *registry().tables]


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
            return self.offer.build(read_references(self.config), context)
        except Exception as cause:
            # Gymnasium, for one, repeats all of an environment's arguments in its error.
            hide_in_error(cause)
            if not isinstance(cause, InputError):
                raise
            raise type(cause)(hide_secrets(with_places(cause, f"{self.where}: {cause}"))) from cause

    def to_table(self) -> dict[str, Any]:
        return {"name": self.name, **plain(self.config)}

    def changed(self, **keys: Any) -> "Choice":
        return attrs.evolve(self, config=attrs.evolve(self.config, **keys))

    def check_plain(self) -> None:
        """Raises if `to_table` would drop a None or turn an object into text, so that a copy would differ."""
        _check_plain(self.config, self.where)

    @classmethod
    def default(cls, kind: str, name: str, key: str) -> "Choice":
        """An offer with its default settings. `key` is the key or the flag that gave its name, for errors."""
        offer = registry().choose(kind, name, key)
        return cls(name, offer, offer.config(), f'{kind} "{name}"')


def _check_plain(value: Any, key: str) -> None:
    if attrs.has(type(value)):
        value = {name: item for name, item in attrs.asdict(value, recurse=False).items() if item is not None}
    if isinstance(value, Mapping | list | tuple):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            _check_plain(item, f"{key}.{name}")
    elif not (isinstance(value, str | numbers.Real | os.PathLike) or hasattr(value, "tolist")):
        raise ConfigError(
            f"{key} is {value!r:.60}, which cannot be sent to another process, or saved. "
            "Use only numbers, text, lists and tables, or leave it out."
        )


@attrs.frozen(kw_only=True)
class Config:
    """`config[KeysClass]` gives a table's own keys, and `config.choice("table")` the offer that it names."""

    label: str = attrs.field(eq=False)
    """The config's name in error messages."""
    file: Path | None = attrs.field(eq=False)
    settings: Mapping[type, Any]
    """By class, the keys of every declared table. An optional table is here only if it was given."""
    choices: Mapping[str, tuple[Choice, ...]]
    """By table. The entry "eval.env" is `[env]` with the changes of `[eval.env]`, if there are any."""
    training_copies: int | None = None
    """How many copies training steps together, if this config is for an evaluation or for fewer copies."""

    def __getitem__(self, keys: type[T]) -> T:
        found: T = self.settings[keys]
        return found

    def choice(self, table: str) -> Choice | None:
        return next(iter(self.choices.get(table, ())), None)

    def changed(self, keys: type, **values: Any) -> "Config":
        """A copy with other values for some of a table's own keys."""
        return attrs.evolve(
            self, settings={**self.settings, keys: attrs.evolve(self.settings[keys], **values)}
        )

    def choosing(self, table: str, choice: Choice | None) -> "Config":
        return attrs.evolve(self, choices={**self.choices, table: (choice,) if choice else ()})

    @property
    def run(self) -> RunConfig:
        return self[RunConfig]

    @property
    def copies(self) -> CopiesConfig:
        return self[CopiesConfig]

    @property
    def eval(self) -> EvalConfig:
        return self[EvalConfig]

    @property
    def learning(self) -> LearningConfig:
        return self[LearningConfig]

    @property
    def data(self) -> DataConfig:
        return self[DataConfig]

    @property
    def backend(self) -> str | None:
        return self[BackendConfig].backend

    @property
    def env(self) -> Choice | None:
        return self.choice("env")

    @property
    def algorithm(self) -> Choice | None:
        return self.choice("algorithm")

    def context(self, **changes: Any) -> Context:
        fields: dict[str, Any] = {"training_copies": self.training_copies}
        for table in declared_tables():
            if table.keys and table.keys in self.settings and hasattr(table.keys, "context"):
                fields |= self.settings[table.keys].context()
        return Context(**fields | changes)

    @property
    def copies_together(self) -> int:
        """The most copies that one process steps in training."""
        return self.training_copies or -(-self.copies.count // max(self.copies.workers, 1))

    def with_one_copy(self) -> "Config":
        """For one copy in this process, made in the same form as the training copies."""
        single = self.changed(CopiesConfig, count=1, workers=0, schedules={})
        return attrs.evolve(single, training_copies=self.copies_together)

    def for_training(self, live: bool = False) -> "Config":
        """Lets the plugins adjust the config, or refuse it. A `live` run's programs make their own environments."""
        hook = registry().hook.relayrl_prepare_run
        prepared: Config = registry().pass_through(hook, "config", config=self, live=live)
        return prepared

    def for_evaluation(self) -> "Config":
        metrics = tuple(self.eval.env.get("metrics", self.copies.metrics))
        single = self.with_one_copy().changed(CopiesConfig, metrics=metrics)
        return single.choosing("env", self.choice("eval.env") or self.env)

    def with_folder(self, out: Path | None) -> "Config":
        """A copy whose `run.out` is set: to `out`, or else to the config's own value, or else to runs/NAME."""
        if (folder := out or self.run.out) is None:
            env_id = str(self.env.to_table().get("id", "run")) if self.env else "run"
            folder = Path(
                "runs", self.file.stem if self.file else re.sub(r"[^\w-]", "-", env_id.rpartition(":")[2])
            )
        return self.changed(RunConfig, out=folder.resolve())

    def to_tables(self) -> dict[str, Any]:
        """Every setting, defaults included. Reading the result gives this config again."""
        tables: dict[str, Any] = {}
        for table in declared_tables():
            chosen = [choice.to_table() for choice in self.choices.get(table.name, ())]
            if table.many:
                tables |= {table.name: chosen} if chosen else {}
                continue
            own = self.settings.get(table.keys or object)
            keys = dict(*chosen) | plain(own or {})
            # Writing the defaults of a table that has chosen nothing would only mislead.
            is_idle = table.chooses and not chosen and own == type(own)()
            if (keys and not is_idle) or (table.optional and own is not None):
                tables[table.name] = tables.get(table.name, {}) | keys
        return tables
