"""The actor, the twin critics with their targets, and the temperatures."""

import math
from collections.abc import Callable, Sequence

import attrs
import numpy as np

import relayrl_nets as nets
from relayrl_algo_sac.config import SacConfig, first_temperature
from relayrl_nets import Network, Tensor


@attrs.frozen
class Critics:
    """A critic sees the features and the parameters, and gives a value for each option of the choice.

    Without a choice there is one option. With `levels`, it gives those quantiles of each value.
    """

    encoder: Network
    twins: Sequence[Network]
    levels: Callable[[], Tensor] | None = None
    dropped: int = 0
    """How many of the twins' highest quantiles a target leaves out."""

    def __call__(self, observations: Tensor, parameters: Tensor | None) -> list[Tensor]:
        features = self.encoder(observations)
        inputs = features if parameters is None else nets.cat([features, parameters], 1)
        values = [twin(inputs) for twin in self.twins]
        if self.levels is None:
            return values
        count = self.levels().shape[0]
        return [each.reshape(-1, each.shape[1] // count, count) for each in values]


class Networks:
    """The actor gives the choice's logits, then the parameters' means and log standard deviations."""

    def __init__(self, config: SacConfig, parts: nets.Parts) -> None:
        head = parts.head
        self.actor = parts.policy("actor", scheme="uniform")
        if config.log_std_init is not None and head.parameters:
            last, arrays = f"actor.{len(config.network.hidden)}", self.actor.parameters.arrays()
            arrays[f"{last}.weight"][-head.parameters :] = 0
            arrays[f"{last}.bias"][-head.parameters :] = config.log_std_init
            self.actor.parameters.load(arrays)
        count = config.n_quantiles or 1
        levels = parts.constant((np.arange(count) + 0.5) / count) if config.n_quantiles else None
        sizes = {"outputs": max(head.logits, 1) * count, "inputs": parts.encoder.size + head.parameters}
        twins = [parts.network(f"critic{n}", **sizes, scheme="uniform") for n in (1, 2)]  # type: ignore[arg-type]
        self.critics = Critics(
            parts.network("critics", None), twins, levels, 2 * config.top_quantiles_to_drop_per_net
        )
        first = first_temperature(config.ent_coef) if isinstance(config.ent_coef, str) else 1.0
        self.temperatures = parts.vector("log_temperatures", np.full(2, math.log(first)))
        """The logarithms of the choice's and the parameters'."""
        self.actor_adam = parts.optimizer(self.actor, name="adam.actor")
        self.critic_adam = parts.optimizer(*twins, self.critics.encoder, name="adam.critics")
        self.temperature_adam = parts.optimizer(self.temperatures, name="adam.temperatures")
        self.targets = targets = parts.targets(self.critic_adam)
        self.target_critics = attrs.evolve(
            self.critics, encoder=targets.of(self.critics.encoder), twins=[*map(targets.of, twins)]
        )
