"""Every error that RelayRL raises on purpose."""

import contextlib
import json
from collections.abc import Iterator, Mapping


class RelayError(Exception):
    """A failure with a message meant for the user."""


class InputError(RelayError):
    """An argument or a file is at fault. The command line exits with status 2."""


class ConfigError(InputError):
    """A configuration cannot be used as it is."""


class ModelError(InputError):
    """A model cannot be read, or does not fit its use."""

    @classmethod
    def untrusted(cls, what: str, code: Mapping[str, str], otherwise: str = "") -> "ModelError":
        """Refuses to run the `code` that a model from elsewhere holds or names. Hide any secrets in it first."""
        first = f"{what} was not trained by this user on this machine, and it would run:"
        # JSON spells out the control characters that could hide a line in a terminal.
        listed = [f"  {json.dumps(key)[1:-1]} = {json.dumps(text)}" for key, text in code.items()]
        remedy = f"If you trust it, add --trust (in Python, trust=True).{otherwise}"
        return cls("\n".join([first, *listed, remedy]))


@contextlib.contextmanager
def needing(package: str, purpose: str) -> Iterator[None]:
    """Wraps optional imports, so that a missing one says which `package` to install."""
    try:
        yield
    except ImportError as cause:
        raise InputError(f'{purpose} needs {cause.name}. Install it with: pip install "{package}"') from cause
