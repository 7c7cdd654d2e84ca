"""Every error that RelayRL raises on purpose."""


class RelayError(Exception):
    """A failure with a message meant for the user."""


class InputError(RelayError):
    """An argument or a file is at fault. The command line exits with status 2."""


class ConfigError(InputError):
    """A configuration cannot be used as it is."""


class ModelError(InputError):
    """A model cannot be read, or does not fit its use."""
