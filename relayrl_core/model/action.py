"""What a request for an action returns."""

from typing import Any

import attrs

from relayrl_core.data.arrays import Array
from relayrl_core.data.steps import Step


@attrs.define(eq=False)
class Action:
    value: Any
    """Ready for `env.step`."""
    output: Array
    """The model's first output for this observation."""
    version: int
    """The version of the model that chose the action."""
    _step: Step | None = attrs.field(default=None, repr=False)

    @property
    def log_prob(self) -> float | None:
        """The action's log-probability. None if the action was not sampled, but taken as the best."""
        log_probs = None if self._step is None else self._step.log_probs()
        return None if log_probs is None else log_probs.item()
