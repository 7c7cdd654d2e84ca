"""The environment provider `gymnasium`."""

import functools
import inspect
import logging
from typing import Any

import attrs
import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from relayrl_core.config.fields import setting
from relayrl_core.config.imports import Import
from relayrl_core.environments.copies import Env, GymnasiumCopies
from relayrl_core.environments.vector import GymnasiumVector
from relayrl_core.errors import ConfigError, RelayError
from relayrl_core.plugins.environment import Environment
from relayrl_core.plugins.offer import Context
from relayrl_core.plugins.registry import suggest
from relayrl_core.tracebacks import name_failure

_log = logging.getLogger("relayrl")


def _is_registered(name: str) -> bool:
    return any(name in (key, key.rpartition("-v")[0]) for key in gymnasium.registry)


def _check_id(_: Any, __: Any, name: Import | str) -> None:
    if isinstance(name, str) and not _is_registered(name):
        known = {key.lower(): key for key in gymnasium.registry}
        near = suggest(name, known)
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


def _make(config: GymnasiumConfig) -> Env:
    name = config.id
    if isinstance(name, Import) and not hasattr(name.module(), name.name.partition(".")[0]):
        if name.name.isidentifier() and not _is_registered(name.name):
            raise ConfigError(f'{name.source} neither defines nor registers "{name.name}".')
        name = name.name  # Importing the module has registered it.
    env: Env = (
        name.load()(**config.kwargs) if isinstance(name, Import) else gymnasium.make(name, **config.kwargs)
    )
    for wrapper in config.wrappers:
        env = wrapper.name.load()(env, **wrapper.kwargs)
    return env


def _vector_spec(config: GymnasiumConfig) -> EnvSpec | None:
    """The environment's registration, if its vector form can stand in for its copies."""
    if isinstance(config.id, Import):
        config.id.module()
    spec = gymnasium.registry.get(config.id.name if isinstance(config.id, Import) else config.id)
    if spec is None or spec.vector_entry_point is None or spec.additional_wrappers or config.wrappers:
        return None
    entry = spec.vector_entry_point
    signature = inspect.signature(load_env_creator(entry) if isinstance(entry, str) else entry)
    limit = {} if spec.max_episode_steps is None else {"max_episode_steps": spec.max_episode_steps}
    try:
        signature.bind(num_envs=1, **limit | spec.kwargs | config.kwargs)
    except TypeError as cause:
        _log.warning(
            "The vector form of %s does not fit (%s), so its copies are stepped in a loop.", spec.id, cause
        )
        return None
    return spec


def build(config: GymnasiumConfig, context: Context) -> Environment:
    try:
        if config.vector and context.copies > 1 and (spec := _vector_spec(config)):
            return GymnasiumVector(
                gymnasium.make_vec(spec.id, context.copies, "vector_entry_point", **config.kwargs)
            )
        return GymnasiumCopies(functools.partial(_make, config), context.copies)
    except Exception as cause:
        reason = str(cause)
        if not isinstance(cause, RelayError):
            reason = f"{name_failure(cause).rstrip('.')}. Check its code, env.kwargs and env.wrappers."
        raise ConfigError(f'env.id "{config.id}" cannot be made. {reason}') from cause
