"""All of an off-policy learner but its networks and its loss: the replay, when to take a step, and what to save."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from relayrl_core import SOLE_POLICY, Batch, ConfigError, Context, Model, State
from relayrl_nets.config import ReplayConfig
from relayrl_nets.engines.minibatch import Minibatch, Numbers, cut_columns
from relayrl_nets.parts import Parts
from relayrl_nets.replay.hindsight import Hindsight
from relayrl_nets.replay.minibatches import DrawnAhead
from relayrl_nets.replay.recency import Recency
from relayrl_nets.replay.recordings import read_batches
from relayrl_nets.replay.rewards import RewardScaler
from relayrl_nets.saved import check_setting

# The anchor's weight fades from the first to the last. Its unit is the values' mean size, as in
# TD3+BC (Fujimoto and Gu 2021, arXiv:2106.06860).
_FIRST_ANCHOR, _LAST_ANCHOR = 20.0, 0.02
# Fresh critics stay wrong for a long time, and would mislead the actor. So by default a second anchor fades slowly.
_USUAL_WARMUP_STEPS, _SLOW_ANCHOR, _SLOW_ANCHOR_STEPS = 5000, 5.0, 200_000
_NUMBERS_TOGETHER = 1 << 14
"""Several minibatches are drawn from the replay at once, up to this many features in all."""


class OffPolicy:
    """A `Learner` that runs `step(steps, rate, **numbers)` on minibatches from a replay.

    `numbers` gives the further arguments, from the gradient step's number and the run's progress. `noises` names
    columns of standard normal draws, a number for each continuous parameter. With `config.prioritized`, the step
    reports `errors`. `epsilon` gives the share of uniform actions after `learning_starts`, from the progress.
    With `whole_updates`, gradient steps wait until all of an update's `gradient_steps` have been earned.
    `warmup_steps` is for critics that begin anew beside a trained actor. None takes a cautious schedule.
    `random_correlation` is the least `noise_correlation` of the uniform actions before `learning_starts`.
    """

    max_version_lag = None
    uses_log_probs = False

    def __init__(
        self,
        config: ReplayConfig,
        context: Context,
        parts: Parts,
        step: Callable[..., Any],
        numbers: Callable[[int, float], Numbers] = lambda *_: {},
        *,
        noises: tuple[str, ...] = (),
        epsilon: Callable[[float], float] | None = None,
        warmup_steps: int | None = 0,
        whole_updates: bool = False,
        random_correlation: float = 0.0,
    ) -> None:
        if config.buffer_size < 2 * context.copies:
            raise ConfigError(
                f"algorithm.buffer_size is {config.buffer_size}, but one step of {context.copies} copies "
                f"has {2 * context.copies} observations. Raise it."
            )
        if config.her and parts.encoder.history:
            raise ConfigError(
                "algorithm.her cannot be used with algorithm.network.history, since a step with another goal has "
                "no past. Remove one of them."
            )
        if config.prioritized and config.recency:
            raise ConfigError(
                "algorithm.prioritized and algorithm.recency each decide how steps are drawn. Remove one of them."
            )
        self._config, self.parts, self.step = config, parts, parts.gradient_step(step)
        self._numbers, self._noises, self._epsilon = numbers, noises, epsilon
        self._random_correlation = random_correlation
        self._cautious = warmup_steps is None
        self._warmup_steps = _USUAL_WARMUP_STEPS if warmup_steps is None else warmup_steps
        self._figures: dict[str, float] = {}
        self.interval = config.train_freq * context.copies
        self.update_steps = self.interval if config.gradient_steps == -1 else config.gradient_steps
        """The gradient steps that `interval` stored steps earn."""
        self._fewest = self.update_steps if whole_updates else 1
        self._hindsight = Hindsight(config.her, context, parts.rng) if config.her else None
        # A relabelled step takes two slots of the replay: its observation and the next.
        capacity = config.buffer_size * (1 + 2 * config.her.n_sampled_goal if config.her else 1)
        self.replay = parts.replay(capacity, config.priority_alpha if config.prioritized else None)
        self._rewards = RewardScaler(config.gamma) if config.normalize_rewards else None
        # With priorities, each draw needs the errors of the last minibatch, so none can be drawn ahead.
        alone = config.prioritized or parts.encoder.learned
        most = 1 if alone else max(_NUMBERS_TOGETHER // (config.batch_size * parts.encoder.size), 1)
        self._drawn = DrawnAhead(self._draw, config.batch_size, most, self.update_steps / self.interval)
        self.seen = self.gradient_steps = self._warm_at = 0
        self.terminates = False
        """Whether any episode has terminated so far. One that was only truncated has not."""
        self._last_stored = 0
        """How many steps the newest batch had."""
        self._owed = 0
        """The gradient steps that are earned but not yet taken, times `interval` to keep the count whole."""
        self._exploring, self._progress = config.learning_starts > 0, 0.0
        self._table = context.columns
        if self._table is not None and self._table.reward is None:
            raise ConfigError("replay_from needs rewards. Name their column as data.columns.reward.")
        self._unread = config.replay_from
        """The recorded steps are read at first use: a restored checkpoint may hold them already, and a bundle
        that the run starts from would overwrite the normaliser that they move.
        """

    @property
    def warming_up(self) -> bool:
        """Whether only the critics are to learn, since the run started from a policy alone."""
        return self.seen < self._warm_at

    @property
    def anchor(self) -> float | None:
        """After the warm-up, the weight of a term that holds the actor to the replay's actions. None once it has faded.

        The critics have seen only the first policy's actions, and are wrong about others until those are tried.
        """
        if not (self._warm_at and self._warmup_steps) or self.warming_up:
            return None
        fades = [(_FIRST_ANCHOR, 2 * self._warmup_steps)]
        if self._cautious:
            fades.append((_SLOW_ANCHOR, _SLOW_ANCHOR_STEPS))
        done = self.seen - self._warm_at
        weights = (first * (_LAST_ANCHOR / first) ** (done / steps) for first, steps in fades if done < steps)
        return max(weights, default=None)

    def learn(self, batches: Mapping[str, Batch], steps: int, progress: float) -> dict[str, float] | None:
        self._fill()
        config, before = self._config, (self._exploring, self.parts.masked)
        counted, self._progress = max(self.seen, config.learning_starts), progress
        features = self.parts.encoder.features
        # The normaliser is part of the model, which stays as it is until the first gradient step.
        features.held = not self.gradient_steps
        moves = features.moments is not None and not (features.held or self.warming_up)
        if (batch := batches.get(SOLE_POLICY)) is not None:
            self._store(batch.learnable())
        if self.parts.masked != before[1]:
            self._drawn.left = 0  # The minibatches that were drawn ahead lack the new mask columns.
        self._owed += max(self.seen - counted, 0) * self.update_steps
        due = self._due(0) if len(self.replay) else 0
        if due and features.held:
            features.release()
        figures: dict[str, float] = {}
        while due:
            count = 1 if config.prioritized else due
            due, self._owed = due - count, self._owed - count * self.interval
            figures = self._update(count, progress)
        if not (figures or moves) and before == (self._exploring, self.parts.masked):
            return None
        # A figure that only some steps report, such as a delayed actor's, stays until the next of them.
        self._figures = self._figures | figures
        self._figures["replay_steps"] = len(self.replay)
        if self._epsilon is not None:
            self._figures["epsilon"] = self._uniform_share()
        return self._figures

    def learn_ahead(self, unseen: int, progress: float) -> dict[str, float] | None:
        """Takes the gradient steps that so many steps will earn, if their minibatches are drawn already."""
        if not 0 < (due := self._due(unseen)) <= self._drawn.left:
            return None
        self._owed, self._progress = self._owed - due * self.interval, progress
        self._figures = self._figures | self._update(due, progress)
        return self._figures

    def _due(self, unseen: int) -> int:
        owed = self._owed + unseen * self.update_steps
        return max(owed // (self.interval * self._fewest) * self._fewest, 0)

    def _uniform_share(self) -> float:
        return 1.0 if self._exploring else self._epsilon(self._progress) if self._epsilon else 0.0

    def _update(self, count: int, progress: float) -> dict[str, float]:
        """Takes `count` gradient steps, and returns the last one's figures."""
        rate = self._config.learning_rate(progress)
        figures = self.step.run(map(self._next_minibatch, range(count, 0, -1)), rate=rate)
        if self._config.prioritized:
            self.replay.reprioritize(self._slots, figures.pop("errors"))
        figures["learning_rate"], figures["gradient_steps"] = rate, self.gradient_steps
        return figures

    def _next_minibatch(self, due: int) -> Minibatch:
        if not self._drawn.left:
            self._drawn.draw(due, self.seen, len(self.replay))
        columns, rows = self._drawn.take()
        self.gradient_steps += 1
        numbers = self._numbers(self.gradient_steps, self._progress)
        if self.step.engine == "compiled":
            return Minibatch(columns, rows, numbers, due == 1)
        # Given `rows`, the torch engine would upload all the drawn minibatches again for each run.
        return Minibatch(cut_columns(columns, rows), None, numbers, due == 1)

    def _draw(self, rows: int) -> dict[str, Any]:
        config, parts, beta = self._config, self.parts, self._config.priority_beta(self._progress)
        recency = Recency(config.recency, max(self._last_stored, self.interval)) if config.recency else None
        drawn = self.replay.sample(
            rows, parts.rng, beta, n_steps=config.n_steps, gamma=config.gamma, recency=recency
        )
        self._slots = drawn.slots
        if self._rewards is not None:
            drawn.rewards = self._rewards.scale(drawn.rewards)
        columns = parts.columns(drawn)
        for name in self._noises:
            columns[name] = (
                parts.rng.standard_normal((rows, n), np.float32) if (n := parts.head.parameters) else None
            )
        return columns

    def _store(self, batch: Batch) -> None:
        if steps := len(batch):
            self.parts.observe(batch, normalize=not self.warming_up)
            for relabelled in self._hindsight.relabel(batch) if self._hindsight else ():
                self.parts.observe(relabelled)
            if self._rewards is not None:
                self._rewards(batch)
            self.terminates |= bool(batch.terminated.any())
            self.seen, self._last_stored = self.seen + steps, steps
            self._exploring &= self.seen < self._config.learning_starts

    def _fill(self) -> None:
        if self._unread is not None:
            before = self.seen
            for batch in read_batches(self._unread, self.parts.spaces, self.parts.head, columns=self._table):
                self._store(batch)
            self._unread, self._warm_at = None, self._warm_at and self._warm_at + self.seen - before

    def models(self) -> dict[str, Model]:
        self._fill()
        least = self._random_correlation if self._exploring else 0.0
        return self.parts.models(epsilon=self._uniform_share(), least_correlation=least)

    def state(self) -> State:
        self._fill()
        values = {
            "seen": self.seen,
            "owed": self._owed,
            "exploring": self._exploring,
            "progress": self._progress,
            "terminates": self.terminates,
        }
        arrays, drawn = self._drawn.state()
        arrays |= self._rewards.state() if self._rewards else {}
        return self.parts.state(arrays, warm_at=self._warm_at, drawn=drawn, **values)

    def restore(self, state: State) -> None:
        self._check_rewards(state)
        values = self.parts.restore(state, "seen", "owed", "exploring")
        self.seen, self._owed, self._exploring = values["seen"], values["owed"], values["exploring"]
        self._progress, self._warm_at = values.get("progress", 0.0), values.get("warm_at", 0)
        self.terminates = values.get("terminates", True)
        self._drawn.restore(state.arrays, values.get("drawn", []))
        self.gradient_steps, self._unread = max(adam.steps for adam in self.parts.optimizers), None
        if self._rewards is not None:
            self._rewards.restore(state.arrays)

    def _check_rewards(self, state: State) -> None:
        if "seen" in state.values:  # Another algorithm's checkpoint gets a better error from `Parts`.
            saved = "returns.mean" in state.arrays
            check_setting("algorithm.normalize_rewards", self._config.normalize_rewards, saved)

    def start_from(self, models: Mapping[str, Model], state: State | None) -> None:
        if (state := self.parts.fitting_state(state)) is not None:
            self._check_rewards(state)
            self.terminates = state.values.get("terminates", True)
            if self._rewards is not None:
                self._rewards.restore_scale(state.arrays)
        self.parts.start_from(models, state)
        self._exploring = False
        first_update = max(self.seen, self._config.learning_starts)
        self._warm_at = first_update + self._warmup_steps if state is None and self._warmup_steps else 0
