"""The actor, the twin critics and their targets."""

import numpy as np

from relayrl_backend_torch import Compute, Mlp, NetworkConfig, Parameters
from relayrl_core import Head


class Networks:
    """The actor gives the choice's logits, then the parameters' means and log standard deviations.

    A critic sees the features and the parameters, and gives a value for each option of the choice.
    Without a choice there is one option.
    """

    def __init__(
        self, head: Head, features: int, config: NetworkConfig, compute: Compute, rng: np.random.Generator
    ) -> None:
        self.actor = Mlp("actor", features, head.logits + 2 * head.parameters, config)
        self.critics = [
            Mlp(f"critic{n}", features + head.parameters, max(head.logits, 1), config) for n in (1, 2)
        ]
        self.actor_weights = Parameters(self.actor.initial(rng, scheme="uniform"), compute)
        first, second = (critic.initial(rng, scheme="uniform") for critic in self.critics)
        self.critic_weights = Parameters(first | second, compute)
        self.target_weights = Parameters(first | second, compute)

    def move_targets(self, tau: float) -> None:
        """Polyak averaging, in place."""
        targets, critics = self.target_weights.values, self.critic_weights.values
        targets -= critics
        targets *= 1 - tau
        targets += critics
