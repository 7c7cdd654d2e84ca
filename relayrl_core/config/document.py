"""A configuration as plain tables, before any checking: from a file or a mapping, with overrides."""

import collections
import json
import logging
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from relayrl_core.config.rust import Conversion, from_rust, is_rust_config
from relayrl_core.config.secrets import hide_secrets
from relayrl_core.data.files import read_text
from relayrl_core.errors import ConfigError

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]
_DEEPEST = 16


class Typed(str):
    """Text from the command line. As a path, it is relative to the working directory."""


@attrs.frozen
class Document:
    tables: dict[str, Any]
    file: Path | None = None

    def without(self, *names: str) -> "Document":
        return Document({name: table for name, table in self.tables.items() if name not in names}, self.file)

    @property
    def label(self) -> str:
        """What errors call it."""
        return "config" if self.file is None else str(self.file)

    @property
    def folder(self) -> Path:
        """What its relative paths start from."""
        return Path.cwd() if self.file is None else self.file.absolute().parent


def read_document(source: ConfigSource, overrides: Sequence[str] = ()) -> Document:
    """`overrides` are `KEY=VALUE` pairs, as `--set` takes them. A Rust JSON config is converted."""
    if isinstance(source, Mapping) and is_rust_config(source):
        document = _converted(from_rust(_copy(source, "config"), "config"), None)
    elif isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".json":
        document = _converted(read_rust_config(Path(source)), Path(source))
    elif isinstance(source, Mapping):
        document = Document(_copy(source, "config"))
    elif isinstance(source, str | os.PathLike):
        file = Path(source)
        document = Document(_parse(read_text(file, ConfigError), str(file)), file)
    else:
        raise ConfigError(f"A config is a path or a mapping, not {type(source).__name__}.")
    for override in overrides:
        _apply(override, document.tables)
    return document


def read_rust_config(file: Path) -> Conversion:
    def refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in collections.Counter(key for key, _ in pairs).items():
            if count > 1 and not key.startswith("_comment"):
                raise ConfigError(f"{file}: the key {key} is given twice in one object. Remove one.")
        return dict(pairs)

    try:
        config = json.loads(read_text(file, ConfigError), object_pairs_hook=refuse_repeats)
    except RecursionError:
        raise _too_deep(str(file)) from None
    except ValueError as cause:
        raise ConfigError(f"{file}: not valid JSON: {cause}. Mend that line.") from cause
    return from_rust(_copy(config, str(file)), str(file))


def _converted(conversion: Conversion, file: Path | None) -> Document:
    document = Document(conversion.tables, file)
    if conversion.notes:
        notes = "".join(f"\n- {note}" for note in conversion.notes)
        logging.getLogger("relayrl").warning("%s was read as a Rust config:%s", document.label, notes)
    return document


def _too_deep(label: str) -> ConfigError:
    return ConfigError(
        f"{label}: tables or arrays are nested too deep (over {_DEEPEST} levels). Flatten them."
    )


def _parse(text: str, label: str) -> dict[str, Any]:
    # The parser takes quadratic time over one long dotted key, so that is refused before it starts.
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
    """With `typed`, its text is marked as coming from the command line."""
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
