"""An `Agent` behind a server's own protocol."""

import functools
from collections.abc import Callable, Sequence

from relayrl_core import Action, Experience, Model, Policy, RelayError, Spaces
from relayrl_core.builtin.live.agent.agent import Agent
from relayrl_core.builtin.live.agent.decisions import ledger_path
from relayrl_core.builtin.live.link.receiver import SILENCE_SECONDS
from relayrl_core.builtin.live.serving import uploads
from relayrl_core.builtin.live.tables import AgentConfig


class ServedAgent(Agent):
    """Adds what a server needs: to describe the agent, and to store each request safely before it answers."""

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
        if (learner := self._state.outputs.learner) is None:
            return None
        client = learner.client
        if client.failure is not None:
            return "the learner has failed"
        if (terms := client.sender.terms) is None:
            return "the learner has not answered yet"
        if terms.draining:
            return "the learner has finished"
        if (silence := client.silence) > SILENCE_SECONDS:
            return f"the learner has not answered for {silence:.0f} s"
        return None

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
