"""The bandit as a learner: on decisions as they come, or on the recorded ones in `[data]`."""

import logging
from collections.abc import Mapping

import attrs
import numpy as np

import relayrl_nets as nets
from relayrl_algo_bandit import starting
from relayrl_algo_bandit.config import BanditConfig
from relayrl_algo_bandit.export import Exporter
from relayrl_algo_bandit.features import PairFeatures, Pairs
from relayrl_algo_bandit.rewards import RewardModel
from relayrl_core import SOLE_POLICY, Batch, ConfigError, Context, Floats, Head, Model, State

_FEWEST_TOGETHER, _MOST_TOGETHER = 16, 128
_REPORTS_ON_DATA = 20


class BanditLearner:
    max_version_lag, uses_log_probs, reads_data = None, False, True

    def __init__(self, config: BanditConfig, context: Context) -> None:
        self._config, self._updates, spaces = config, context.steps or 1, context.spaces
        self._features = PairFeatures(spaces, config.network.candidates)
        self._seen, self._masked, self._has_warned = 0, False, False
        self._data = None if context.data is None else self._read_data(context)
        self._recorded = 0 if self._data is None else len(self._data[1])
        capacity = max(config.buffer_size, self._recorded)
        self._rewards = RewardModel(config, context, self._features, capacity)
        self._exporter = Exporter(config, spaces, self._rewards)
        self._metrics: dict[str, float] | None = None

    def _read_data(self, context: Context) -> tuple[Pairs, Floats]:
        """The recorded decisions, shuffled. A table may be sorted by anything, and that must not pass for drift."""
        assert context.data is not None
        if context.columns is not None and context.columns.reward is None:
            raise ConfigError('bandit needs rewards. Name their column as data.columns.reward, or use "bc".')
        spaces, parts = context.spaces, []
        for batch in nets.read_batches(
            context.data, spaces, Head(spaces.actions), "data.path", context.columns
        ):
            if len(batch):
                parts.append((*attrs.astuple(self._read(batch), recurse=False), batch.rewards))
        contexts, options, rewards = map(np.concatenate, zip(*parts, strict=True))
        if rewards.min() == rewards.max():
            raise ConfigError(
                f"data.path: every reward is {rewards[0]:g}, which tells no option from another. Log more decisions."
            )
        order = np.random.default_rng(context.seed).permutation(len(rewards))
        return Pairs(contexts, options).take(order), rewards[order]

    def _read(self, batch: Batch) -> Pairs:
        if not self._has_warned and batch.lengths.max() > 1:
            self._has_warned = True
            logging.getLogger("relayrl").warning(
                "bandit learns each step's own reward, but these episodes have several steps. If an action "
                'changes what follows it, use "ppo" or "dqn".'
            )
        self._masked |= batch.masks is not None
        return self._features.read(batch)

    @property
    def _group(self) -> int:
        """How many decisions to learn from together. The first few change the model most."""
        return min(max(self._seen // 32, _FEWEST_TOGETHER), _MOST_TOGETHER)

    @property
    def interval(self) -> int:
        return self._group if self._data is None else max(self._updates // _REPORTS_ON_DATA, 1)

    def learn(self, batches: Mapping[str, Batch], steps: int, progress: float) -> dict[str, float] | None:
        if self._data is None:
            batch = batches[SOLE_POLICY]
            return self._learn_from(self._read(batch), batch.rewards, slice(len(batch)))
        # However many updates the run has, they add up to one pass over the data.
        pairs, rewards = self._data
        stop = round(min(progress + steps / self._updates, 1) * len(rewards))
        return self._learn_from(pairs, rewards, slice(self._seen, stop))

    def _learn_from(self, pairs: Pairs, rewards: Floats, rows: slice) -> dict[str, float] | None:
        start = rows.start or 0
        while start < rows.stop:
            group = slice(start, start := min(start + 2 * self._group, rows.stop))
            self._seen += group.stop - group.start
            self._metrics = self._rewards.learn(pairs.take(group), rewards[group])
        return self._metrics

    def models(self) -> dict[str, Model]:
        return {SOLE_POLICY: self._exporter.model(self._masked)}

    @property
    def _shape(self) -> str:
        return starting.describe(*self._features.sizes, self._features.candidates is not None)

    def state(self) -> State:
        return self._rewards.state(
            bandit={
                "shape": self._shape,
                "seen": self._seen,
                "recorded": self._recorded,
                "masked": self._masked,
            }
        )

    def restore(self, state: State) -> None:
        if not isinstance(saved := state.values.get("bandit"), dict):
            raise ConfigError(
                "The checkpoint is another algorithm's. Set algorithm.name back, or start afresh."
            )
        if saved["shape"] != self._shape:
            raise ConfigError(
                f"The checkpoint is for {saved['shape']}, but this run has {self._shape}. Set the spaces and "
                "algorithm.network.candidates back, or start afresh."
            )
        if self._data is not None and saved["recorded"] != self._recorded:
            raise ConfigError(
                f"data.path now has {self._recorded:,} decisions, and the checkpoint was made from "
                f"{saved['recorded']:,}. bandit makes one pass over its data, so start afresh."
            )
        self._rewards.restore(state)
        self._seen, self._masked = saved["seen"], self._masked or saved["masked"]

    def start_from(self, models: Mapping[str, Model], state: State | None) -> None:
        """The model holds all that the bandit needs of an earlier run, so `state` is unused."""
        if len(models) != 1:
            raise ConfigError(
                f"run.start_from holds the policies {', '.join(models)}. Give the folder of one."
            )
        self._masked |= starting.start_from(
            self._rewards, next(iter(models.values())), self._config.network.hidden
        )
