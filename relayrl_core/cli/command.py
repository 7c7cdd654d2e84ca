"""What every command has in common."""

import argparse
from collections.abc import Callable
from typing import Any, TypeAlias

import attrs

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


@attrs.frozen
class Answer:
    value: Any
    """For `--json`."""
    text: str


def add_command(
    commands: Commands, name: str, purpose: str, run: Callable[[argparse.Namespace], Answer]
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON value")
    parser.set_defaults(run=run)
    return parser
