"""SAC's losses: equations 3, 5, 7 and 18 of Haarnoja et al. 2018, arXiv:1812.05905.

An action is at most one choice, and some continuous parameters. Each part has its own temperature T. With
parameters `a` drawn from the actor and `p` its probabilities for the choice, a state's soft value is

    V(s) = sum_k p_k min(Q1, Q2)(s, a)_k + T_choice entropy(p) - T_parameters log density(a)

Critics that are not `clipped` give their mean in place of the minimum. With quantile critics (Kuznetsov et al. 2020,
arXiv:2005.04269), the minimum gives way to their mean for the actor, and in a target to all but the highest of
their quantiles.
"""

import math
from typing import NamedTuple

import relayrl_nets as nets
from relayrl_algo_sac.networks import Critics
from relayrl_core import Head
from relayrl_nets import Network, Steps, Tensor


class Pair(NamedTuple):
    """Something for each part of an action. What the action space lacks is None."""

    choice: Tensor
    parameters: Tensor


def draw_parameters(head: Head, outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Continuous parameters from the actor's `outputs`, and their log density."""
    means_end = head.logits + head.parameters
    return nets.squashed_gaussian(outputs[:, head.logits : means_end], outputs[:, means_end:], noise)


def with_statistics(head: Head, actor: Network, steps: Steps, *critics: Critics) -> list[Critics]:
    """Each of `critics`, ready to normalise by this minibatch."""
    taken = following = None
    if head.parameters:
        taken = steps.actions[:, len(head.choices) :]
        following = draw_parameters(head, actor(steps.next_observations), steps.next_noise)[0].detach()
    return [each.measured(steps, taken, following) for each in critics]


def soft_value(
    head: Head,
    actor: Network,
    critics: Critics,
    observations: Tensor,
    masks: Tensor,
    noise: Tensor,
    temperatures: Pair,
    quantiles: bool = False,
) -> tuple[Tensor, Pair]:
    """V, [rows], or its `quantiles`, and the entropies in it. `noise` is the normal draw behind the parameters."""
    outputs = actor(observations)
    parameters = choice_entropy = entropy = None
    if head.parameters:
        parameters, log_density = draw_parameters(head, outputs, noise)
        entropy = -log_density
    first, second = critics(observations, parameters)
    if quantiles:
        values = nets.cat([first, second], 2).sort(2).values[:, :, : 2 * first.shape[2] - critics.dropped]
    elif critics.levels is not None:
        values = (first + second).mean(2) * 0.5
    else:
        values = first.minimum(second) if critics.clipped else (first + second) * 0.5
    bonus: Tensor = 0 if entropy is None else temperatures.parameters * entropy
    if head.logits:
        log_probs = nets.masked(outputs[:, : head.logits], masks).log_softmax(1)
        probs = log_probs.exp()
        choice_entropy = -(probs * log_probs).sum(1)
        value = ((probs.unsqueeze(2) if quantiles else probs) * values).sum(1)
        bonus = temperatures.choice * choice_entropy + bonus
    else:
        value = values[:, 0]
    return value + (bonus.unsqueeze(1) if quantiles else bonus), Pair(choice_entropy, entropy)


def critic_loss(
    head: Head,
    actor: Network,
    critics: Critics,
    targets: Critics,
    steps: Steps,
    gamma: float,
    temperatures: Pair,
) -> tuple[Tensor, list[Tensor]]:
    """Half the weighted mean squared error, summed over the critics, and each one's errors, [rows]."""
    quantiles = critics.levels is not None
    future, _ = soft_value(
        head,
        actor,
        targets,
        steps.next_observations,
        steps.next_masks,
        steps.next_noise,
        temperatures,
        quantiles,
    )
    values = critics(steps.observations, steps.actions[:, len(head.choices) :] if head.parameters else None)
    if head.logits:
        chosen = steps.actions[:, :1].long()
        chosen = chosen.unsqueeze(2).expand(-1, 1, values[0].shape[2]) if quantiles else chosen
        values = [each.gather(1, chosen) for each in values]
    target = nets.bootstrap(steps, gamma, future)
    if critics.levels is None:
        errors = [each[:, 0] - target for each in values]
        return 0.5 * (steps.weights * sum(error.square() for error in errors)).mean(), errors
    losses = [nets.quantile_loss(each[:, 0], target, critics.levels()) for each in values]
    return 0.5 * (steps.weights * sum(losses)).mean(), [
        each[:, 0].mean(1) - target.mean(1) for each in values
    ]


def actor_loss(
    head: Head,
    actor: Network,
    critics: Critics,
    steps: Steps,
    temperatures: Pair,
    anchor: Tensor | None = None,
) -> tuple[Tensor, Pair]:
    """Minus the mean soft value, and the mean entropies. `anchor` adds the distance from the replay's actions."""
    value, entropies = soft_value(
        head, actor, critics, steps.observations, steps.masks, steps.noise, temperatures
    )
    loss = -value.mean()
    if anchor is not None:
        outputs, distance = actor(steps.observations), 0
        if head.logits:
            log_probs = nets.masked(outputs[:, : head.logits], steps.masks).log_softmax(1)
            distance = -log_probs.gather(1, steps.actions[:, :1].long()).mean()
        if head.parameters:
            means = outputs[:, head.logits : head.logits + head.parameters].tanh()
            distance = (means - steps.actions[:, len(head.choices) :]).square().mean() + distance
        loss = loss + anchor * value.abs().mean().detach() * distance
    return loss, Pair(*(None if each is None else each.mean() for each in entropies))


def temperature_loss(
    head: Head,
    log_temperatures: Pair,
    entropies: Pair,
    masks: Tensor,
    choice_share: float,
    target_entropy: Tensor,
) -> Tensor:
    """Each temperature rises while its entropy is below its target, and falls while it is above."""
    loss: Tensor = 0
    if head.logits:
        # A target beyond what the masks allow would raise the temperature for ever.
        most = math.log(head.logits) if masks is None else masks.float().sum(1).log().mean()
        loss = log_temperatures.choice * (entropies.choice - choice_share * most).detach()
    if head.parameters:
        loss = log_temperatures.parameters * (entropies.parameters - target_entropy).detach() + loss
    return loss
