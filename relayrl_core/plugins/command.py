"""What a command plugin builds."""

import argparse
from collections.abc import Mapping
from typing import Any, Protocol


class Command(Protocol):
    """The first line of its config class's docstring is its help.

    That class may have a static method `add_arguments(parser)`, to add to `[CONFIG]`, `--set`, `--json`
    and `--traceback`.
    """

    def run(self, arguments: argparse.Namespace, tables: dict[str, Any]) -> Mapping[str, Any]:
        """`tables` is the rest of the config, as `train` takes it. Returns facts that JSON can hold."""
