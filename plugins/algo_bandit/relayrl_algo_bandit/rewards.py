"""The bandit's model of the reward, and how it learns from each new group of decisions."""

from typing import Any

import numpy as np

from relayrl_algo_bandit.config import BanditConfig
from relayrl_algo_bandit.crossed import Crossed
from relayrl_algo_bandit.features import PairFeatures, Pairs
from relayrl_algo_bandit.regression import Prior, sigmoid
from relayrl_algo_bandit.replay import Replay
from relayrl_algo_bandit.residual import BATCH_SIZE, Residual
from relayrl_algo_bandit.windows import Windows
from relayrl_core import Array, Context, Floats, State

_REPLAYS = 64
"""For each new decision, the network learns from this many out of the replay."""


class RewardModel:
    """The expected reward is `low + (high - low) * sigmoid(score)`.

    The score is that of the crossed features, plus the network's. `low` and `high` are the extreme rewards so far.
    """

    def __init__(self, config: BanditConfig, context: Context, features: PairFeatures, capacity: int) -> None:
        self.features, self.replay = features, Replay(capacity)
        self.windows = Windows(Prior.vague(features.sizes, features.candidates is None), capacity)
        self.residual = Residual(config, context, features.sizes)
        self.range: tuple[float, float] | None = None
        self.doubt = 1.0
        """The typical standard deviation of the chosen options' scores."""
        self.inherited = 0
        """How many decisions the weights that it started from are taken to stand for."""

    @property
    def knows_something(self) -> bool:
        """Rewards that are all the same say nothing of which option is better."""
        return self.range is not None and self.range[0] < self.range[1]

    def learn(self, new: Pairs, rewards: Floats) -> dict[str, float] | None:
        self.replay.add(new, rewards)
        self._widen_range(float(rewards.min()), float(rewards.max()))
        if not self.knows_something:
            return None
        with self.residual.parts.compute.learning():
            # New decisions are a fair test, since nothing has been fitted to them yet.
            pairs, targets = self._take(slice(-len(rewards), None))
            fresh, weights = self._cross(pairs), self.windows.weights
            foretold = self.residual.judge(pairs, fresh.scores(weights), targets, float(weights[0, 0]))
            self.windows.judge(fresh, targets)

            self.windows.update(len(rewards), len(self.replay), self._newest)
            leader = self.windows.leader
            fresh.turn(leader.context_axes, leader.option_axes)
            self.doubt = float(np.sqrt(fresh.scores(leader.option_variances, squared=True).mean()))
            window = self._teach_network(len(rewards))
        assert self.range is not None
        error = float(np.sqrt(np.square(sigmoid(foretold) - targets).mean())) * (
            self.range[1] - self.range[0]
        )
        return {
            "reward_error": error,
            "uncertainty": self.doubt,
            "window": window,
            "network_share": self.residual.say,
        }

    def _widen_range(self, lowest: float, highest: float) -> None:
        low, high = self.range or (lowest, highest)
        self.range = (min(low, lowest), max(high, highest))
        if self.range[1] - self.range[0] > 1.01 * (high - low):
            self.windows.outdate()

    def _take(self, rows: slice | Array) -> tuple[Pairs, Floats]:
        """Decisions from the replay: standardised, and with their rewards scaled to lie between 0 and 1."""
        assert self.range is not None
        (pairs, rewards), (low, high) = self.replay.take(rows), self.range
        targets = (rewards.astype(np.float64) - low) / (high - low)
        return self.features.standardize(pairs), targets.astype(np.float32).clip(0, 1)

    def _cross(self, pairs: Pairs) -> Crossed:
        return Crossed(pairs, self.features.sizes[1])

    def _newest(self, count: int) -> tuple[Crossed, Floats]:
        pairs, targets = self._take(slice(-count, None))
        return self._cross(pairs), targets

    def _teach_network(self, new: int) -> float:
        """The network draws from each window by that window's say, so it forgets as the regressions do.

        Returns how many decisions that amounts to.
        """
        rng, shares, weights = self.residual.parts.rng, self.windows.shares, self.windows.weights
        lengths = np.minimum(self.windows.lengths, len(self.replay))
        window = float(np.exp(shares @ np.log(lengths)))
        # A network that was inherited would forget all it knows if it went over its first few decisions as often.
        replays = _REPLAYS * len(self.replay) / (len(self.replay) + self.inherited)
        if count := int(new * replays / BATCH_SIZE + rng.random()) * BATCH_SIZE:
            pairs, targets = self._take(-1 - rng.integers(rng.choice(lengths, count, p=shares)))
            scores = self._cross(pairs).scores(weights)
            self.residual.learn(pairs, scores, targets, float(weights[0, 0]), window + self.inherited)
        return window

    def state(self, **values: Any) -> State:
        arrays = self.features.state() | self.windows.state() | self.replay.state()
        own = {"range": self.range, "doubt": self.doubt, "inherited": self.inherited}
        return self.residual.state(
            {name: np.ascontiguousarray(a) for name, a in arrays.items()}, **own, **values
        )

    def restore(self, state: State) -> None:
        arrays = state.arrays
        self.residual.restore(state)
        self.features.restore(arrays)
        self.windows.restore(arrays)
        self.replay.restore(arrays)
        saved = state.values["range"]
        self.range = None if saved is None else (saved[0], saved[1])
        self.doubt, self.inherited = state.values["doubt"], state.values["inherited"]
