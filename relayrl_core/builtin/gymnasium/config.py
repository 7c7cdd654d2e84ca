"""The keys of `[env]` for the provider `gymnasium`, and of `[spaces]`."""

import difflib
from typing import Any

import attrs

from relayrl_core import Import, setting


def is_registered(name: str) -> bool:
    import gymnasium  # Not at the top, since `relayrl --help` loads this module.

    return any(name in (key, key.rpartition("-v")[0]) for key in gymnasium.registry)


def _check_id(_: Any, __: Any, name: Import | str) -> None:
    if isinstance(name, str) and not is_registered(name):
        import gymnasium

        known = {key.lower(): key for key in gymnasium.registry}
        near = next(iter(difflib.get_close_matches(name.lower(), known)), None)
        remedy = (
            f'Did you mean "{known[near]}"?' if near else 'If a package registers it, write "module:Name-v0".'
        )
        raise ValueError(f"Gymnasium has no such environment. {remedy}")


@attrs.frozen(kw_only=True)
class WrapperConfig:
    name: Import = setting(help='The wrapper, such as "gymnasium.wrappers:FrameStackObservation".')
    kwargs: dict[str, Any] = setting(attrs.Factory(dict), "Its arguments, after the environment.")


@attrs.frozen(kw_only=True)
class GymnasiumConfig:
    id: Import | str = setting(
        help='Anything that gymnasium.make takes, or "file.py:Class" for a file beside the config.',
        check=_check_id,
    )
    kwargs: dict[str, Any] = setting(attrs.Factory(dict), "Arguments for the environment.")
    wrappers: tuple[WrapperConfig, ...] = setting((), "Gymnasium wrappers, innermost first.")
    vector: bool = setting(True, "Use the environment's own vector form, where it has one that fits.")


def _check_space(_: Any, __: Any, table: dict[str, Any] | None) -> None:
    if table is not None:
        from relayrl_core.builtin.gymnasium.spaces import read_space

        read_space(table)


@attrs.frozen(kw_only=True)
class SpacesConfig:
    """The spaces, where there is no `env.id` to give them."""

    observation: dict[str, Any] | None = setting(
        None, 'Such as { type = "Box", low = 0, high = 1, shape = [5] }.', _check_space
    )
    action: dict[str, Any] | None = setting(None, 'Such as { type = "Discrete", n = 5 }.', _check_space)

    def __attrs_post_init__(self) -> None:
        if (self.observation is None) != (self.action is None):
            raise ValueError("give both observation and action")
