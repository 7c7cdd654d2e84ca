"""Every error that RelayRL raises on purpose."""


class RelayError(Exception):
    """A failure with a message meant for the user."""


class InputError(RelayError):
    """An argument or a file is at fault. The command line exits with status 2."""


class ConfigError(InputError):
    """A configuration cannot be used as it is."""


class ModelError(InputError):
    """A model cannot be read, or does not fit its use."""


def as_relay_error(cause: Exception, what: str) -> RelayError:
    """For a thread that must hand its failure to a caller."""
    return cause if isinstance(cause, RelayError) else RelayError(f"{what}: {cause!r}")
