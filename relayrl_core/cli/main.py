"""Parses the command line, prints the answer and chooses the exit status."""

import contextlib
import json
import logging
import os
import pkgutil
import re
import sys
import traceback
from collections.abc import Sequence

from relayrl_core.cli.parser import make_parser
from relayrl_core.config.secrets import hide_in_error, hide_secrets
from relayrl_core.errors import InputError
from relayrl_core.tracebacks import explain


class _Discreet(logging.Formatter):
    """Other libraries' loggers name addresses too, with their passwords."""

    def format(self, record: logging.LogRecord) -> str:
        return str(hide_secrets(super().format(record)))


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 when done, 2 for bad input, 1 for a failure while running and 130 when interrupted."""
    (handler := logging.StreamHandler()).setFormatter(_Discreet())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("relayrl").setLevel(logging.INFO)
    words = sys.argv[1:] if argv is None else argv
    arguments, answers = make_parser(words).parse_args(words), sys.stdout
    whole = getattr(arguments, "show_traceback", False)
    if arguments.json and argv is None:
        # Native code and subprocesses write to the descriptor itself, some of them only at exit.
        answers = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
    try:
        # Environments and their libraries print as they please, and standard output is for the answer.
        with contextlib.redirect_stdout(sys.stderr):
            answer = pkgutil.resolve_name(arguments.command_function)(arguments)
    except (Exception, SystemExit) as error:
        hide_in_error(error)
        if (text := explain(error)) is None:
            raise
        if whole:
            print(hide_secrets(traceback.format_exc()), end="", file=sys.stderr)
        elif re.search(r"(?m)^  .+:\d+", text):
            text += "\nAdd --traceback to see the whole traceback."
        print(f"error: {hide_secrets(text)}".replace("\n", "\n       "), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as interrupt:
        if whole:
            traceback.print_exc()
        print("Interrupted.", *getattr(interrupt, "__notes__", ()), file=sys.stderr)
        return 130
    print(json.dumps(answer.value) if arguments.json else answer.text, file=answers, flush=True)
    return 0
