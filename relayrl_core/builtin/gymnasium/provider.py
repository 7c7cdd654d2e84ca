"""The environment provider `gymnasium`."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from relayrl_core import ConfigError, Context, Environment, Import, RelayError, call_with, name_failure
from relayrl_core.builtin.gymnasium.config import GymnasiumConfig, is_registered
from relayrl_core.builtin.gymnasium.copies import GymnasiumCopies
from relayrl_core.builtin.gymnasium.first_copy import fit_vector
from relayrl_core.builtin.gymnasium.vector_form import choose_vector, creator, make_vector


def _size_argument(config: GymnasiumConfig, context: Context) -> dict[str, int]:
    """For a vector class, or a function that may return one, the argument that sets its number of copies."""
    name = config.id
    if not isinstance(name, Import) or not hasattr(name.module(), name.name.partition(".")[0]):
        return {}
    make = name.load()
    if not (inspect.isfunction(make) or (inspect.isclass(make) and issubclass(make, VectorEnv))):
        return {}
    parameters = inspect.signature(make).parameters
    key = next((key for key in ("num_envs", "n_envs") if key in parameters), None)
    # In training, a size that the user gave in `kwargs` is kept. It is refused later if it differs from env.count.
    is_given = key in config.kwargs and context.training_copies is None
    return {} if key is None or is_given else {key: context.copies}


def _open(config: GymnasiumConfig, context: Context) -> Environment:
    """Copies of a single environment, or the vector one that `id` makes."""
    size = _size_argument(config, context)
    first = _make(config, config.kwargs | size)
    if isinstance(first, VectorEnv):
        return fit_vector(first, context)
    unused = [first]
    if size:  # The result is a single environment, so the argument was no number of copies.
        unused.pop().close()
    return GymnasiumCopies(lambda: unused.pop() if unused else _make(config, config.kwargs), context.copies)


def _make(config: GymnasiumConfig, kwargs: Mapping[str, Any]) -> Any:
    name = config.id
    if isinstance(name, Import) and not hasattr(name.module(), name.name.partition(".")[0]):
        if name.name.isidentifier() and not is_registered(name.name):
            raise ConfigError(f'{name.source} neither defines nor registers "{name.name}".')
        name = name.name  # Importing the module has registered this id.
    if isinstance(name, Import):
        env = name.call(kwargs=kwargs)
    else:
        entry = spec.entry_point if (spec := gymnasium.registry.get(name)) else None
        env = call_with(gymnasium.make, kwargs, name, like=entry and creator(entry))
    for wrapper in config.wrappers:
        try:
            env = wrapper.name.call(env, kwargs=wrapper.kwargs)
        except BaseException:
            env.close()
            raise
    return env


def build(config: GymnasiumConfig, context: Context) -> Environment:
    try:
        if isinstance(config.id, Import):
            config.id.module()
        spec = gymnasium.registry.get(config.id.name if isinstance(config.id, Import) else config.id)
        usable = spec is not None and config.vector and not config.wrappers
        if spec and usable and choose_vector(spec, config.kwargs, context.training_copies or context.copies):
            return make_vector(spec, config.kwargs, context.copies)
        return _open(config, context)
    except Exception as cause:
        reason = str(cause)
        if not isinstance(cause, RelayError):
            reason = f"{name_failure(cause).rstrip('.')}. Check its code, env.kwargs and env.wrappers."
        raise ConfigError(f'env.id "{config.id}" cannot be made. {reason}') from cause
