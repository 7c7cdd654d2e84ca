"""Makes the environment that a config names."""

import contextlib
import difflib
import functools
from typing import Any

import gymnasium
import pettingzoo
from pettingzoo.env_registry.exceptions import PettingZooRegistryError

from relayrl_core import ConfigError, Context, Import, RelayError
from relayrl_env_pettingzoo.config import PettingZooConfig
from relayrl_env_pettingzoo.copies import PettingZooCopies


def _registered(kind: str, name: str) -> bool:
    try:
        pettingzoo.spec(kind, name)
    except PettingZooRegistryError:
        return False
    return True


def _make(config: PettingZooConfig) -> Any:
    name = config.id
    if isinstance(name, Import):
        if hasattr(name.module(), name.name.partition(".")[0]):
            return name.call(kwargs=config.kwargs)
        name = name.name  # In "module:id", importing the module has registered the id.
    for kind in ("parallel", "aec"):
        if _registered(kind, name):
            return pettingzoo.make(kind, name, **config.kwargs)
    near = difflib.get_close_matches(
        name, [*pettingzoo.parallel_registry, *pettingzoo.aec_registry], n=1, cutoff=0.8
    )
    remedy = (
        f'Did you mean "{near[0]}"?'
        if near
        else 'If a package registers it, write "module:id", such as "mpe2:mpe/simple_spread-v4".'
    )
    raise ConfigError(f'PettingZoo has no environment "{name}". {remedy}')


def _check_kind(env: Any) -> None:
    if isinstance(env, gymnasium.Env):
        raise ConfigError('It is a Gymnasium environment. Set env.name to "gymnasium".')
    if not all(callable(getattr(env, name, None)) for name in ("reset", "step", "action_space")):
        raise ConfigError(f"It is a {type(env).__name__}. Make a pettingzoo.ParallelEnv or AECEnv.")


def open_copies(config: PettingZooConfig, context: Context) -> PettingZooCopies:
    make = context.make_env or functools.partial(_make, config)
    envs: list[Any] = []
    with contextlib.ExitStack() as on_failure:
        try:
            for _ in range(context.copies):
                _check_kind(env := make())
                if any(env is other for other in envs):
                    raise ConfigError("The same environment came twice. Make a new one on each call.")
                on_failure.callback(getattr(env, "close", bool))
                envs.append(env)
            copies = PettingZooCopies(envs, config.state, context.seed)
        except RelayError as cause:
            raise ConfigError(f'"{config.id}" cannot be used. {cause}') from cause
        except Exception as cause:
            reason = f"{type(cause).__name__}: {cause}".removesuffix(": ")
            raise ConfigError(
                f'"{config.id}" cannot be made ({reason}). Check its code, and env.kwargs.'
            ) from cause
        on_failure.pop_all()
    return copies
