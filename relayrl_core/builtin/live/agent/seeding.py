"""Keeps an agent's trained model from being replaced by a learner's untrained one."""

import logging
from collections.abc import Mapping

from relayrl_core import Model, RelayError
from relayrl_core.builtin.live.link.payloads import seed_message
from relayrl_core.builtin.live.link.sender import Sender, Terms
from relayrl_core.builtin.live.watcher import steps_of


class Seeding:
    """An untrained learner is sent the agent's models to start from: the given models, or an earlier learner's."""

    def __init__(self, given: Mapping[str, Model]) -> None:
        self._trained = {} if all(model.untrained for model in given.values()) else given
        """The models in use, unless they are untrained."""
        self._steps = max(map(steps_of, given.values()), default=0)
        self._lineages = {model.origin.get("run") for model in given.values()} - {None}
        self._followed: str | None = None
        """The id of the learner's process whose models the agent takes."""
        self._refused: str | None = None

    def admits(self, models: Mapping[str, Model], sender: Sender) -> bool:
        """Whether to act on the learner's `models`. Raises if the first learner's models would undo training."""
        terms = sender.terms
        assert terms is not None  # A sender takes no model before it has terms.
        if self._trained and terms.run != self._followed and not self._holds(models):
            if terms.untrained and not terms.seed_refusal:
                sender.offer_seed(seed_message(self._trained))
                return False
            if (objection := self._reason_to_refuse(terms)) is not None:
                self._refuse(terms, objection)
                return False
        self._followed, self._trained = terms.run, {} if terms.untrained else models
        self._steps = max(self._steps, terms.own_steps)
        self._lineages = {terms.lineage}
        return True

    def _holds(self, models: Mapping[str, Model]) -> bool:
        return {model.id for model in models.values()} == {model.id for model in self._trained.values()}

    def _reason_to_refuse(self, terms: Terms) -> str | None:
        if terms.untrained:
            return f"is untrained, and cannot start from this agent's model. {terms.seed_refusal}"
        if terms.own_steps < 0 or terms.lineage in self._lineages or terms.own_steps >= self._steps:
            return None
        return (
            f"did not start from this agent's model, and has had {terms.own_steps:,} steps, where that model "
            f"has had {self._steps:,}."
        )

    def _refuse(self, terms: Terms, objection: str) -> None:
        problem = (
            f"The training server's run {objection} To learn on from the agent's model, start the server with a new "
            "run.out and the [algorithm] that trained the model. To act on the server's model instead, "
        )
        if self._followed is None:
            raise RelayError(problem + "leave out model= and agent.model.")
        if terms.run != self._refused:
            logging.getLogger("relayrl").error("%scall agent.restart. The agent keeps its model.", problem)
        self._refused = terms.run
