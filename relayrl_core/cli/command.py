"""What every command has in common."""

import argparse
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import attrs

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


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


def add_command(
    commands: Commands, name: str, purpose: str, run: Callable[[argparse.Namespace], Answer]
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON value")
    parser.set_defaults(run=run)
    return parser
