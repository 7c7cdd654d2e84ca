"""Keeps an agent's trained model from being replaced by a learner's untrained one."""

import logging
from collections.abc import Mapping

from relayrl_core.errors import RelayError
from relayrl_core.link.payloads import seed_message
from relayrl_core.link.sender import Terms
from relayrl_core.model.model import Model, origin_of
from relayrl_core.training.lineage import is_untrained, steps_of


class Seeding:
    """An untrained learner is sent the agent's models to start from: those given, or else an earlier learner's."""

    def __init__(self, given: Mapping[str, Model]) -> None:
        self._trained = {} if all(map(is_untrained, given.values())) else given
        """The models in use, unless they are untrained."""
        self._steps = max(map(steps_of, given.values()), default=0)
        self._lineages = {origin_of(model).get("run") for model in given.values()} - {None}
        self._followed: str | None = None
        """The learner's process whose models are taken."""
        self._refused: str | None = None

    def admits(self, models: Mapping[str, Model], terms: Terms | None) -> bool:
        """Whether to act on the learner's `models`. Raises if the agent's first learner would undo the given ones."""
        assert terms is not None  # A sender takes no model before it has terms.
        untrained = terms.version == 0 if terms.untrained is None else terms.untrained
        if self._trained and terms.run != self._followed and not self._holds(models):
            if untrained and terms.lineage is not None and terms.seed_refusal is None:
                terms.offer_seed(seed_message(self._trained))
                return False
            if (objection := self._objection(terms, untrained)) is not None:
                self._refuse(terms, objection)
                return False
        self._followed, self._trained = terms.run, {} if untrained else models
        self._steps = max(self._steps, terms.own_steps or 0)
        self._lineages = {terms.lineage} - {None}
        return True

    def _holds(self, models: Mapping[str, Model]) -> bool:
        return {model.id for model in models.values()} == {model.id for model in self._trained.values()}

    def _objection(self, terms: Terms, untrained: bool) -> str | None:
        # A server without a lineage does not say how far it has come, so one update would pass for training.
        if untrained or (terms.lineage is None and terms.run == self._refused):
            reason = terms.seed_refusal or "It takes no model from a client."
            return f"is untrained, and cannot start from this agent's model. {reason}"
        if terms.own_steps is None or terms.lineage in self._lineages or terms.own_steps >= self._steps:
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
