"""Makes the environment that a config describes."""

from collections.abc import Callable

from relayrl_core.config.config import Config
from relayrl_core.environments.copies import Env
from relayrl_core.environments.function import open_function
from relayrl_core.environments.workers import Workers
from relayrl_core.errors import ConfigError
from relayrl_core.plugins.environment import Environment


def open_environment(config: Config, make: Callable[[], Env] | None = None) -> Environment:
    """`make`, if given, stands in for `[env] id`."""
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
    return open_function(make, config.context())
