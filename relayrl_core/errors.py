"""Every error that RelayRL raises on purpose."""

import contextlib
from collections.abc import Iterator


class RelayError(Exception):
    """A failure with a message meant for the user."""


class InputError(RelayError):
    """An argument or a file is at fault. The command line exits with status 2."""


class ConfigError(InputError):
    """A configuration cannot be used as it is."""


class ModelError(InputError):
    """A model cannot be read, or does not fit its use."""


@contextlib.contextmanager
def needing(package: str, purpose: str) -> Iterator[None]:
    """Wraps optional imports, so that a missing one says which `package` to install."""
    try:
        yield
    except ImportError as cause:
        raise InputError(f'{purpose} needs {cause.name}. Install it with: pip install "{package}"') from cause
