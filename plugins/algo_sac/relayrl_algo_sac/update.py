"""SAC's gradient step, and the weights that it moves."""

from collections.abc import Mapping

import numpy as np

from relayrl_algo_sac.arrays import Array
from relayrl_algo_sac.config import SacConfig
from relayrl_algo_sac.loss import Loss
from relayrl_algo_sac.networks import Networks
from relayrl_algo_sac.replay import Replay
from relayrl_algo_sac.temperatures import Temperatures
from relayrl_backend_torch import Adam, Compute, Encoder
from relayrl_core import Head


class Update:
    def __init__(
        self, config: SacConfig, head: Head, encoder: Encoder, compute: Compute, rng: np.random.Generator
    ) -> None:
        self._config, self._head, self._rng = config, head, rng
        self.networks = networks = Networks(head, encoder, config.network, compute, rng)
        self.temperatures = Temperatures(config, head, compute)
        self._actor_adam = Adam(networks.actor_weights, name="adam.actor")
        self._critic_adam = Adam(networks.critic_weights, name="adam.critics")
        self._adams = (self._actor_adam, self._critic_adam, self.temperatures.adam)
        self.loss: Loss
        if compute.tuned:
            from relayrl_algo_sac.tuned_loss import TunedLoss

            self.loss = TunedLoss(head, encoder.features, networks, config.gamma)
        else:
            from relayrl_algo_sac.general_loss import GeneralLoss

            self.loss = GeneralLoss(head, encoder, networks, config.gamma)

    def step(self, replay: Replay, progress: float) -> dict[str, float]:
        """Learns from one minibatch, and returns its figures."""
        config, head = self._config, self._head
        rate, temperatures = config.learning_rate(progress), self.temperatures(progress)
        steps = replay.sample(config.batch_size, self._rng, config.priority_beta(progress))
        noise = self._rng.standard_normal((2, config.batch_size, head.parameters), np.float32)
        self.loss.load(steps)

        errors = self.loss.differentiate_critics(noise[0], temperatures)
        self._critic_adam.step(rate)
        actor_loss, entropies = self.loss.differentiate_actor(noise[1], temperatures)
        self._actor_adam.step(rate)
        self.temperatures.learn(entropies, steps.masks, rate)
        if self._critic_adam.steps % config.target_update_interval == 0:
            self.networks.move_targets(config.tau)
        if config.prioritized:
            replay.reprioritize(steps.slots, np.abs(errors).mean(axis=0))

        critic_loss = 0.5 * float(np.vdot(steps.weights * errors, errors)) / config.batch_size
        figures = {"critic_loss": critic_loss, "actor_loss": actor_loss, "learning_rate": rate}
        if head.parameters:
            figures |= {"entropy": entropies.parameters, "ent_coef": temperatures.parameters}
        if head.logits:
            figures |= {"choice_entropy": entropies.choice, "choice_ent_coef": temperatures.choice}
        return figures | {"gradient_steps": self._critic_adam.steps}

    def state(self) -> dict[str, Array]:
        networks = self.networks
        arrays = networks.actor_weights.arrays() | networks.critic_weights.arrays()
        arrays |= {f"target.{name}": array for name, array in networks.target_weights.arrays().items()}
        for adam in self._adams:
            arrays |= adam.state()
        return arrays | self.temperatures.weights.arrays()

    def take_weights(self, arrays: Mapping[str, Array]) -> None:
        networks = self.networks
        for weights in (networks.actor_weights, networks.critic_weights, self.temperatures.weights):
            weights.load(arrays)
        networks.target_weights.load(
            {name.removeprefix("target."): a for name, a in arrays.items() if name.startswith("target.")}
        )

    def take_moments(self, arrays: Mapping[str, Array]) -> None:
        for adam in self._adams:
            adam.restore(arrays)
