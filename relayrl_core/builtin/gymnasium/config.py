"""The keys of `[env]` for the provider `gymnasium`, and of `[spaces]`."""

import difflib
from typing import Any

import attrs

from relayrl_core import Import, setting, within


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
    candidate: dict[str, Any] | None = setting(
        None, "In place of `action`: the Box of one candidate's features.", _check_space
    )
    max_candidates: int | None = setting(
        None, "The most candidates that a decision may have.", within(1, 1 << 16)
    )

    def __attrs_post_init__(self) -> None:
        if (self.candidate is None) != (self.max_candidates is None):
            raise ValueError("give both candidate and max_candidates")
        if self.candidate is not None and self.action is not None:
            raise ValueError("give either action, or candidate and max_candidates")
        if (self.observation is None) != (self.action is None and self.candidate is None):
            raise ValueError("give both observation and action, or observation and candidate")
        if self.candidate is not None:
            from relayrl_core.builtin.gymnasium.spaces import read_spaces

            read_spaces(self)
