"""Keeps secrets that were typed into a config out of the config that a sweep writes."""

import contextlib
import hashlib
from pathlib import Path
from typing import Any

from relayrl_core import atomic_path, hide_secrets, state_folder
from relayrl_sweep.space import Tables


def without_secrets(tables: Tables, file: Path) -> Tables:
    """The tables for `file`. A secret in `kwargs` moves to the user's state folder, so `file` still trains."""
    hidden: Tables = hide_secrets(tables)
    for name in tables.keys() & {"env", "eval"}:
        hidden[name] = _with_references(tables[name], hidden[name], (str(file), name))
    return hidden


def _with_references(value: Any, hidden: Any, place: tuple[str, ...]) -> Any:
    if isinstance(value, dict):
        return {key: _with_references(item, hidden[key], (*place, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_references(item, hidden[n], (*place, str(n))) for n, item in enumerate(value)]
    if isinstance(value, str) and value != hidden and "kwargs" in place:
        # Without a state folder the secret stays hidden, and training says which key to give.
        with contextlib.suppress(OSError):
            return {"file": str(_store(value, place))}
    return hidden


def _store(secret: str, place: tuple[str, ...]) -> Path:
    folder = state_folder() / "sweeps"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with atomic_path(file := folder / hashlib.sha256(repr(place).encode()).hexdigest()[:32]) as partial:
        partial.touch(0o600)
        partial.write_bytes(secret.encode())
    return file
