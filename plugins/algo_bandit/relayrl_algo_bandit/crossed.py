"""Sums over the products of a context's features with an option's, worked out without storing the products.

Each side has a first feature that is always 1. So a matrix of weights, [1 + context, 1 + option], holds the
intercept at [0, 0], each side's own effects in the first column and row, and the products' weights in the rest.
"""

import numpy as np

from relayrl_algo_bandit.axes import Axes
from relayrl_algo_bandit.features import Pairs
from relayrl_core import Array, Floats


def _with_ones(values: Floats) -> Floats:
    """From [rows, features] to [1 + features, rows], along which NumPy sums quickest."""
    result = np.ones((1 + values.shape[1], len(values)), np.float32)
    result[1:] = values.T
    return result


class Crossed:
    """The crossed features of some `pairs`. `actions` is the number of fixed actions, if the options are those."""

    def __init__(self, pairs: Pairs, actions: int) -> None:
        self._contexts, self._actions = _with_ones(pairs.contexts), actions
        self._is_indexed = pairs.options.ndim == 1
        self._options = pairs.options + 1 if self._is_indexed else _with_ones(pairs.options)

    def scores(self, weights: Array, squared: bool = False) -> Floats:
        """For each row, its crossed features times `weights`. With `squared`, the squares of those features."""
        contexts, options = self._sides(squared)
        weights = weights.astype(np.float32)
        if self._is_indexed:
            return np.asarray(weights[:, 0] @ contexts + (weights.take(options, 1) * contexts).sum(0))
        return np.asarray(((weights.T @ contexts) * options).sum(0))

    def total(self, factors: Floats, squared: bool = False) -> Array:
        """The sum of the rows' crossed features, each row times its factor. It has the shape of the weights."""
        contexts, options = self._sides(squared)
        if not self._is_indexed:
            return np.asarray(contexts @ (options * factors).T, np.float64)
        totals = np.array([np.bincount(options, row, 1 + self._actions) for row in contexts * factors])
        totals[:, 0] = totals.sum(1)
        return totals

    def _sides(self, squared: bool) -> tuple[Floats, Array]:
        if not squared:
            return self._contexts, self._options
        return np.square(self._contexts), self._options if self._is_indexed else np.square(self._options)

    def principal_axes(self, importance: Floats) -> tuple[Axes, Axes]:
        """The context's and the option's, with the rows weighted by `importance`. Fixed actions stay as they are."""
        options = (
            Axes(np.zeros(self._actions)) if self._is_indexed else Axes.of(self._options[1:], importance)
        )
        return Axes.of(self._contexts[1:], importance), options

    def turn(self, context_axes: Axes, option_axes: Axes) -> None:
        """Puts the features on those axes."""
        self._contexts[1:] = context_axes.place(self._contexts[1:])
        if not self._is_indexed:
            self._options[1:] = option_axes.place(self._options[1:])
