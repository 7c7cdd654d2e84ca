"""The two kinds of command that a plugin can add."""

import argparse
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import attrs


class Command(Protocol):
    """What an `Offer` of a command builds. The first line of its config class's docstring is its help.

    That class may have a static method `add_arguments(parser)`, to add to `[CONFIG]`, `--set`, `--json`
    and `--traceback`.
    """

    def run(self, arguments: argparse.Namespace, tables: dict[str, Any]) -> Mapping[str, Any]:
        """`tables` is the rest of the config, as `train` takes it. Returns the result, which must fit JSON."""


@attrs.frozen
class Subcommand:
    """A command with arguments of its own choosing, and no table."""

    name: str
    help: str
    run: str
    """"module:function", imported only when the command runs. The function turns the arguments into an `Answer`."""
    add_arguments: Callable[[argparse.ArgumentParser], object] = lambda _: None


def add_config_arguments(
    parser: argparse.ArgumentParser, folder: bool = False, optional: bool = False
) -> None:
    """Adds CONFIG and --set, and with `folder` --out and --resume."""
    parser.add_argument(
        "config", type=Path, nargs="?" if optional else None, metavar="CONFIG", help="a TOML file"
    )
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a setting")
    if folder:
        parser.add_argument("--out", type=Path, metavar="DIR", help="the run's folder")
        parser.add_argument(
            "--resume", action="store_true", help="continue the run in that folder, if there is one"
        )


@attrs.frozen
class Answer:
    """What a command prints: `value` with `--json`, and otherwise `text`."""

    value: Any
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
