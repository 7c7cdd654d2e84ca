"""Discounted sums over trajectories that lie end to end, and reward normalisation."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relayrl_core import Batch
from relayrl_nets.arrays import Flags, Floats
from relayrl_nets.networks.moments import RunningMoments
from relayrl_nets.replay.streams import Streams, stream_keys

_CLIP = 10.0
_MEAN_SHARE = 0.2
# An actor may vanish in mid-episode. Beyond this many, the longest silent is forgotten.
_MOST_STREAMS = 1 << 16


def discounted_sums(terms: NDArray[Any], last: Flags, discount: float) -> NDArray[Any]:
    """`result[s] = terms[s] + discount * result[s + 1]`, except where `last`. All are [S]."""
    return _chained_sums(terms.copy(), np.where(last, 0, terms.dtype.type(discount)))


def _chained_sums(sums: NDArray[Any], carry: NDArray[Any]) -> NDArray[Any]:
    """Adds `carry[s]` times the new `sums[s + 1]` to each `sums[s]`. Both arrays are overwritten."""
    # Each pass doubles how far a step looks ahead, so the loop runs log2(longest) times.
    span = 1
    while span < len(carry) and carry.any():
        sums[:-span] += carry[:-span] * sums[span:]
        carry[:-span] *= carry[span:]
        span *= 2
    return sums


class RewardScaler:
    """Divides rewards by the running standard deviation of the discounted return so far.

    The divisor is at least a fifth of the mean return's size. Otherwise rewards that are all far from zero, as
    with one-step episodes that pay 100 ± 1, would all be clipped to the same value.
    """

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self.moments = RunningMoments(1, "returns")
        self._mean_share = _MEAN_SHARE
        self._carried: dict[bytes, float] = {}
        """The return at which each stream's episode was cut."""

    def __call__(self, batch: Batch) -> Floats:
        """Updates the moments, then returns the batch's rewards, scaled and clipped to ±10."""
        last = batch.last_rows
        first = last + 1 - batch.lengths
        ages = np.arange(len(batch)) - np.repeat(first, batch.lengths)
        returns = discounted_sums(batch.rewards[::-1].astype(np.float64), ages[::-1] == 0, self._gamma)[::-1]
        before = self._carry_over(batch, returns[last])
        returns += np.repeat(before, batch.lengths) * self._gamma ** (ages + 1)
        self.moments.update(returns[:, None])
        return self.scale(batch.rewards)

    def _carry_over(self, batch: Batch, earned: NDArray[Any]) -> NDArray[Any]:
        """The return of each trajectory's episode before it. `earned` is each trajectory's own.

        A stream may have several trajectories in the batch, of which each may go on from the one before.
        """
        keys, previous, is_newest, order = Streams.of(batch.stream_ids)
        is_cut, goes_on = ~(batch.terminated | batch.truncated), batch.first_steps > 0
        # Only a stream's first trajectory finds anything stored.
        stored = np.fromiter(map(self._carried.pop, keys, itertools.repeat(0.0)), float) * goes_on
        follows, decay = goes_on & (previous >= 0) & is_cut[previous], self._gamma**batch.lengths
        ends, backwards = np.empty(len(keys)), order[::-1]
        ends[backwards] = _chained_sums((earned + decay * stored)[backwards], (decay * follows)[backwards])
        self._carried.update(itertools.compress(zip(keys, ends.tolist(), strict=True), is_cut & is_newest))
        if (excess := len(self._carried) - _MOST_STREAMS) > 0:
            self._carried = dict(itertools.islice(self._carried.items(), excess, None))
        return np.where(follows, ends[previous], stored)

    def scale(self, rewards: Floats) -> Floats:
        divisor = np.maximum(self.moments.std, self._mean_share * np.abs(self.moments.mean))
        return (rewards / divisor).clip(-_CLIP, _CLIP).astype(np.float32)

    def state(self) -> dict[str, NDArray[Any]]:
        return self.moments.state() | {
            "returns.mean_share": np.array([self._mean_share]),
            "returns.streams": np.frombuffer(b"".join(self._carried), np.uint8).reshape(-1, 16),
            "returns.carried": np.array(list(self._carried.values()), np.float64),
        }

    def restore_scale(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Takes the scale that saved critics learned with, but not the episodes that were under way."""
        self.moments.restore(arrays)
        # Critics that were saved without this entry learned with the standard deviation alone.
        self._mean_share = float(arrays.get("returns.mean_share", [0.0])[0])

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self.restore_scale(arrays)
        streams = stream_keys(arrays["returns.streams"])
        self._carried = dict(zip(streams, arrays["returns.carried"].tolist(), strict=True))
