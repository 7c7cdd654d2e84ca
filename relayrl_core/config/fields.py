"""Field types and validators for config classes."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from relayrl_core.config.secrets import note_secret
from relayrl_core.data.files import read_text
from relayrl_core.errors import ConfigError, InputError

Validator = Callable[[Any, "attrs.Attribute[Any]", Any], None]


@attrs.frozen
class Schedule:
    """A rate that moves in a straight line over the run. In TOML: a number, or `{ start, end }`."""

    start: float
    end: float

    @classmethod
    def constant(cls, value: float) -> "Schedule":
        return cls(value, value)

    def __call__(self, progress: float) -> float:
        return self.start + (self.end - self.start) * min(max(progress, 0.0), 1.0)


@attrs.frozen(kw_only=True)
class Secret:
    """Where a secret is, never the secret itself. In TOML: `{ file = "path" }` or `{ env = "NAME" }`."""

    file: Path | None = None
    env: str | None = None

    def __attrs_post_init__(self) -> None:
        if (self.file is None) == (self.env is None):
            raise ValueError("give either file or env")

    def __str__(self) -> str:
        return f"the file {self.file}" if self.file else f"the environment variable {self.env}"

    def read(self) -> str:
        """The secret, without white space around it."""
        text = read_text(self.file, ConfigError) if self.file else os.environ.get(self.env or "", "")
        if not text.strip():
            raise ConfigError(f"There is no secret in {self}. Put it there.")
        note_secret(text.strip())
        return text.strip()


def within(low: float | None = None, high: float | None = None, *, above: float | None = None) -> Validator:
    """A validator for a number, both ends of a `Schedule`, or each number of a tuple. None passes."""
    limits = [
        f"{word} {n:g}"
        for word, n in (("above", above), ("at least", low), ("at most", high))
        if n is not None
    ]

    def check(_: Any, __: "attrs.Attribute[Any]", value: Any) -> None:
        if isinstance(value, Schedule):
            value = (value.start, value.end)
        for n in value if isinstance(value, tuple | list) else (value,):
            if isinstance(n, int | float) and (
                (low is not None and n < low)
                or (high is not None and n > high)
                or (above is not None and n <= above)
            ):
                raise ValueError(f"it must be {' and '.join(limits)}")

    return check


def setting(default: Any = attrs.NOTHING, help: str = "", check: Validator | None = None) -> Any:
    """An attrs field with a line of help, which `relayrl init` shows. Without a default it is required."""
    return attrs.field(default=default, validator=check, metadata={"help": help})


def check_count(name: str, value: object, least: int = 1) -> None:
    """Raises unless a function's argument is a whole number of at least `least`. For a config's key, use `within`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise InputError(f"{name} is {value!r}, but it must be a whole number, at least {least}.")
