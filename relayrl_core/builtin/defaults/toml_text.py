"""Writes one TOML key on one line."""

from typing import Any

import tomli_w


def assignment(key: str, value: Any) -> str:
    if isinstance(value, dict):
        return f"{key} = {{ {', '.join(assignment(*item) for item in value.items())} }}".replace("{  }", "{}")
    if isinstance(value, list):
        return f"{key} = [{', '.join(assignment('', item).removeprefix(' = ') for item in value)}]"
    return key + tomli_w.dumps({"_": value}).strip().removeprefix("_")
