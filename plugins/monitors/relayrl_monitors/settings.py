"""The run's config as a tracker records it: flat, and without its secrets."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from relayrl_core import hide_secrets

# A tracker has no use for a secret's reference or an address's query either, so this goes beyond `hide_secrets`.
_SECRET = re.compile(r"(?i)secret|token|passw|credential|auth|headers|(^|[._-]|api)key($|[._-])")
_IN_ADDRESS = re.compile(r"(?<=://)[^/]*@|(?<=[^?\s])\?\S*")


def _flatten(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if _SECRET.search(name):
        return
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _flatten(part, f"{name}.{key}" if name else key)
    elif isinstance(value, list) and not all(isinstance(part, int | float) for part in value):
        yield from _flatten(dict(enumerate(value)), name)
    else:
        yield name, _IN_ADDRESS.sub("", value) if isinstance(value, str) and "://" in value else value


def read_settings(folder: Path | None) -> dict[str, Any]:
    """Empty where no run is trained, as in an agent that only acts."""
    if folder is None or not (file := folder / "config.toml").is_file():
        return {}
    return dict(_flatten(hide_secrets(tomllib.loads(file.read_bytes().decode())), ""))
