"""Bayesian logistic regression on crossed features, which sets its own regularisation.

The target is the reward, scaled to lie between 0 and 1. It need not be a click: the loss is then a
quasi-likelihood, whose `dispersion` is 1 for clicks, and less for rewards that are less noisy.
"""

from collections.abc import Mapping

import attrs
import numpy as np

from relayrl_algo_bandit.axes import Axes
from relayrl_algo_bandit.crossed import Crossed
from relayrl_core import Array, Floats

_MOST_NEWTON_STEPS, _CONJUGATE_STEPS = 6, 4
_INTERCEPT_VARIANCE, _LEAST_DISPERSION = 100.0, 1e-5
_PRIOR_COUNT = 2.0
"""The first guess of a group's variance counts as much as this many weights that the data have settled."""
_GROUPS = (np.s_[1:, :1], np.s_[:1, 1:], np.s_[1:, 1:])
"""The weights of the context alone, of the option alone, and of their products. Each group has one prior variance."""


def sigmoid(scores: Floats) -> Floats:
    result: Floats = 1 / (1 + np.exp(-scores.clip(-30, 30)))
    return result


def loss(scores: Floats, targets: Floats) -> float:
    softplus = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
    return float((softplus - targets * scores).sum(dtype=np.float64))


def dispersion(scores: Floats, targets: Floats, settled: float = 0.0) -> float:
    """The targets' variance around their means, as a share of a click's. `settled` weights were fitted to them."""
    squares = float(np.square(targets - sigmoid(scores)).sum()) / max(1 - settled / len(targets), 0.05)
    return max(
        (squares + 1e-12) / (squares + 1e-12 + float((targets * (1 - targets)).sum())), _LEAST_DISPERSION
    )


@attrs.frozen(eq=False)
class Prior:
    """What is believed before any data: the weights, and a first guess of each group's variance around them."""

    weights: Array
    variances: Array

    @classmethod
    def vague(cls, sizes: tuple[int, int], has_fixed_actions: bool) -> "Prior":
        """Each group then moves a score by about 1. Of fixed actions' features only one is set at a time."""
        contexts, options = max(sizes[0], 1), 1 if has_fixed_actions else sizes[1]
        return cls(
            np.zeros((1 + sizes[0], 1 + sizes[1])), 1 / np.array([contexts, options, contexts * options])
        )


@attrs.frozen(eq=False)
class Fit:
    """The most probable weights, and how unsure they are."""

    weights: Array
    prior_variances: Array
    """For each group, as the data have corrected the first guess."""
    context_axes: Axes
    option_axes: Axes
    variances: Array
    """Of each weight on those axes, where the weights are nearly independent (as in EKFAC, arXiv:1806.03884)."""

    @classmethod
    def before_data(cls, prior: Prior) -> "Fit":
        axes = (Axes.unturned(size - 1) for size in prior.weights.shape)
        variances = _by_weight(prior.variances, prior.weights.shape)
        return cls(prior.weights, prior.variances, next(axes), next(axes), variances)

    @property
    def option_variances(self) -> Array:
        """`variances` without the weights that move every option's score alike."""
        return self.variances * (np.arange(self.variances.shape[1]) > 0)

    def state(self, name: str) -> dict[str, Array]:
        arrays = {f"{name}.{key}": getattr(self, key) for key in ("weights", "prior_variances", "variances")}
        return arrays | self.context_axes.state(f"{name}.context") | self.option_axes.state(f"{name}.option")

    @classmethod
    def restore(cls, arrays: Mapping[str, Array], name: str) -> "Fit":
        weights, prior, variances = (
            arrays[f"{name}.{key}"] for key in ("weights", "prior_variances", "variances")
        )
        context, option = (Axes.restore(arrays, f"{name}.{side}") for side in ("context", "option"))
        return cls(weights, prior, context, option, variances)


def _by_weight(variances: Array, shape: tuple[int, ...]) -> Array:
    spread = np.full(shape, _INTERCEPT_VARIANCE)
    for group, variance in zip(_GROUPS, variances, strict=True):
        spread[group] = variance
    return spread


def refit(last: Fit, prior: Prior, data: Crossed, targets: Floats) -> Fit:
    """Newton's method, from the `last` fit. It changes `data`, by putting that on the new fit's axes."""
    scores = data.scores(last.weights)
    context_axes, option_axes = data.principal_axes(_slopes(scores))
    data.turn(context_axes, option_axes)
    # How far the weights are from the prior's, on the new axes.
    change = option_axes.weights_onto(context_axes.weights_onto(last.weights - prior.weights).T).T
    prior_variances = _by_weight(last.prior_variances, change.shape)
    settled = float((1 - last.variances / prior_variances).clip(0).sum())
    noise = dispersion(scores, targets, settled)
    penalty = noise / prior_variances
    for _ in range(_MOST_NEWTON_STEPS):
        slopes = _slopes(scores)
        curvature = data.total(slopes, squared=True)
        gradient = data.total(sigmoid(scores) - targets) + penalty * change
        step = _solve(data, slopes, penalty, curvature, -gradient)
        change, scores = _descend(change, step, penalty, scores, data.scores(step), targets)
        if -(gradient * step).sum() < 0.5 * noise * max(
            settled, 1
        ):  # The step was within the weights' own noise.
            break
    variances = _most_likely_variances(change, curvature / (curvature + penalty), prior)
    weights = prior.weights + option_axes.weights_from(context_axes.weights_from(change).T).T
    posterior = 1 / (curvature / noise + 1 / _by_weight(variances, change.shape))
    return Fit(weights, variances, context_axes, option_axes, posterior)


def _slopes(scores: Floats) -> Floats:
    means = sigmoid(scores)
    return means * (1 - means) + np.float32(1e-9)


def _solve(data: Crossed, slopes: Floats, penalty: Array, curvature: Array, wanted: Array) -> Array:
    """The Newton step, by conjugate gradients. The Hessian is nearly its diagonal, so a few are enough."""
    step, diagonal = np.zeros_like(wanted), curvature + penalty
    direction = wanted / diagonal
    size = (wanted * direction).sum()
    for _ in range(_CONJUGATE_STEPS):
        bent = data.total(slopes * data.scores(direction)) + penalty * direction
        if (bend := (direction * bent).sum()) <= 1e-20:
            break
        step, wanted = step + size / bend * direction, wanted - size / bend * bent
        before, size = size, (wanted**2 / diagonal).sum()
        direction = wanted / diagonal + size / before * direction
    return step


def _descend(
    change: Array, step: Array, penalty: Array, scores: Floats, moves: Floats, targets: Floats
) -> tuple[Array, Floats]:
    """The weights and scores after the largest share of `step`, of 1, 1/2, 1/4..., that lowers the penalised loss."""
    before = loss(scores, targets) + (penalty * change**2).sum() / 2
    for halvings in range(12):
        weights, moved = change + step / 2**halvings, scores + moves / np.float32(2**halvings)
        if loss(moved, targets) + (penalty * weights**2).sum() / 2 <= before:
            return weights, moved
    return change, scores


def _most_likely_variances(change: Array, settled: Array, prior: Prior) -> Array:
    """MacKay's update (Bayesian Interpolation, 1992). `settled` says how far the data decide each weight, 0 to 1."""
    squares = np.array([np.square(change[group]).sum() for group in _GROUPS])
    counts = np.array([settled[group].sum() for group in _GROUPS])
    return np.asarray((squares + _PRIOR_COUNT * prior.variances) / (counts + _PRIOR_COUNT))
