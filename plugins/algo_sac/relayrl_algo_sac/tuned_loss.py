"""The gradients of SAC's losses, written out. Tests hold them to those of `general_loss.py`.

Arrays and symbols here are [features, rows]. What an action space lacks is None.
"""

import math

import attrs
import numpy as np

from relayrl_algo_sac.arrays import Floats
from relayrl_algo_sac.loss import HALF_LOG_TAU, LOG_STD_RANGE, Pair
from relayrl_algo_sac.networks import Networks
from relayrl_algo_sac.replay import Minibatch
from relayrl_backend_torch import Features, Kernel, Symbol, TunedMlp
from relayrl_core import Head

Results = tuple[list[Symbol], dict[str, Symbol]]


@attrs.frozen(eq=False)
class _Draw:
    """What the actor does in some states. Without a choice, there is one option, and it is certain."""

    probs: Symbol
    log_probs: Symbol
    log_density: Symbol
    critic_inputs: Symbol
    parameters: Symbol
    offset: Symbol
    """From the mean to the draw, before tanh."""
    unclamped: Symbol
    """1 where the log standard deviation is within its range."""


class TunedLoss:
    def __init__(self, head: Head, features: Features, networks: Networks, gamma: float) -> None:
        self._head, self._features, self._gamma = head, features, gamma
        self._actor = TunedMlp(networks.actor, networks.actor_weights)
        self._critics = [TunedMlp(critic, networks.critic_weights) for critic in networks.critics]
        self._targets = [TunedMlp(critic, networks.target_weights) for critic in networks.critics]
        self._critics_kernel = Kernel(networks.critic_weights, self._critics_gradients)
        self._actor_kernel = Kernel(networks.actor_weights, self._actor_gradients)

    def load(self, steps: Minibatch) -> None:
        self._steps, self._inputs = steps, self._features(steps.observations).T

    def differentiate_critics(self, noise: Floats, temperatures: Pair) -> Floats:
        head, steps = self._head, self._steps
        actions = steps.actions.T
        return self._critics_kernel(
            np.concatenate([self._inputs, actions[len(head.choices) :]]),
            np.arange(head.logits)[:, None] == actions[0] if head.logits else None,
            steps.rewards,
            self._gamma * ~steps.terminated,
            steps.weights / len(noise),
            self._features(steps.next_observations).T,
            None if steps.next_masks is None else steps.next_masks.T,
            noise.T,
            temperatures.choice,
            temperatures.parameters,
        )

    def differentiate_actor(self, noise: Floats, temperatures: Pair) -> tuple[float, Pair]:
        allowed = None if self._steps.masks is None else self._steps.masks.T
        terms = self._actor_kernel(
            self._inputs, allowed, noise.T, temperatures.choice, temperatures.parameters, 1 / len(noise)
        )
        loss, *entropies = terms.mean(axis=1).tolist()
        return loss, Pair(*entropies)

    def _critics_gradients(
        self,
        inputs: Symbol,
        chosen: Symbol | None,
        rewards: Symbol,
        discounts: Symbol,
        shares: Symbol,
        next_inputs: Symbol,
        next_allowed: Symbol | None,
        noise: Symbol,
        choice_temperature: Symbol,
        temperature: Symbol,
    ) -> Results:
        draw = self._draw(next_inputs, self._actor.forward(next_inputs).outputs, next_allowed, noise)
        first, second = (target.forward(draw.critic_inputs).outputs for target in self._targets)
        value = (draw.probs * (first.minimum(second) - choice_temperature * draw.log_probs)).sum()
        target = rewards + discounts * (value - temperature * draw.log_density)
        errors = []
        gradients: dict[str, Symbol] = {}
        for critic in self._critics:
            valued = critic.forward(inputs)
            errors.append((valued.outputs if chosen is None else (valued.outputs * chosen).sum()) - target)
            delta = shares * errors[-1]
            gradients |= valued.gradients(delta if chosen is None else chosen * delta)
        return errors, gradients

    def _actor_gradients(
        self,
        inputs: Symbol,
        allowed: Symbol | None,
        noise: Symbol,
        choice_temperature: Symbol,
        temperature: Symbol,
        share: Symbol,
    ) -> Results:
        head, acted = self._head, self._actor.forward(inputs)
        draw = self._draw(inputs, acted.outputs, allowed, noise)
        first, second = (critic.forward(draw.critic_inputs) for critic in self._critics)
        costs = choice_temperature * draw.log_probs - first.outputs.minimum(second.outputs)
        cost = (draw.probs * costs).sum()
        deltas = [draw.probs * (costs - cost)] if head.logits else []
        if head.parameters:
            by_first = draw.probs * (first.outputs <= second.outputs)
            slope = first.input_gradient(by_first) + second.input_gradient(draw.probs - by_first)
            # The log density's derivative is 2 tanh(u) by the draw u, and -1 more by log_std.
            by_draw = 2 * temperature * draw.parameters
            by_draw -= slope[-head.parameters :] * (1 - draw.parameters * draw.parameters)
            deltas += [by_draw, (by_draw * draw.offset - temperature) * draw.unclamped]
        terms = [
            cost + temperature * draw.log_density,
            -(draw.probs * draw.log_probs).sum(),
            -draw.log_density,
        ]
        return terms, acted.gradients(Symbol.join(deltas) * share)

    def _draw(self, inputs: Symbol, outputs: Symbol, allowed: Symbol | None, noise: Symbol) -> _Draw:
        head, zeros = self._head, 0 * outputs[:1]
        log_probs = outputs[: head.logits].log_softmax(allowed) if head.logits else zeros
        means_end = head.logits + head.parameters
        log_std = outputs[means_end:].maximum(LOG_STD_RANGE[0]).minimum(LOG_STD_RANGE[1])
        offset = log_std.exp() * noise
        drawn = outputs[head.logits : means_end] + offset
        parameters, size = drawn.tanh(), drawn.abs()
        # log(1 - tanh(u)^2), in a form that stays finite for large u.
        log_slope = 2 * (math.log(2) - size - (1 + (-2 * size).exp()).log())
        log_density = (-0.5 * noise * noise - log_std - HALF_LOG_TAU - log_slope).sum()
        return _Draw(
            probs=log_probs.exp(),
            log_probs=log_probs,
            log_density=log_density if head.parameters else zeros,
            critic_inputs=Symbol.join([inputs, parameters]) if head.parameters else inputs,
            parameters=parameters,
            offset=offset,
            unclamped=(log_std - outputs[means_end:]).abs() <= 0,
        )
