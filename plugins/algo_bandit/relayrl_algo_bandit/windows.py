"""Follows a world that drifts: regressions on windows of several lengths, mixed by how well each has foretold."""

from collections.abc import Callable, Mapping

import numpy as np

from relayrl_algo_bandit.crossed import Crossed
from relayrl_algo_bandit.regression import Fit, Prior, dispersion, loss, refit, sigmoid
from relayrl_core import Array, Floats

_SHORTEST, _RATIO = 400, 3
_STALE_SHARE, _IDLE_SHARE = 0.02, 0.15
"""A window is fitted again once this share of its rows is new. One that has hardly any say waits for the second."""
_MEMORY = 3000
"""A window's record fades over this many decisions."""
_MOST_DEFICIT = 10.0
"""No window falls further behind the best in log-likelihood, so that any can take over soon after a change."""


class Windows:
    def __init__(self, prior: Prior, capacity: int) -> None:
        self.prior, self.lengths = prior, [capacity]
        """How many of the newest decisions each window holds, longest first."""
        while self.lengths[-1] >= _SHORTEST * _RATIO:
            self.lengths.append(self.lengths[-1] // _RATIO)
        self.fits = [Fit.before_data(prior)] * len(self.lengths)
        self._unseen = np.zeros(len(self.lengths), np.int64)
        """For each window, how many rows have come since it was fitted."""
        self._deficits = np.zeros(len(self.lengths))

    @property
    def shares(self) -> Array:
        """Each window's say. Among those with equal records, a longer one has more, since it has less noise."""
        odds = np.exp(-self._deficits - np.arange(len(self.lengths)))
        return np.asarray(odds / odds.sum())

    @property
    def leader(self) -> Fit:
        return self.fits[int(self.shares.argmax())]

    @property
    def weights(self) -> Array:
        return np.asarray(sum(share * fit.weights for share, fit in zip(self.shares, self.fits, strict=True)))

    def judge(self, fresh: Crossed, targets: Floats) -> None:
        """Scores the windows on decisions that none of them has been fitted to."""
        noise = dispersion(fresh.scores(self.weights), targets)
        losses = np.array([_loss_at_best_level(fresh.scores(fit.weights), targets) for fit in self.fits])
        deficits = self._deficits * np.exp(-len(targets) / _MEMORY) + losses / noise
        self._deficits = np.minimum(deficits - deficits.min(), _MOST_DEFICIT)

    def outdate(self) -> None:
        """Has the next `update` fit every window."""
        self._unseen = np.array(self.lengths)

    def update(self, new: int, held: int, newest: Callable[[int], tuple[Crossed, Floats]]) -> None:
        """Fits the windows that are due after `new` rows. `newest(n)` gives the last n of the `held` rows."""
        self._unseen += new
        for index, (length, share) in enumerate(zip(self.lengths, self.shares, strict=True)):
            if index and length >= held:  # It has the same rows as the longest window.
                self.fits[index], self._unseen[index] = self.fits[0], self._unseen[0]
            elif self._unseen[index] >= min(length, held) * (_STALE_SHARE if share > 0.05 else _IDLE_SHARE):
                self.fits[index] = refit(self.fits[index], self.prior, *newest(min(length, held)))
                self._unseen[index] = 0

    def state(self) -> dict[str, Array]:
        arrays = {"windows.unseen": self._unseen.copy(), "windows.deficits": self._deficits}
        arrays |= {"prior.weights": self.prior.weights, "prior.variances": self.prior.variances}
        for index, fit in enumerate(self.fits):
            arrays |= fit.state(f"window{index}")
        return arrays

    def restore(self, arrays: Mapping[str, Array]) -> None:
        self.prior = Prior(arrays["prior.weights"], arrays["prior.variances"])
        # With another `buffer_size` there may be more windows, and those begin as copies of the shortest.
        saved = np.minimum(np.arange(len(self.lengths)), len(arrays["windows.unseen"]) - 1)
        self.fits = [Fit.restore(arrays, f"window{index}") for index in saved]
        self._unseen, self._deficits = arrays["windows.unseen"][saved], arrays["windows.deficits"][saved]


def _loss_at_best_level(scores: Floats, targets: Floats) -> float:
    """The loss after a shift of all the scores. A change that lifts every option alike is no reason to forget."""
    means = sigmoid(scores)
    shift = (targets - means).sum() / ((means * (1 - means)).sum() + 1)
    return loss(scores + np.float32(np.clip(shift, -2, 2)), targets)
