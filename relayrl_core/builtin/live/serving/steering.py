"""What an operator sees of a served agent, and its pin."""

import math
import time
from typing import Any

import attrs

from relayrl_core import ModelError, RunFolder
from relayrl_core.builtin.live.activity.counters import Activity
from relayrl_core.builtin.live.activity.metrics import ActivityMetrics
from relayrl_core.builtin.live.agent.handles import ModelHandle
from relayrl_core.builtin.live.agent.key_share import KeyShare
from relayrl_core.builtin.live.agent.lifecycle import Lifecycle
from relayrl_core.builtin.live.serving.learner_status import LearnerStatus
from relayrl_core.builtin.live.serving.pins import Pin, Pins
from relayrl_core.builtin.live.tables import AgentConfig
from relayrl_core.builtin.live.watcher import Ticker, steps_of

RECENT_SECONDS = 600
"""The time that the monitors' figures cover."""


class Steering:
    def __init__(self, life: Lifecycle) -> None:
        self._life, outputs = life, life.state.outputs
        self.activity, self._metrics = Activity(), ActivityMetrics()
        self.learner = None if outputs.learner is None else LearnerStatus(outputs.learner)
        config = life.state.config.with_folder(None)
        table, out = config[AgentConfig], config.run.out
        assert out is not None
        run = out if table.learn or table.model is None else table.model
        self.pins = Pins(
            RunFolder(run.parent if run.name in ("model", "best") else run), out / "pin", self._use
        )
        outputs.activity, outputs.further_metrics = self.activity, self._flat_metrics
        if outputs.learner is not None:
            outputs.learner.client.ask_for_returns(self.activity.add_returns)
        self.close = Ticker("steering", lambda: 1.0, self._tick).stop

    def _tick(self) -> None:
        self.activity.gather()
        self.pins.follow()
        if self.learner is not None:
            self.learner.measure_lag()

    def _use(self, pin: Pin | None) -> None:
        """A model that does not fit changes nothing. The lock keeps a decision from seeing half of the change."""
        decisions = self._life.deciding()
        with self._life.changing() as state, decisions.actor.lock:
            if pin is not None and state.config[AgentConfig].inference != "local":
                raise ModelError("The model is on the inference server. Change agent.model there instead.")
            share = None
            if pin is not None and pin.share < 1:
                handle = ModelHandle(None, follows=False, policy=decisions.actor.handle.policy)
                policy = state.team.sole.open_for([handle], pin.model)[handle]
                share = KeyShare(attrs.evolve(policy, version=pin.model.version), pin.share)
            state.team.pin(pin.model if pin is not None and share is None else None, list(self._life.actors))
            decisions.key_share = share
        if pin is not None:
            self.activity.add_pin(int(pin.model.id, 16))

    def describe_pin(self) -> dict[str, Any] | None:
        if (pin := self.pins.pin) is None:
            return None
        model = pin.model
        version = model.version if pin.share < 1 else self._describe_model()["version"]
        return {
            "steps": steps_of(model),
            "id": model.id,
            "version": version,
            "share": pin.share,
            "since": pin.since,
        }

    def _describe_model(self) -> dict[str, Any]:
        policy = self._life.deciding().actor.handle.policy
        return {
            "id": f"{policy.model_id:016x}" if policy and policy.model_id else None,
            "version": policy.version if policy else -1,
        }

    def status(self, seconds: float) -> dict[str, Any]:
        return {
            "time": time.time(),
            "started": self.activity.began,
            "model": self._describe_model(),
            "pin": self.describe_pin(),
            "earlier": self.pins.earlier(),
            "learner": self.learner and self.learner.describe(),
            **self.activity.describe(seconds, with_periods=True),
            "stats": {name: value for name, value in self._life.metrics().items() if math.isfinite(value)},
        }

    def _flat_metrics(self) -> dict[str, float]:
        recent = self.activity.describe(RECENT_SECONDS, with_periods=False)
        metrics = self._metrics.flatten(recent) | self.activity.totals()
        pin = self.pins.pin
        metrics["pinned_share"] = 0 if pin is None else pin.share
        if self.learner is not None:
            learner = self.learner.describe()
            metrics |= {
                "learning": int(learner["state"] == "learning"),
                "lag_seconds": learner["lag_seconds"],
            }
        return metrics
