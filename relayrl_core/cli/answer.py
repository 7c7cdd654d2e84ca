"""What every command returns."""

from collections.abc import Iterator, Mapping
from typing import Any

import attrs


@attrs.frozen
class Answer:
    value: Any
    """For `--json`."""
    text: str

    @classmethod
    def of_facts(cls, facts: Mapping[str, Any]) -> "Answer":
        return cls(dict(facts), "\n".join(_lines(facts)))


def _lines(facts: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in facts.items():
        if isinstance(value, Mapping) and value:
            yield f"{indent}{key}:"
            yield from _lines(value, indent + "  ")
        elif isinstance(value, list) and value and all(isinstance(item, str | Mapping) for item in value):
            yield f"{indent}{key}:"
            for item in value:
                lines = _lines(item) if isinstance(item, Mapping) else [item]
                yield from (f"{indent}  {' ' if n else '-'} {line}" for n, line in enumerate(lines))
        else:
            yield f"{indent}{key}: {'none' if value in (None, [], {}) else value}"
