"""The commented config that `relayrl init` writes, drawn from the config classes themselves."""

from collections.abc import Mapping
from typing import Any

import attrs
import tomli_w

from relayrl_core.config.config import default_choice
from relayrl_core.config.fields import Schedule
from relayrl_core.config.structure import plain
from relayrl_core.config.tables import CopiesConfig, RunConfig


def assignment(key: str, value: Any) -> str:
    if isinstance(value, dict):
        return f"{key} = {{ {', '.join(assignment(*item) for item in value.items())} }}".replace("{  }", "{}")
    if isinstance(value, list):
        return f"{key} = [{', '.join(assignment('', item).removeprefix(' = ') for item in value)}]"
    return key + tomli_w.dumps({"_": value}).strip().removeprefix("_")


def _table(title: str, defaults: Any, chosen: Mapping[str, Any]) -> list[str]:
    """Chosen keys are set; the others are comments that show their defaults."""
    lines, nested = [f"[{title}]", *(assignment(*item) for item in chosen.items())], []
    for field in attrs.fields(type(defaults)):
        value = getattr(defaults, field.name)
        if attrs.has(type(value)) and not isinstance(value, Schedule):
            nested += _table(f"{title}.{field.name}", value, {})
        elif field.name not in chosen:
            shown = f"{field.name} = ..." if value is None else assignment(field.name, plain(value))
            lines.append(f"# {shown:<32} # {field.metadata.get('help', '')}".rstrip("# "))
    return [*lines, "", *nested]


def template(algorithm: str, env_id: str) -> str:
    lines = [
        "# Train with: relayrl train THIS_FILE",
        "# A key in a comment shows its default. A rate may be a schedule: { start = 1e-3, end = 0.0 }.",
        "",
        *_table("run", RunConfig(), {"steps": 100_000}),
        *_table("env", CopiesConfig(), {"id": env_id}),
        *_table(
            "algorithm", default_choice("algorithm", algorithm, "--algorithm").config, {"name": algorithm}
        ),
    ]
    return "\n".join(lines)
