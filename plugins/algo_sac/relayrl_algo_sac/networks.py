"""The actor, the twin critics with their targets, and the temperatures."""

import math
from collections.abc import Callable, Sequence
from typing import Any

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
    clipped: bool = True
    """Whether a value is the lower of the twins', and not their mean."""
    statistics: Sequence[Any] = ((), ())
    """Each twin's, for batch normalisation."""

    def measured(self, steps: nets.Steps, taken: Tensor | None, following: Tensor | None) -> "Critics":
        """These critics, with batch statistics over the steps and their next steps together.

        The `following` parameters come from the present actor, and the `taken` ones from earlier actors. Statistics
        of the two apart would value the same action differently in a target and in its prediction (Bhatt et al.
        2024, arXiv:1902.05605).
        """
        batches = self._inputs(steps.observations, taken), self._inputs(steps.next_observations, following)
        return attrs.evolve(self, statistics=[twin.measure(*batches) for twin in self.twins])

    def held(self) -> "Critics":
        """With statistics that no gradient passes through, for the actor's loss."""
        held = [[(mean.detach(), scale.detach()) for mean, scale in own] for own in self.statistics]
        return attrs.evolve(self, statistics=held)

    def _inputs(self, observations: Tensor, parameters: Tensor | None) -> Tensor:
        features = self.encoder(observations)
        return features if parameters is None else nets.cat([features, parameters], 1)

    def __call__(self, observations: Tensor, parameters: Tensor | None) -> list[Tensor]:
        inputs = self._inputs(observations, parameters)
        values = [twin(inputs, own) for twin, own in zip(self.twins, self.statistics, strict=True)]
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
        outputs, inputs = max(head.logits, 1) * count, parts.encoder.size + head.parameters
        twins = [
            parts.network(
                name, outputs, inputs=inputs, scheme="uniform", batch_norm=config.batch_norm, encoded=True
            )
            for name in ("critic1", "critic2")
        ]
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
