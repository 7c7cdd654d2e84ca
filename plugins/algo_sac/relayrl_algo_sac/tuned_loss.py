"""SAC's losses with their gradients written out. Arrays here are [features, rows]."""

import math
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from relayrl_algo_sac.arrays import Flags, Floats
from relayrl_algo_sac.loss import HALF_LOG_TAU, LOG_STD_RANGE, MASKED, Pair
from relayrl_algo_sac.networks import Networks
from relayrl_algo_sac.replay import Minibatch
from relayrl_backend_torch import Features, TunedMlp
from relayrl_core import Head

Twice = Callable[[Callable[[int], Any]], tuple[Any, Any]]
_NARROW_SHARE = 0.8  # With more rows than this, picking them out costs more than it saves.


@attrs.frozen(eq=False)
class _Draw:
    """What the actor does in some states."""

    probs: Floats
    log_probs: Floats
    parameters: Floats
    log_density: Floats
    offset: Floats
    """From the mean to the draw, before tanh."""
    unclamped: Flags
    """Where the log standard deviation is within its range."""


class TunedLoss:
    def __init__(
        self, head: Head, features: Features, networks: Networks, gamma: float, twice: Twice
    ) -> None:
        """`twice` runs a job for each of the twin critics."""
        self._head, self._features, self._gamma, self._twice = head, features, gamma, twice
        self._actor = TunedMlp(networks.actor, networks.actor_weights)
        self._next_actor = TunedMlp(networks.actor, networks.actor_weights)
        self._critics = [TunedMlp(critic, networks.critic_weights) for critic in networks.critics]
        self._targets = [TunedMlp(critic, networks.target_weights) for critic in networks.critics]

    def load(self, steps: Minibatch) -> None:
        self._steps, self._count = steps, len(steps.rewards)
        self._inputs = self._features(steps.observations).T
        self._next_inputs = self._features(steps.next_observations).T
        self._chunks = TunedMlp.chunks(0, self._count)
        self._outputs: Floats | None = None
        """The actor's, if the critics' step has already made that pass. It moves no weight of the actor's."""

    def differentiate_critics(self, noise: Floats, temperatures: Pair) -> Floats:
        errors = np.empty((2, self._count), np.float32)
        for rows in self._chunks:
            self._critics_chunk(noise, temperatures, rows, errors[:, rows])
        return errors

    def _critics_chunk(self, noise: Floats, temperatures: Pair, rows: slice, errors: Floats) -> None:
        steps, choices = self._steps, len(self._head.choices)
        if len(self._chunks) == 1:
            passes = ((self._next_actor, self._next_inputs), (self._actor, self._inputs))
            outputs, self._outputs = self._twice(lambda i: passes[i][0].forward(passes[i][1]))
        else:
            outputs = self._next_actor.forward(self._next_inputs[:, rows])
        draw = self._draw(outputs, steps.next_masks, noise, rows)
        following = np.concatenate([self._next_inputs[:, rows], draw.parameters])
        inputs = np.concatenate([self._inputs[:, rows], steps.actions[rows, choices:].T])
        twins = self._twice(lambda i: (self._targets[i].forward(following), self._critics[i].forward(inputs)))
        smaller = np.minimum(twins[0][0], twins[1][0])
        value = (draw.probs * (smaller - temperatures.choice * draw.log_probs)).sum(0)
        value -= temperatures.parameters * draw.log_density
        target = steps.rewards[rows] + self._gamma * np.where(steps.terminated[rows], 0, value)

        taken = (steps.actions[rows, 0].astype(np.intp), np.arange(len(target))) if choices else 0
        deltas = np.zeros((2, *smaller.shape), np.float32)
        for (_, values), error, delta in zip(twins, errors, deltas, strict=True):
            np.subtract(values[taken], target, error)
            delta[taken] = steps.weights[rows] / self._count * error
        self._twice(lambda i: self._critics[i].backward(deltas[i], add=rows.start > 0))

    def differentiate_actor(self, noise: Floats, temperatures: Pair) -> tuple[float, Pair]:
        head = self._head
        loss = choice_entropy = log_density = 0.0
        for rows in self._chunks:
            outputs = self._actor.forward(self._inputs[:, rows]) if self._outputs is None else self._outputs
            self._outputs = None
            draw = self._draw(outputs, self._steps.masks, noise, rows)
            first, second = self._values(np.concatenate([self._inputs[:, rows], draw.parameters]))
            costs = temperatures.choice * draw.log_probs - np.minimum(first, second)
            cost = (draw.probs * costs).sum(axis=0)
            deltas = [draw.probs * (costs - cost)] if head.logits else []
            if head.parameters:
                slope = self._slope(draw.probs, first <= second)
                # The log density's derivative is 2 tanh(u) by the draw u, and -1 more by log_std.
                by_draw = 2 * temperatures.parameters * draw.parameters
                by_draw -= slope * (1 - np.square(draw.parameters))
                deltas += [by_draw, (by_draw * draw.offset - temperatures.parameters) * draw.unclamped]
            self._actor.backward(np.concatenate(deltas) / self._count, add=rows.start > 0)
            loss += float(cost.sum())
            choice_entropy -= float(np.vdot(draw.probs, draw.log_probs))
            log_density += float(draw.log_density.sum())
        loss += temperatures.parameters * log_density
        return loss / self._count, Pair(choice_entropy / self._count, -log_density / self._count)

    def _values(self, inputs: Floats) -> tuple[Floats, Floats]:
        return self._twice(lambda i: self._critics[i].forward(inputs))

    def _slope(self, probs: Floats, first_is_smaller: Flags) -> Floats:
        """The gradient of the expected smaller value by the parameters, after the critics' forward pass."""
        count = self._head.parameters

        def through(index: int) -> Floats:
            critic, smaller = self._critics[index], ~first_is_smaller if index else first_is_smaller
            # A row passes through a critic only where that is the smaller one: often half of them.
            rows = np.flatnonzero(smaller.any(axis=0))
            if len(rows) > _NARROW_SHARE * probs.shape[1]:
                return critic.input_gradient(probs * smaller)[-count:]
            slope = np.zeros((count, probs.shape[1]), np.float32)
            if len(rows):
                critic.keep(rows)
                slope[:, rows] = critic.input_gradient((probs * smaller).take(rows, axis=1))[-count:]
            return slope

        first, second = self._twice(through)
        total: Floats = first + second
        return total

    def _draw(self, outputs: Floats, masks: Flags | None, noise: Floats, rows: slice) -> _Draw:
        head = self._head
        if head.logits:
            logits = outputs[: head.logits]
            if masks is not None:
                logits = np.where(masks[rows].T, logits, np.float32(MASKED))
            logits = logits - logits.max(axis=0)
            log_probs = logits - np.log(np.exp(logits).sum(axis=0))
        else:
            log_probs = np.zeros((1, outputs.shape[1]), np.float32)
        means_end, noise = head.logits + head.parameters, noise[rows].T
        log_std = np.minimum(np.maximum(outputs[means_end:], LOG_STD_RANGE[0]), LOG_STD_RANGE[1])
        offset = np.exp(log_std) * noise
        drawn = outputs[head.logits : means_end] + offset
        # log(1 - tanh(u)^2), in a form that stays finite for large u.
        size = np.abs(drawn)
        log_slope = 2 * (math.log(2) - size - np.log1p(np.exp(-2 * size)))
        log_density = (-0.5 * np.square(noise) - log_std - HALF_LOG_TAU - log_slope).sum(axis=0)
        unclamped = log_std == outputs[means_end:]
        return _Draw(np.exp(log_probs), log_probs, np.tanh(drawn), log_density, offset, unclamped)
