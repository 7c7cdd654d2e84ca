"""An `Agent` behind a server's own protocol."""

from relayrl_core.agent.agent import Agent
from relayrl_core.data.spaces import Spaces
from relayrl_core.model.model import Model


class ServedAgent(Agent):
    """It also has what a server needs to describe it, and to answer for what it has taken."""

    @property
    def spaces(self) -> Spaces:
        """Waits for the first model."""
        actor = self._deciding().actor
        with actor.lock:
            return actor.prepare().spaces

    @property
    def model(self) -> Model | None:
        """The one that `decide` uses. None if it is on an inference server."""
        return self._deciding().actor.handle.model

    def store(self) -> None:
        """Returns once every decision and reward so far would survive a kill."""
        self._deciding().pass_on()
        if (learner := self._state.outputs.learner) is not None and self._state.config.transport is not None:
            learner.store()
