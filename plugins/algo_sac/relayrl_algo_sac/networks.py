"""The actor, the twin critics and their targets."""

import numpy as np

from relayrl_backend_torch import Compute, Encoder, Mlp, NetworkConfig, Parameters
from relayrl_core import Head

CRITICS = "critics"
"""The name of the encoder that both critics use."""


class Networks:
    """The actor gives the choice's logits, then the parameters' means and log standard deviations.

    A critic sees the features and the parameters, and gives a value for each option of the choice.
    Without a choice there is one option. The actor has its own encoder, and the critics share another.
    """

    def __init__(
        self, head: Head, encoder: Encoder, config: NetworkConfig, compute: Compute, rng: np.random.Generator
    ) -> None:
        self.actor = Mlp("actor", encoder.size, head.logits + 2 * head.parameters, config)
        self.critics = [
            Mlp(f"critic{n}", encoder.size + head.parameters, max(head.logits, 1), config) for n in (1, 2)
        ]
        actor = self.actor.initial(rng, scheme="uniform") | encoder.initial(self.actor.name, rng)
        first, second = (critic.initial(rng, scheme="uniform") for critic in self.critics)
        critics = first | second | encoder.initial(CRITICS, rng)
        self.actor_weights = Parameters(actor, compute)
        self.critic_weights, self.target_weights = Parameters(critics, compute), Parameters(critics, compute)

    def move_targets(self, tau: float) -> None:
        """Polyak averaging, in place."""
        targets, critics = self.target_weights.values, self.critic_weights.values
        targets -= critics
        targets *= 1 - tau
        targets += critics
