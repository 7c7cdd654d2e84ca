"""Pieces of losses: what a `Head` does in NumPy, as tensors that have gradients, and targets for critics."""

import math
from typing import Any

from relayrl_core import Head
from relayrl_nets.tensors.functions import Tensor, softplus, where

LOG_STD_RANGE = (-20.0, 2.0)
"""Of a `squashed` head."""
MASKED = -1e9
"""The logit of what a mask forbids. Minus infinity would make an entropy term 0 * inf."""
_HALF_LOG_TAU = 0.5 * math.log(math.tau)


def masked(scores: Tensor, masks: Tensor | None) -> Tensor:
    """Logits or values, [rows, options], with those that `masks` forbid very low, but finite."""
    return scores if masks is None else where(masks, scores, MASKED)


def log_prob_and_entropy(
    head: Head, outputs: Tensor, samples: Tensor, masks: Tensor | None = None, log_std: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Both [rows], under a `gaussian` head whose logits and means are `outputs`.

    `samples` and `masks` are a `Batch`'s. A head with parameters needs their `log_std`.
    """
    log_prob: Tensor = 0
    entropy: Tensor = 0
    for index, group in enumerate(head.groups):
        log_probs = masked(outputs[:, group], None if masks is None else masks[:, group]).log_softmax(1)
        log_prob = log_probs.gather(1, samples[:, index, None].long())[:, 0] + log_prob
        entropy = -(log_probs.exp() * log_probs).sum(1) + entropy
    if head.parameters:
        if log_std is None:
            raise TypeError("A head with continuous parameters needs log_std.")
        noise = (samples[:, len(head.choices) :] - outputs[:, head.logits :]) * (-log_std).exp()
        log_width = (log_std + _HALF_LOG_TAU).sum(-1)
        log_prob = -0.5 * noise.square().sum(1) - log_width + log_prob
        entropy = (log_width + 0.5 * head.parameters + entropy).expand_as(log_prob)
    return log_prob, entropy


def squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A draw in (-1, 1), [rows, parameters], and its log density, [rows]. `noise` is standard normal."""
    log_std = log_std.clamp(*LOG_STD_RANGE)
    drawn = mean + log_std.exp() * noise
    # log(1 - tanh(u)^2) is 2 (log 2 - u - softplus(-2u)), a form that stays finite for large u.
    minus_twice = -2 * drawn
    fixed = -0.5 * noise.square() - (_HALF_LOG_TAU + 2 * math.log(2))
    return drawn.tanh(), (fixed - log_std - minus_twice + 2 * softplus(minus_twice)).sum(1)


def huber(errors: Tensor) -> Tensor:
    """Half the square within ±1, and linear beyond."""
    inner = errors.clamp(-1, 1).detach()
    return inner * (errors - 0.5 * inner)


def quantile_loss(quantiles: Tensor, targets: Tensor, levels: Tensor) -> Tensor:
    """Equation 10 of Dabney et al. 2018, arXiv:1710.10044, as a mean over all pairs: [rows].

    `quantiles` is [rows, N], `targets` [rows, M], and `levels` [N] says which quantile each is.
    """
    errors = targets.unsqueeze(1) - quantiles.unsqueeze(2)
    return ((levels.unsqueeze(1) - (errors < 0).float()).abs() * huber(errors)).mean((1, 2))


def bootstrap(steps: Any, gamma: float, future: Tensor) -> Tensor:
    """The target for steps from a replay, given the value that they led to: [rows], or [rows, quantiles]."""

    def fitted(column: Tensor) -> Tensor:
        return column.unsqueeze(1) if future.ndim == 2 else column

    discount = gamma if (own := getattr(steps, "discounts", None)) is None else fitted(own)
    # A truncated episode still had a future, so only termination drops it.
    return (fitted(steps.rewards) + discount * future.masked_fill(fitted(steps.terminated), 0)).detach()
