"""Makes the user's simulator, and checks that it has rsl_rl's interface."""

import contextlib
import inspect
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from relayrl_core import ConfigError, RelayError, name_failure
from relayrl_env_rsl_rl.config import OpenedBefore, RslRlConfig

_INTERFACE = ("num_envs", "num_actions", "device", "get_observations", "step")
_made: set[str] = set()
"""The ids that this process has made a simulator of."""
_waiting: list[tuple[RslRlConfig, int, Any]] = []
"""A simulator that was made to learn its size, with its config and seed. It may not be possible to make another."""


def seed_globally(seed: int) -> None:
    """These simulators draw from the global generators, and mostly from torch's."""
    torch.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


@contextlib.contextmanager
def keeping_random_state() -> Iterator[None]:
    """Puts the global generators back afterwards. An evaluation must not rewind those of the training copies."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):  # type: ignore[no-untyped-call]
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def _takes(config: RslRlConfig, parameter: str) -> bool:
    make = config.id.load()
    if not callable(make):
        raise ConfigError(f'env.id "{config.id}" must name a function or a class that makes the simulator.')
    return parameter in inspect.signature(make).parameters


def fixed_size(config: RslRlConfig, seed: int) -> int | None:
    """The number of copies, unless `env.count` decides it."""
    if _takes(config, "num_envs"):
        return size if type(size := config.kwargs.get("num_envs")) is int else None
    try:
        with keeping_random_state():
            simulator = open_simulator(config, None, seed)
    except OpenedBefore:
        return None
    _waiting.append((config, seed, simulator))
    return int(simulator.num_envs)


def open_simulator(config: RslRlConfig, copies: int | None, seed: int) -> Any:
    """With `copies`, that many are asked for, whatever `env.kwargs` say. Not every simulator can be asked."""
    if _waiting:
        *made_for, simulator = _waiting.pop()
        if made_for == [config, seed]:
            return simulator
        close_simulator(simulator)
    kwargs = ({"seed": seed} if _takes(config, "seed") else {}) | config.kwargs
    if copies is not None and _takes(config, "num_envs"):
        kwargs["num_envs"] = copies
    seed_globally(seed)
    try:
        simulator = config.id.call(kwargs=kwargs)
    except Exception as cause:
        reason = str(cause) if isinstance(cause, RelayError) else f"{name_failure(cause).rstrip('.')}."
        if str(config.id) in _made and not isinstance(cause, TypeError | RelayError):
            raise OpenedBefore(f'env.id "{config.id}" cannot be made. {reason}') from cause
        raise ConfigError(
            f'env.id "{config.id}" cannot be made. {reason} Check its code and env.kwargs.'
        ) from cause
    _made.add(str(config.id))
    try:
        _check_interface(simulator, config)
    except BaseException:
        close_simulator(simulator)
        raise
    return simulator


def _check_interface(simulator: Any, config: RslRlConfig) -> None:
    if missing := [name for name in _INTERFACE if not hasattr(simulator, name)]:
        raise ConfigError(
            f'env.id "{config.id}" gives a {type(simulator).__name__}, which lacks {", ".join(missing)} of '
            "rsl_rl's VecEnv. Wrap it in its simulator's wrapper for rsl_rl, such as RslRlVecEnvWrapper. "
            "For a Gymnasium environment, remove env.name."
        )


def has_groups(observations: Any) -> bool:
    """Whether it is a TensorDict or a dict."""
    return isinstance(observations, Mapping) or hasattr(observations, "batch_size")


def close_simulator(simulator: Any) -> None:
    getattr(simulator, "close", bool)()
