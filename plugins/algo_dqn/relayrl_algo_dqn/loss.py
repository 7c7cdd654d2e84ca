"""DQN's loss (Mnih et al. 2015).

Its forms are double (van Hasselt et al. 2016, arXiv:1509.06461), dueling (Wang et al. 2016, arXiv:1511.06581)
and quantile (Dabney et al. 2018, arXiv:1710.10044).
"""

import relayrl_nets as nets
from relayrl_algo_dqn.config import DqnConfig
from relayrl_nets import Network, Steps, Tensor


def action_values(config: DqnConfig, outputs: Tensor) -> Tensor:
    """From a network's outputs to [rows, options, quantiles]. A plain value is one quantile."""
    count = config.n_quantiles or 1
    values = outputs.reshape(-1, outputs.shape[1] // count, count)
    if config.dueling:
        state, advantages = values[:, :1], values[:, 1:]
        return state + advantages - advantages.mean(1, keepdim=True)
    return values


def q_loss(
    config: DqnConfig, q: Network, target: Network, steps: Steps, levels: Tensor
) -> tuple[Tensor, Tensor]:
    """The weighted mean loss, and each step's error, [rows]. `levels` say which quantiles are learned."""

    def chosen(values: Tensor, options: Tensor) -> Tensor:
        return values.gather(1, options.unsqueeze(2).expand(-1, 1, values.shape[2]))[:, 0]

    future = action_values(config, target(steps.next_observations))
    judged = action_values(config, q(steps.next_observations)).detach() if config.double else future
    best = nets.masked(judged.mean(2), steps.next_masks).argmax(1, keepdim=True)
    wanted = nets.bootstrap(steps, config.gamma, chosen(future, best))
    values = chosen(action_values(config, q(steps.observations)), steps.actions.long())
    errors = (values - wanted).mean(1)
    losses = (
        config.n_quantiles * nets.quantile_loss(values, wanted, levels)
        if config.n_quantiles
        else nets.huber(errors)
    )
    return (steps.weights * losses).mean(), errors
