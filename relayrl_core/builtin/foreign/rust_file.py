"""A Rust JSON config as a file: read in place of TOML, described, and converted."""

import collections
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from relayrl_core import (
    ConfigError,
    InputError,
    Trajectory,
    check_config,
    plain,
    read_document,
    read_text,
    write_atomically,
)
from relayrl_core.builtin.foreign.rust import Conversion, from_rust


def read_tables(source: Path | Mapping[str, Any]) -> dict[str, Any]:
    label = str(source) if isinstance(source, Path) else "config"
    conversion = _read(source) if isinstance(source, Path) else from_rust(source, label)
    if notes := "".join(f"\n- {note}" for note in conversion.notes):
        logging.getLogger("relayrl").warning("%s was read as a Rust config:%s", label, notes)
    return conversion.tables


def _read(file: Path) -> Conversion:
    def refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in collections.Counter(key for key, _ in pairs).items():
            if count > 1 and not key.startswith("_comment"):
                raise ConfigError(f"{file}: the key {key} is given twice in one object. Remove one.")
        return dict(pairs)

    try:
        return from_rust(
            json.loads(read_text(file, ConfigError), object_pairs_hook=refuse_repeats), str(file)
        )
    except RecursionError:
        raise ConfigError(f"{file}: objects or arrays are nested too deep. Flatten them.") from None
    except ValueError as cause:
        raise ConfigError(f"{file}: not valid JSON: {cause}. Mend that line.") from cause


def _read_checked(file: Path) -> Conversion:
    conversion = _read(file)
    check_config(attrs.evolve(read_document(conversion.tables), file=file))
    return conversion


class RustConfigFormat:
    """A .json file that no other format recognises is read as a Rust config, so the error says what it lacks."""

    suffixes = (".json",)

    def recognises(self, path: Path) -> bool:
        return False

    def describe(self, path: Path) -> Mapping[str, Any]:
        conversion = _read_checked(path)
        return {"kind": "Rust config", "config": plain(conversion.tables), "notes": conversion.notes}

    def trajectories(self, path: Path) -> Iterator[Trajectory]:
        raise InputError(
            f"{path}: no installed plugin finds trajectories here. For a table, use JSON Lines (.jsonl)."
        )

    def convert(self, source: Path, target: Path) -> Sequence[str]:
        if target.exists() or target.is_symlink():
            raise InputError(f"{target} already exists. Remove it, or give another name.")
        if target.suffix.lower() != ".toml":
            raise InputError(f"{target}: a Rust config becomes TOML. Give a name that ends in .toml.")
        conversion = _read_checked(source)
        try:
            data = conversion.to_toml().encode()
        except (TypeError, UnicodeEncodeError) as cause:
            raise InputError(f"{source}: it has a value that TOML cannot hold ({cause}). Mend it.") from cause
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(target, data)
        except OSError as cause:
            raise InputError(f"{target}: cannot be written ({cause.strerror}). Give another name.") from cause
        if not target.parent.samefile(source.parent):
            return [
                *conversion.notes,
                f"Paths are kept as written, so relative ones now start from {target.parent}.",
            ]
        return conversion.notes
