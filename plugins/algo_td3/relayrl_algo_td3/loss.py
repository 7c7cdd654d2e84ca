"""TD3's losses: algorithm 1 of Fujimoto et al. 2018, arXiv:1802.09477. Actions have bounds of ±1."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import relayrl_nets as nets
from relayrl_algo_td3.config import Td3Config
from relayrl_nets import Network, Steps, Tensor


class Networks(NamedTuple):
    actor: Network
    encoder: Network
    """The critics share it."""
    critics: Sequence[Network]

    def values(self, observations: Tensor, actions: Tensor, count: int | None = None) -> list[Tensor]:
        """Of the first `count` critics, or all: each [rows]."""
        inputs = nets.cat([self.encoder(observations), actions], 1)
        return [critic(inputs)[:, 0] for critic in self.critics[:count]]


def critic_loss(
    config: Td3Config, networks: Networks, targets: Networks, steps: Steps
) -> tuple[Tensor, list[Tensor]]:
    """The weighted mean squared error, summed over the critics, and each one's errors."""
    noise = (config.target_policy_noise * steps.noise).clamp(
        -config.target_noise_clip, config.target_noise_clip
    )
    actions = (targets.actor(steps.next_observations) + noise).clamp(-1, 1)
    future = functools.reduce(lambda a, b: a.minimum(b), targets.values(steps.next_observations, actions))
    wanted = nets.bootstrap(steps, config.gamma, future)
    errors = [value - wanted for value in networks.values(steps.observations, steps.actions)]
    return (steps.weights * sum(error.square() for error in errors)).mean(), errors


def actor_loss(networks: Networks, steps: Steps, anchor: Tensor | None) -> Tensor:
    """`anchor` adds the distance from the replay's actions."""
    actions = networks.actor(steps.observations)
    (value,) = networks.values(steps.observations, actions, 1)
    if anchor is None:
        return -value.mean()
    return anchor * value.abs().mean().detach() * (actions - steps.actions).square().mean() - value.mean()
