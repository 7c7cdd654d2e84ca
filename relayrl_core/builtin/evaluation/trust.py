"""Tells what this user has trained with from what came from elsewhere, and refuses to run the latter unasked.

Each description that is trained with gets a record in the user's state folder, named by its digest. So a
bundle stays known wherever it is moved on this machine, and is unknown again once its description changes.
"""

import functools
import hashlib
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium

from relayrl_core import Typed, atomic_path, leaves, state_folder


def _record(description: Mapping[str, Any]) -> Path:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True, default=str).encode()).hexdigest()
    return state_folder() / "trained" / f"{digest}.json"


def remember(description: Mapping[str, Any], private: Mapping[str, Any]) -> None:
    """Records the description as this user's own. `private` has its secrets, which only this user can read."""
    try:
        if recall(description) is None:
            (record := _record(description)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with atomic_path(record) as partial:
                partial.touch(0o600)
                partial.write_text(json.dumps(private), encoding="utf-8")
    except (OSError, RuntimeError) as cause:  # RuntimeError: the user has no home.
        _report_unwritable(getattr(cause, "strerror", None) or str(cause))


@functools.cache
def _report_unwritable(reason: str) -> None:
    logging.getLogger("relayrl").warning(
        "The state directory cannot be written (%s), so evaluating this run will need --trust. "
        "To avoid that, set XDG_STATE_HOME to a folder of your own.",
        reason,
    )


def recall(description: Mapping[str, Any]) -> dict[str, Any] | None:
    """What `remember` was given as `private`. None if this user has not trained with the description here."""
    try:
        return dict(json.loads(_record(description).read_bytes()))
    except (OSError, RuntimeError, ValueError, TypeError):
        return None


def _is_gymnasiums_own(name: str) -> bool:
    specs = [spec for key, spec in gymnasium.registry.items() if name in (key, key.rpartition("-v")[0])]
    return bool(specs) and all(str(spec.entry_point).startswith("gymnasium.envs.") for spec in specs)


def foreign_text(env: Mapping[str, Any], key: str = "env") -> dict[str, str]:
    """By key, the text in an `[env]` table that the user did not type. Any such text may name code or a file."""
    found: dict[str, str] = {}
    for name, value in leaves({part: item for part, item in env.items() if part != "metrics"}):
        if isinstance(value, str) and not isinstance(value, Typed):
            harmless = value == "gymnasium" if name == "name" else name == "id" and _is_gymnasiums_own(value)
            found |= {} if harmless else {f"{key}.{name}": value}
    return found
