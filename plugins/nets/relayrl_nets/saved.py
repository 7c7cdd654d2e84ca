"""Checks that what a checkpoint or a model holds fits the learner that is to take it."""

from collections.abc import Mapping

from relayrl_core import ConfigError
from relayrl_nets.arrays import Array


def check_setting(key: str, present: object, saved: object) -> None:
    """Raises `ConfigError` if the config's `key` has changed since the weights were saved."""
    if present != saved:
        ours, theirs = (str(v).lower() if isinstance(v, bool) else v for v in (present, saved))
        raise ConfigError(
            f"{key} is {ours}, but the saved weights were made with {theirs}. Set it back, or start afresh."
        )


def check_shapes(saved: Mapping[str, Array], wanted: Mapping[str, Array]) -> None:
    """Raises `ConfigError` unless `saved` has an array of the same name and shape for each of `wanted`."""
    for name, array in wanted.items():
        if name not in saved or saved[name].shape != array.shape:
            found = f"has shape {saved[name].shape}" if name in saved else "is missing"
            raise ConfigError(
                f'The saved array "{name}" {found}, but must have shape {tuple(array.shape)}. Use the same '
                "algorithm.network, normalisation and environment as it was trained with, or start afresh."
            )
