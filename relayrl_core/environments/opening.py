"""Makes the environment that a config describes, or that a function makes."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any, cast

import attrs
import gymnasium

from relayrl_core.config.config import Config
from relayrl_core.environments.copies import Env, GymnasiumCopies
from relayrl_core.environments.first_copy import fit_vector
from relayrl_core.environments.normalizers import (
    describe_loss,
    find_normalizers,
    move_into_model,
    refuse_in_new_run,
)
from relayrl_core.environments.workers import Workers
from relayrl_core.errors import ConfigError
from relayrl_core.plugins.environment import SOLE_AGENT, Environment, Task
from relayrl_core.plugins.offer import Context
from relayrl_core.plugins.registry import registry


def open_environment(config: Config, make: Callable[[], Env] | None = None) -> Environment:
    """`make`, if given, stands in for `[env] id`. For training, its wrappers are those that `open_run` records."""
    config, notes = move_into_model(config)
    env: Any = _open(config, make)
    found = env.normalizers if isinstance(env, Workers) else find_normalizers(getattr(env, "first", None))
    # Only the learner's process can tell a new run from one that goes on.
    if config.algorithm is not None and config.transport is None:
        try:
            refuse_in_new_run(config, found)
        except ConfigError:
            env.close()
            raise
    if notes := notes + [describe_loss(name, key) for name, key in found.items()]:
        env.cautions = [*getattr(env, "cautions", ()), *notes]
        # A stored model is evaluated all the same, since its statistics cannot be brought back.
        if config.algorithm is None and config.training_copies is not None:
            give_cautions(env)
    return cast(Environment, env)


def _open(config: Config, make: Callable[[], Env] | None = None) -> Environment:
    if make is None:
        assert config.env is not None
        env: Environment = Workers(config) if config.copies.workers else config.env.build(config.context())
        return env
    if not callable(make):
        raise ConfigError("env must be a function that makes an environment, such as lambda: MyEnv().")
    if config.copies.workers:
        raise ConfigError(
            'A function cannot be sent to env.workers. Name the environment as env.id = "file.py:Class".'
        )
    return _open_function(make, config.context())


def give_cautions(env: Environment) -> None:
    """Logs what was found amiss in its wrappers. It is for a command to do once, however many copies it opens."""
    for caution in getattr(env, "cautions", ()):
        logging.getLogger("relayrl").warning("%s", caution)


def open_single(config: Config, make: Callable[[], Env] | None = None) -> Env:
    """One copy as Gymnasium has it."""
    env = _open(attrs.evolve(config.with_one_copy(), training_copies=1), make)
    if not isinstance(env, GymnasiumCopies):
        env.close()
        raise ConfigError('The algorithm needs a single Gymnasium environment. Set env.name to "gymnasium".')
    return env.first


def find_task(config: Config) -> Task | None:
    """That of `[spaces]`, or else of `[env]`."""
    if (spaces := config.spaces.build()) is not None:
        return Task({SOLE_AGENT: spaces})
    if config.env is None:
        return None
    with contextlib.closing(_open(config.with_one_copy())) as env:
        return env.task


def _open_function(make: Callable[[], Any], context: Context) -> Environment:
    """Copies of a Gymnasium environment, or of a PettingZoo one through its plugin."""
    first = make()
    unused = [first]

    def make_next() -> Any:
        return unused.pop() if unused else make()

    if isinstance(first, gymnasium.vector.VectorEnv):
        return fit_vector(first, context)
    has_agents = hasattr(first, "possible_agents") or callable(getattr(first, "action_space", None))
    if isinstance(first, gymnasium.Env) or not has_agents:
        return GymnasiumCopies(make_next, context.copies)
    offer = registry().choose(
        "environment", "pettingzoo", "The environment has several agents, so its provider"
    )
    env: Environment = offer.build(offer.config(id=str(first)), attrs.evolve(context, make_env=make_next))
    return env
