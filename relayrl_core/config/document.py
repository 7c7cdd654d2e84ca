"""A configuration as plain tables, before any checking: from a file or a mapping, with overrides."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from relayrl_core.config.secrets import hide_secrets
from relayrl_core.data.files import read_text
from relayrl_core.errors import ConfigError
from relayrl_core.plugins.registry import registry

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]
_DEEPEST = 16


class Typed(str):
    """Text from the command line. A path given this way is relative to the working directory."""


@attrs.frozen
class Document:
    tables: dict[str, Any]
    file: Path | None = None

    def without(self, *names: str) -> "Document":
        return Document({name: table for name, table in self.tables.items() if name not in names}, self.file)

    @property
    def label(self) -> str:
        """The document's name in error messages."""
        return "config" if self.file is None else str(self.file)

    @property
    def folder(self) -> Path:
        """The folder that the document's relative paths start from."""
        return Path.cwd() if self.file is None else self.file.absolute().parent


def read_document(source: ConfigSource, overrides: Sequence[str] = ()) -> Document:
    """`overrides` are `KEY=VALUE` pairs, as `--set` takes them."""
    if not isinstance(source, Mapping | str | os.PathLike):
        raise ConfigError(f"A config is a path or a mapping, not {type(source).__name__}.")
    if isinstance(source, Mapping):
        file, tables = None, _copy(source, "config")
    else:
        file = tables = Path(source)
    if (converted := registry().hook.relayrl_read_config(source=tables)) is not None:
        tables = _copy(converted, str(file or "config"))
    elif file is not None:
        tables = _parse(read_text(file, ConfigError), str(file))
    document = Document(tables, file)
    for override in overrides:
        _apply(override, document.tables)
    return document


def _too_deep(label: str) -> ConfigError:
    return ConfigError(
        f"{label}: tables or arrays are nested too deep (over {_DEEPEST} levels). Flatten them."
    )


def _parse(text: str, label: str) -> dict[str, Any]:
    # The parser takes quadratic time over one long dotted key, so such a key is refused before parsing.
    if re.search(rf"""(?m)^[ \t\[]*+(?:[\w "'-]++\.){{{8 * _DEEPEST}}}""", text):
        raise _too_deep(label)
    try:
        tables: dict[str, Any] = _copy(tomllib.loads(text), label)
    except RecursionError:
        raise _too_deep(label) from None
    except ValueError as cause:
        hint = " In a Windows path, use / or 'single quotes'." if re.search("escape|hex", str(cause)) else ""
        raise ConfigError(f"{label}: not valid TOML: {cause}. Mend that line.{hint}") from cause
    return tables


def _copy(value: Any, label: str, depth: int = 0, typed: bool = False) -> Any:
    """A deep copy. With `typed`, every string is marked as coming from the command line."""
    if depth > _DEEPEST:
        raise _too_deep(label)
    if isinstance(value, Mapping):
        return {key: _copy(item, label, depth + 1, typed) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copy(item, label, depth + 1, typed) for item in value)
    return Typed(value) if typed and isinstance(value, str) else value


def _apply(override: str, tables: dict[str, Any]) -> None:
    key, equals, text = override.partition("=")
    parts = key.strip().replace("[", ".").replace("]", "").split(".")
    if not equals or not all(parts) or len(parts) > _DEEPEST:
        raise ConfigError(f"--set {hide_secrets(override)}: write KEY=VALUE, such as --set run.seed=1.")
    try:
        value = _parse(f"value = {text}", "--set")["value"]
    except ConfigError:
        value = text  # The shell has taken the quotes off a string.
    node: Any = tables
    for depth, part in enumerate(parts):
        slot: str | int = part
        if isinstance(node, list) and part.isdecimal() and int(part) < len(node):
            slot = int(part)
        elif not isinstance(node, dict):
            raise ConfigError(
                f"--set {hide_secrets(override)}: {'.'.join(parts[:depth])} has no entry {part}. Check the key."
            )
        if depth == len(parts) - 1:
            node[slot] = _copy(value, "--set", typed=True)
        else:
            node = node.setdefault(slot, {}) if isinstance(node, dict) else node[slot]
