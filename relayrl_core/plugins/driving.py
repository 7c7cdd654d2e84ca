"""How a plugin takes part in a run: by feeding it steps, or by being called as it goes on."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import relayrl_core as core

MakeEnv = Callable[[], Any]
"""A user's function that makes one environment, in place of `env.id`."""
Pool = dict[int, Mapping[str, "core.Model"]]
"""A run's earlier models that its actors play against, by the step count at which each was saved."""


class Feed(Protocol):
    """Where a run's steps come from. A feed is opened before the run's folder is made."""

    @property
    def task(self) -> "core.Task": ...

    def feed(self, run: "core.Run", stopped: Callable[[], bool]) -> None:
        """Calls `run.ready` once, and then `run.add` until `run.trainer.finished` or `stopped()`."""

    def close(self) -> None: ...


class Callback:
    """Override what you need. Raise a `ConfigError` from `__init__` to stop the run before it has a folder."""

    def on_begin(self) -> None:
        """The run's folder now holds its config and first model. Open here whatever `close` has to release."""

    def on_ready(self) -> None:
        """The feed's environments are open, and no step is taken yet. `relayrl check` calls only this method."""

    def on_steps(self) -> None:
        """The learner has been given more steps. A feed that is waiting for steps also causes this call."""

    def on_idle(self) -> None:
        """The feed is waiting for steps."""

    def on_report(self, report: "core.Report") -> None:
        """The run has made a report, which `on_progress` gets next."""

    def on_replacing(self) -> None:
        """The saved model and checkpoint are about to be replaced by newer ones."""

    def on_end(self) -> None:
        """The run is saved for the last time."""

    def close(self) -> None:
        """The run is over, however it ended."""

    def origin(self) -> Mapping[str, Any]:
        """What to add to the `origin` of each model that is saved."""
        return {}

    def waiting_steps(self) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        """Counters and arrays for the checkpoint to hold beside the learner's state, as `Checkpoint.rollout`."""
        return {}, {}
