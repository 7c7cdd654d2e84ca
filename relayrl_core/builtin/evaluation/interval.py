"""A 95% interval for a weighted mean, which holds with rare rewards and with uneven weights."""

import math

import numpy as np

from relayrl_core import Array

_DRAWS = 40_000


def interval(weights: Array, returns: Array) -> tuple[float, float]:
    """`weights` are each episode's ratio of probabilities, the model's to the logger's.

    Each end supposes that the log lacks, by chance, one heavy episode with the worst or the best return,
    as in Fay and Feuer 1997 (Statistics in Medicine 16). With equal weights and returns of 0 or 1, that is
    the Clopper-Pearson interval.
    """
    worst, best = _possible_returns(returns)
    # The weights should average 1. Any shortfall beyond their noise is weight on episodes too rare to be logged.
    lacking = len(weights) - weights.sum() - 2 * weights.std() * math.sqrt(len(weights))
    shares = np.append(weights, max(weights.max(), lacking))
    shares /= shares.sum()
    scaled = (returns - worst) / (best - worst)
    low, high = (_quantile(shares, np.append(scaled, end), level) for end, level in ((0, 0.025), (1, 0.975)))
    return worst + low * (best - worst), worst + high * (best - worst)


def _possible_returns(returns: Array) -> tuple[float, float]:
    worst, best = float(returns.min()), float(returns.max())
    if worst == best:  # Equal returns show no scale. If all are 0, assume rewards of 0 or 1, like clicks.
        return (min(worst, 0), max(best, 0)) if best else (0, 1)
    # A sample's range falls short of the true one. Returns that keep to one side of 0 are taken to do so always.
    gap = (best - worst) / (len(returns) - 1)
    return max(worst - gap, 0 if worst >= 0 else -np.inf), min(best + gap, 0 if best <= 0 else np.inf)


def _quantile(shares: Array, values: Array, level: float) -> float:
    """A quantile of the beta distribution with the Bayesian bootstrap's mean and variance, for values in [0, 1]."""
    mean = float(shares @ values)
    variance = float(shares**2 @ (values - mean) ** 2 / (1 + shares @ shares))
    if not (0 < mean < 1 and variance > 1e-200):
        return mean
    size = mean * (1 - mean) / variance - 1
    return float(np.quantile(np.random.default_rng(0).beta(mean * size, (1 - mean) * size, _DRAWS), level))
