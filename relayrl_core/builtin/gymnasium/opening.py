"""Makes the environment that a config describes, or that a function makes."""

import contextlib
from typing import Any, cast

import attrs
import gymnasium

from relayrl_core import Config, ConfigError, Context, Environment, MakeEnv, Task, registry
from relayrl_core.builtin.gymnasium.config import SpacesConfig
from relayrl_core.builtin.gymnasium.copies import GymnasiumCopies
from relayrl_core.builtin.gymnasium.first_copy import fit_vector
from relayrl_core.builtin.gymnasium.normalizers import describe_loss, find_normalizers, refuse_in_new_run
from relayrl_core.builtin.gymnasium.spaces import read_spaces
from relayrl_core.builtin.gymnasium.workers import Workers


def open_checked(config: Config, make: MakeEnv | None) -> Environment:
    """Opens the environment, and looks for wrappers whose statistics would be lost."""
    env: Any = _open(config, make)
    found = getattr(env, "normalizers", None) or find_normalizers(getattr(env, "first", None))
    # Only the learner's process can tell a new run from a resumed one.
    if config.algorithm is not None and config.choice("transport") is None:
        try:
            refuse_in_new_run(config, found)
        except ConfigError:
            env.close()
            raise
    if found:
        env.cautions = [
            *getattr(env, "cautions", ()),
            *(describe_loss(name, key) for name, key in found.items()),
        ]
    return cast(Environment, env)


def _open(config: Config, make: MakeEnv | None) -> Environment:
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


def _open_function(make: MakeEnv, context: Context) -> Environment:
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


def find_task(config: Config) -> Task | None:
    """The task of `[spaces]`, or else of `[env]`."""
    if (table := config[SpacesConfig]).observation is not None:
        return Task.of_one(read_spaces(table))
    if config.env is None:
        return None
    with contextlib.closing(_open(config.with_one_copy(), None)) as env:
        return env.task
