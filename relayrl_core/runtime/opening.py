"""Makes the environment that a config describes."""

from collections.abc import Callable

from relayrl_core.config.config import Config
from relayrl_core.environments.copies import Env
from relayrl_core.environments.function import open_function
from relayrl_core.errors import ConfigError
from relayrl_core.interfaces.environment import Environment


def open_environment(config: Config, make: Callable[[], Env] | None = None) -> Environment:
    """`make`, if given, stands in for `[env] id`."""
    if make is None:
        assert config.env is not None
        env: Environment = config.env.build(config.context())
        return env
    if not callable(make):
        raise ConfigError("env must be a function that makes an environment, such as lambda: MyEnv().")
    return open_function(make, config.context())
