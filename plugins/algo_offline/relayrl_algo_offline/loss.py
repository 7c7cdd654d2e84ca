"""Behaviour cloning, and implicit Q-learning: equations 5 to 7 of Kostrikov et al. 2021, arXiv:2110.06169."""

import math
from collections.abc import Sequence

import relayrl_nets as nets
from relayrl_algo_offline.config import IqlConfig
from relayrl_core import Head
from relayrl_nets import Network, Steps, Tensor

_LEAST_LOG_STD = -2.0  # A rule has no noise, but whatever learns on from its clone must explore.
_MOST_WEIGHT = 100.0


def cloning_loss(head: Head, policy: Network, steps: Steps, weights: Tensor = 1.0) -> Tensor:
    """Minus the mean log-probability of the data's actions."""
    log_std = policy.weight("log_std")
    log_std = None if log_std is None else log_std.clamp(min=_LEAST_LOG_STD)
    log_prob, _ = nets.log_prob_and_entropy(
        head, policy(steps.observations), steps.actions, steps.masks, log_std
    )
    return -(weights * log_prob).mean()


def iql_losses(
    config: IqlConfig,
    head: Head,
    policy: Network,
    value: Network,
    critics: Sequence[Network],
    targets: Sequence[Network],
    steps: Steps,
) -> dict[str, Tensor]:
    """`critics` and `targets` are each an encoder and then the twins."""

    def q_values(encoder: Network, *twins: Network) -> list[Tensor]:
        inputs = nets.cat([encoder(steps.observations), steps.spread_actions], 1)
        return [twin(inputs)[:, 0] for twin in twins]

    first, second = q_values(*targets)
    advantage = first.minimum(second).detach() - value(steps.observations)[:, 0]
    wanted = nets.bootstrap(steps, config.gamma, value(steps.next_observations)[:, 0])
    # In units of their own spread, so that `beta` suits rewards of any size.
    scaled = (advantage / (advantage.square().mean() + 1e-12).sqrt()).detach()
    weights = (config.beta * scaled).clamp(max=math.log(_MOST_WEIGHT)).exp()
    return {
        "value_loss": ((config.expectile - (advantage < 0).float()).abs() * advantage.square()).mean(),
        "critic_loss": sum((each - wanted).square().mean() for each in q_values(*critics)),
        "loss": cloning_loss(head, policy, steps, weights / weights.mean()),
    }
