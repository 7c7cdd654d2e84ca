"""The `Environment` that the provider builds."""

import contextlib
from collections.abc import Mapping

from relayrl_core import ConfigError, Context, GymnasiumVector
from relayrl_env_rsl_rl.config import RslRlConfig
from relayrl_env_rsl_rl.opening import keeping_random_state
from relayrl_env_rsl_rl.vector import SimulatorVector


class RslRlEnvironment(GymnasiumVector):
    def __init__(self, config: RslRlConfig, context: Context) -> None:
        with contextlib.ExitStack() as opened:
            opened.enter_context(keeping_random_state())
            self._vector = SimulatorVector(config, context)
            opened.callback(self._vector.close)
            super().__init__(self._vector)
            self._opened = opened.pop_all()

    def take_metrics(self) -> dict[str, list[float]]:
        return self._vector.logged.take()

    def set_attributes(self, values: Mapping[str, float]) -> None:
        outer = self._vector.simulator
        for name, value in values.items():
            # A wrapper may pass reading on to the simulator within, but not writing.
            owners = [each for each in (getattr(outer, "unwrapped", outer), outer) if hasattr(each, name)]
            if not owners:
                raise ConfigError(
                    f'env.schedules.{name} cannot be set, since the simulator has no attribute "{name}". '
                    "Check the name."
                )
            setattr(owners[0], name, value)

    def render(self) -> tuple[None, float]:
        """The interface has no pictures."""
        return None, 30

    def close(self) -> None:
        self._opened.close()
