"""SAC as a `Learner`: when it updates, what it hands out, and what it saves."""

from collections.abc import Mapping

import numpy as np

from relayrl_algo_sac.config import SacConfig
from relayrl_algo_sac.recordings import read_batches
from relayrl_algo_sac.replay import Replay
from relayrl_algo_sac.rust_bundle import fit_converted
from relayrl_algo_sac.update import Update
from relayrl_backend_torch import Compute, Encoder, Exporter
from relayrl_core import SOLE_POLICY, Batch, ConfigError, Context, Head, Model, State

_STATE_KEYS = {"network", "spaces", "replay", "masked", "rng", "seen", "owed", "exploring"}


class SacLearner:
    max_version_lag = None

    def __init__(self, config: SacConfig, context: Context) -> None:
        self._config, self._spaces = config, context.spaces
        self._head = head = Head(self._spaces.actions, "squashed")
        _check(config, context, head)
        self.interval = config.train_freq * context.copies
        self._compute = Compute(context, config.network)
        # A child of the seed, so that these draws are unrelated to those of an actor with the same seed.
        (self._rng,) = np.random.default_rng(context.seed).spawn(1)
        observations, alpha = self._spaces.observations, config.priority_alpha if config.prioritized else None
        self.replay = Replay(observations, head, config.buffer_size, alpha)
        with self._compute.learning():
            encoder = Encoder(
                observations, config.network, self._rng, normalize=config.normalize_observations
            )
            self.update = Update(config, head, encoder, self._compute, self._rng)
        self._features, networks = encoder.features, self.update.networks
        self._exporter = Exporter(self._spaces, head, encoder, networks.actor, networks.actor_weights)
        self._seen = 0
        self._owed = 0
        """Gradient steps, times `interval`."""
        self._exploring, self._masked = config.learning_starts > 0, False
        self._unread = config.replay_from
        # A folder that exists may hold a checkpoint with these steps in it, so then they wait for first use.
        if context.folder is not None and not context.folder.exists():
            self._fill()

    def learn(self, batches: Mapping[str, Batch], steps: int, progress: float) -> dict[str, float] | None:
        self._fill()
        config, before = self._config, (self._exploring, self._masked)
        counted = max(self._seen, config.learning_starts)
        if (batch := batches.get(SOLE_POLICY)) is not None:
            self._store(batch.learnable())
        share = self.interval if config.gradient_steps == -1 else config.gradient_steps
        self._owed += max(self._seen - counted, 0) * share
        figures: dict[str, float] = {}
        with self._compute.learning():
            while self._owed >= self.interval and len(self.replay):
                figures = self.update.step(self.replay, progress)
                self._owed -= self.interval
        if not figures and before == (self._exploring, self._masked):
            return None
        return figures | {"replay_steps": len(self.replay)}

    def _store(self, batch: Batch) -> None:
        if len(batch):
            self.replay.add(batch)
            self._features.update(batch.observations)
            self._seen += len(batch)
            self._exploring &= self._seen < self._config.learning_starts
            self._masked |= self.replay.masked

    def _fill(self) -> None:
        if self._unread is not None:
            for batch in read_batches(self._unread, self._spaces, self._head):
                self._store(batch)
            self._unread = None

    def models(self) -> dict[str, Model]:
        self._fill()
        return {SOLE_POLICY: self._exporter.model(masked=self._masked, epsilon=float(self._exploring))}

    def state(self) -> State:
        self._fill()
        replay = self.replay.state()
        values = {
            **self._exporter.describe(),
            "masked": self._masked,
            "rng": self._rng.bit_generator.state,
            "seen": self._seen,
            "owed": self._owed,
            "exploring": self._exploring,
        }
        arrays = {**self.update.state(), **self._features.state(), **replay.arrays}
        return State(arrays, {**values, **replay.values})

    def restore(self, state: State) -> None:
        values = state.values
        if not values.keys() >= _STATE_KEYS:
            raise ConfigError(
                'algorithm.name is "sac", but the checkpoint is not SAC\'s. Set it back, or start afresh.'
            )
        self._take_weights(state)
        self.update.take_moments(state.arrays)
        self.replay.restore(state)
        self._rng.bit_generator.state = values["rng"]
        self._seen, self._owed, self._exploring = values["seen"], values["owed"], values["exploring"]
        self._unread = None

    def start_from(self, models: Mapping[str, Model], state: State | None) -> None:
        """A bundle has only the actor. A run's state has the critics and the temperatures too."""
        if len(models) != 1:
            raise ConfigError(
                f"run.start_from holds the policies {', '.join(models)}, but sac trains one. "
                "Give the folder of one of them."
            )
        if state is None:
            model = fit_converted(next(iter(models.values())), self._spaces, self._head, self._features)
            self._masked = self._exporter.load(model)
        else:
            self._take_weights(state)
        self._exploring = False

    def _take_weights(self, state: State) -> None:
        self._exporter.check_fits(state.values)
        self._features.restore(state.arrays)
        self.update.take_weights(state.arrays)
        self._masked = state.values["masked"]


def _check(config: SacConfig, context: Context, head: Head) -> None:
    if len(head.choices) > 1:
        raise ConfigError(
            f"The action space {head.actions.space} has {len(head.choices)} discrete choices, but sac takes "
            'at most one. Wrap the environment to merge them into one Discrete, or use "ppo".'
        )
    if config.buffer_size < 2 * context.copies:
        raise ConfigError(
            f"algorithm.buffer_size is {config.buffer_size}, but one step of {context.copies} copies "
            f"has {2 * context.copies} observations. Raise it."
        )
