"""Moves an environment's attributes as a run goes on."""

from relayrl_core.config.tables import CopiesConfig
from relayrl_core.errors import ConfigError
from relayrl_core.plugins.environment import Environment


class Schedules:
    """Applies `[env.schedules]`. It checks at once that they can be applied."""

    def __init__(self, env: Environment, copies: CopiesConfig, progress: float = 0.0) -> None:
        self._env, self._schedules = env, copies.schedules
        self._values: dict[str, float] = {}
        if self._schedules and not hasattr(env, "set_attributes"):
            raise ConfigError(
                "env.schedules cannot be used: this provider cannot set attributes. Remove them."
            )
        self.advance(progress)

    def advance(self, progress: float) -> None:
        if (
            self._schedules
            and (values := {k: at(progress) for k, at in self._schedules.items()}) != self._values
        ):
            self._env.set_attributes(values)  # type: ignore[attr-defined]
            self._values = values
