"""Environments that a Python function makes, in place of an `[env]` table."""

from collections.abc import Callable
from typing import Any

import attrs
import gymnasium

from relayrl_core.environments.copies import GymnasiumCopies
from relayrl_core.errors import ConfigError
from relayrl_core.plugins.environment import Environment
from relayrl_core.plugins.offer import Context
from relayrl_core.plugins.registry import registry


def open_function(make: Callable[[], Any], context: Context) -> Environment:
    """Copies of a Gymnasium environment, or of a PettingZoo one through its plugin."""
    first = make()
    unused = [first]

    def make_next() -> Any:
        return unused.pop() if unused else make()

    if isinstance(first, gymnasium.Env) or not hasattr(first, "possible_agents"):
        return GymnasiumCopies(make_next, context.copies)
    try:
        offer = registry().choose("environment", "pettingzoo")
    except ConfigError as cause:
        raise ConfigError(f"The environment has several agents, so its provider {cause}") from cause
    env: Environment = offer.build(offer.config(id=str(first)), attrs.evolve(context, make_env=make_next))
    return env
