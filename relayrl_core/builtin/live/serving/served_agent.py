"""An `Agent` behind a server's own protocol."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

from relayrl_core import Action, ConfigSource, Experience, InputError, Model, Policy, RelayError, Spaces
from relayrl_core.builtin.live.activity.history import LONGEST_SECONDS
from relayrl_core.builtin.live.agent.agent import Agent
from relayrl_core.builtin.live.agent.decisions import ledger_path
from relayrl_core.builtin.live.serving import uploads
from relayrl_core.builtin.live.serving.steering import RECENT_SECONDS, Steering
from relayrl_core.builtin.live.tables import AgentConfig


class ServedAgent(Agent):
    """Adds what a server needs: to describe and steer the agent, and to store each request before it answers."""

    def __init__(self, config: ConfigSource) -> None:
        super().__init__(config)
        self._start_serving()

    def restart(self, config: ConfigSource | None = None) -> None:
        super().restart(config)
        self._steering.close()
        self._start_serving()

    def _start_serving(self) -> None:
        try:
            if (learner := self._state.outputs.learner) is not None:
                learner.start_on_saved_models()
            self._steering = Steering(self._life)
        except BaseException:
            super().shutdown()
            raise

    @property
    def spaces(self) -> Spaces:
        """The model's spaces. Waits for the first model."""
        actor = self._life.deciding().actor
        with actor.lock:
            return actor.prepare().spaces

    @property
    def model(self) -> Model | None:
        """The model that `decide` uses. None if the model is on an inference server."""
        return self._life.deciding().actor.handle.model

    @property
    def policy(self) -> Policy | None:
        """The opened form of `model`, with its version. The policy's `source` is the model itself."""
        handle = self._life.deciding().actor.handle
        return None if handle.remote else handle.policy

    @property
    def most_steps(self) -> int | None:
        """The most steps that one call of `add_steps` takes. None without a learner."""
        return None if (learner := self._state.outputs.learner) is None else learner.frame_steps

    @functools.cached_property
    def _uploads(self) -> uploads.Uploads:
        beside = ledger_path(self._state.config)
        return uploads.Uploads(self._state.outputs, beside and beside.with_name(uploads.FILE_NAME))

    def add_steps(self, client: str, number: int, parts: Sequence[Experience]) -> Callable[[], bool]:
        """Takes steps that a client chose, and returns once they would survive a kill. Call it from one thread.

        A client's numbers rise from 1, and one that is not above its last is a repeat, which changes nothing.
        The function that is returned says whether the learner has caught up with these steps.
        """
        self.check_recording()
        self._uploads.add(client, number, parts)
        learner = self._state.outputs.learner
        return (lambda: True) if learner is None else learner.watch_progress()

    def shutdown(self) -> None:
        if (opened := self.__dict__.pop("_uploads", None)) is not None:
            opened.numbers.close()
        self._steering.close()
        super().shutdown()

    def store(self) -> None:
        """Returns once every decision and reward so far would survive a kill."""
        self._life.deciding().pass_on()
        learner = self._state.outputs.learner
        if learner is not None and self._state.config.choice("transport") is not None:
            learner.store()

    def withdraw(self) -> set[Action]:
        """After `store` has failed, drops the decisions that were not stored. Returns their actions, to be refused."""
        return self._life.deciding().withdraw()

    @property
    def learning_fault(self) -> str | None:
        """Why nothing is being learned, in words that give no path or address away. None without a learner."""
        return None if (learner := self._steering.learner) is None else learner.state()[1]

    def check_started(self) -> None:
        """Raises what has kept the learner from starting, such as a checkpoint that does not fit the config."""
        learner = self._state.outputs.learner
        if learner is not None and learner.client.failure is not None and not learner.client.has_model:
            raise learner.client.failure

    def status(self, seconds: float = RECENT_SECONDS) -> dict[str, Any]:
        """The model, the pin, the learner, and what was decided, earned and refused in the last `seconds`."""
        if not 0 < seconds <= LONGEST_SECONDS:
            raise InputError(f"seconds: it must be above 0 and at most {LONGEST_SECONDS}, not {seconds:g}.")
        return self._steering.status(seconds)

    def count_refusal(self, reason: str) -> None:
        """`reason` is one of a few plain words, such as "422"."""
        self._steering.activity.add_refusal(reason)

    def set_pin(self, steps: int | Literal["latest"] | None, share: float = 1.0) -> dict[str, Any] | None:
        """Acts on the run's model of that many steps, also after a restart, and describes the pin. None unpins.

        With a `share` below 1, the pin is only for that share of the decisions' keys.
        """
        if not 0 < share <= 1:
            raise InputError(f"share: it must be above 0 and at most 1, not {share:g}.")
        if steps is None:
            self._steering.pins.remove()
        else:
            self._steering.pins.put(steps, share)
        return self._steering.describe_pin()

    def check_recording(self) -> None:
        """Raises what keeps new experience from being stored, also where an `Agent` would wait for its learner."""
        outputs = self._state.outputs
        outputs.routers.raise_failure()
        if self._life.decisions is not None and (failure := self._life.decisions.failure) is not None:
            raise RelayError(str(failure))
        if (learner := outputs.learner) is None:
            return
        if learner.client.failure is not None:
            raise RelayError(str(learner.client.failure))
        table = self._state.config[AgentConfig]
        if table.when_full != "drop" and learner.metrics.get("queue_megabytes", 0) >= table.queue_megabytes:
            raise RelayError(
                "The queue to the learner is full. Bring the learner back, or raise agent.queue_megabytes."
            )
