"""Behaviour cloning and IQL as learners whose steps are gradient steps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import relayrl_nets as nets
from relayrl_algo_offline.config import BcConfig, IqlConfig
from relayrl_algo_offline.dataset import Dataset, Rows
from relayrl_algo_offline.loss import cloning_loss, iql_losses
from relayrl_core import Batch, ConfigError, Context, Model, State
from relayrl_nets import Tensor

_MOST_HELD_OUT, _ROWS_TOGETHER, _FEWEST_SEQUENCES = 4096, 1024, 4


class BcLearner:
    max_version_lag, reads_data, interval = None, True, 200

    def __init__(self, config: BcConfig, context: Context) -> None:
        if context.data is None:
            raise ConfigError(
                "It learns from recorded episodes. Add [data] with their path, and run.updates."
            )
        self._config = config
        self.parts = parts = nets.Parts(
            context, config.network, normalize=config.normalize_observations, batch_size=config.batch_size
        )
        head = parts.head
        # SAC and TD3 can start only from means that pass through tanh.
        bounded = bool(head.parameters) and head.bounded
        self.policy = parts.policy(output_gain=0.01, log_std=-1.0, bounded=bounded)
        self.adam = parts.optimizer(self.policy, *self._add_critics(), max_norm=10.0)
        self.data = data = Dataset(
            nets.read_batches(context.data, parts.spaces, head, "data.path", context.columns),
            head,
            config.held_out,
        )
        parts.masked = data.masked
        parts.fit_action_units(data["actions"][data.training])
        chunks = range(0, len(data.training), _ROWS_TOGETHER)
        for features in parts.encoder.normalizers:
            features.refit(data.observations(data.training[n : n + _ROWS_TOGETHER]) for n in chunks)
        self._episodes = data.episodes(data.training) if parts.encoder.memory else None
        if self._episodes is None:
            spread = data.held_out[:: len(data.held_out) // _MOST_HELD_OUT + 1]
            self._held_out = [spread[n : n + _ROWS_TOGETHER] for n in range(0, len(spread), _ROWS_TOGETHER)]
        else:
            self._held_out = [np.concatenate(data.episodes(data.held_out)[:64])] if len(data.held_out) else []
        self.step = parts.gradient_step(self._descend)
        self._check = parts.gradient_step(lambda steps: {"loss": cloning_loss(head, self.policy, steps)})

    def _add_critics(self) -> list[nets.Network]:
        return []

    def _descend(self, steps: nets.Steps, rate: Tensor) -> dict[str, Tensor]:
        loss = cloning_loss(self.parts.head, self.policy, steps)
        self.adam.minimize(loss, rate)
        return {"loss": loss}

    def _draw(self) -> Rows:
        """With memory, whole episodes, since a policy that was not there has no carry to start from."""
        rng, size, drawn = self.parts.rng, self._config.batch_size, list[Rows]()
        if self._episodes is None:
            return self.data.training[rng.integers(len(self.data.training), size=size)]
        while len(drawn) < _FEWEST_SEQUENCES or sum(map(len, drawn)) < size:
            drawn.append(self._episodes[rng.integers(len(self._episodes))])
        return np.concatenate(drawn)

    def _inputs(self, rows: Rows) -> Any:
        data, windows = self.data, None
        if history := self.parts.encoder.history:
            windows = history.from_steps(rows, data.previous.take, data.observations, data["actions"])
        return self.parts.inputs(data.observations(rows), windows)

    def _columns(self, rows: Rows) -> dict[str, Any]:
        data, parts = self.data, self.parts
        inputs = self._inputs(rows)
        if self._episodes is not None:
            starts = (np.diff(data["places"][rows], prepend=-2) != 1) | (
                np.diff(data["episodes"][rows], prepend=0) != 0
            )
            inputs = parts.from_scratch(inputs, starts)
        actions, units = data["actions"][rows], parts.action_units
        masks = data["masks"][rows] if data.masked else None
        return {
            "observations": inputs,
            "actions": units.standardize(actions) if units else actions,
            "masks": parts.masks(data.observations(rows), None)
            if parts.spaces.observations.candidates
            else masks,
        }

    def learn(self, batches: Mapping[str, Batch], steps: int, progress: float) -> dict[str, float]:
        rate = self._config.learning_rate(progress)
        minibatches = (
            nets.Minibatch(self._columns(self._draw()), measured=n < 20) for n in reversed(range(steps))
        )
        figures = self.step.run(minibatches, rate=rate) | {"learning_rate": rate}
        if self._held_out:
            losses = [self._check.run([self._columns(rows)])["loss"] for rows in self._held_out]
            figures["held_out_loss"] = float(
                np.average(losses, weights=[len(rows) for rows in self._held_out])
            )
        return figures

    def models(self) -> dict[str, Model]:
        return self.parts.models()

    def state(self) -> State:
        return self.parts.state(offline=True)

    def restore(self, state: State) -> None:
        self.parts.restore(state, "offline")
        self.parts.masked |= self.data.masked

    def start_from(self, models: Mapping[str, Model], state: State | None) -> None:
        self.parts.start_from(models, state)
        self.parts.masked |= self.data.masked


class IqlLearner(BcLearner):
    _config: IqlConfig

    def __init__(self, config: IqlConfig, context: Context) -> None:
        if config.network.memory:
            raise ConfigError('iql has no network.memory. Use "bc", or network.history.')
        if config.network.candidates or context.spaces.observations.candidates:
            raise ConfigError(
                'iql cannot be used with candidates. Use "bandit" for decisions of one step, or "bc".'
            )
        if context.columns is not None and context.columns.reward is None:
            raise ConfigError('iql needs rewards. Name their column as data.columns.reward, or use "bc".')
        super().__init__(config, context)
        self._copies = self.parts.targets(self.adam)
        self.targets = [self._copies.of(each) for each in self.critics]
        # Values then stay near 1, whatever the rewards' units.
        rewards = self.data["rewards"][self.data.training].astype(np.float64)
        horizon = min(
            1 / (1 - config.gamma + 1e-3), 1 / (self.data["terminated"][self.data.training].mean() + 1e-3)
        )
        self._scale = np.float32(1 / (np.sqrt(np.mean(rewards**2) * horizon) or 1))

    def _add_critics(self) -> list[nets.Network]:
        parts = self.parts
        inputs = parts.encoder.size + parts.head.logits + parts.head.parameters
        twins = [parts.network(f"critic{n}", 1, inputs=inputs, scheme="uniform") for n in (1, 2)]
        self.value = parts.network("value", 1, scheme="uniform")
        self.critics = [parts.network("critics", None), *twins]
        return [self.value, *self.critics]

    def _descend(self, steps: nets.Steps, rate: Tensor) -> dict[str, Tensor]:
        losses = iql_losses(
            self._config, self.parts.head, self.policy, self.value, self.critics, self.targets, steps
        )
        self.adam.minimize(sum(losses.values()), rate)
        self._copies.follow(self._config.tau)
        return losses

    def _columns(self, rows: Rows) -> dict[str, Any]:
        data, head, columns = self.data, self.parts.head, super()._columns(rows)
        actions = columns["actions"]
        options = [actions[:, index, None] == np.arange(count) for index, count in enumerate(head.choices)]
        return columns | {
            "spread_actions": np.hstack([*options, actions[:, len(options) :]], dtype=np.float32),
            "next_observations": self._inputs(rows + 1),
            "rewards": data["rewards"][rows] * self._scale,
            "terminated": data["terminated"][rows],
        }
