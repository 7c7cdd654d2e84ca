"""Decides whether a learner's models may replace those that the agent was given."""

import logging
from collections.abc import Mapping

from relayrl_core.link.sender import Terms
from relayrl_core.model.model import SOLE_POLICY, Model


class Seeding:
    def __init__(self, given: Mapping[str, Model]) -> None:
        self._given = given.get(SOLE_POLICY)

    def admits(self, models: Mapping[str, Model], terms: Terms | None) -> bool:
        model, given, self._given = next(iter(models.values())), self._given, None
        untrained = terms is not None and (model.version == 0 if terms.untrained is None else terms.untrained)
        if given is not None and untrained and given.id != model.id:
            logging.getLogger("relayrl").warning(
                "The learner's model is untrained, and replaces the one that this agent was given. To learn on "
                "from that one, start a new run with run.start_from set to it. To keep acting on it, call agent.pin."
            )
        return True
