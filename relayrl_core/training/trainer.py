"""Decides when a learner updates, numbers its models, and counts its steps and episodes."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from relayrl_core.config.config import Config
from relayrl_core.data.batch import Experience
from relayrl_core.data.metrics import RecentMetrics
from relayrl_core.errors import RelayError
from relayrl_core.model.model import Model
from relayrl_core.plugins.learner import Learner
from relayrl_core.training.rollout import Rollout


class Trainer:
    """The bookkeeping around a `Learner`, which is the same for every algorithm."""

    def __init__(self, learner: Learner, config: Config) -> None:
        self.learner, self.recent = learner, RecentMetrics()
        self.rollout = Rollout(getattr(config.env and config.env.config, "for_learning", lambda batch: batch))
        self.total = config.run.updates or config.run.steps
        self.endless = False
        """Whether the run goes on after `total`, which is then only for schedules."""
        self.steps = self.episodes = self.updates = self.version = 0
        self.metrics: Mapping[str, float] = {}
        """The last update's metrics."""
        self.faults = {"rejected_steps": 0, "skipped_updates": 0}
        self.is_consistent = True
        """False once an update has failed half-way, which leaves a state that must not be saved."""
        self.reserve_version: Callable[[int], None] = lambda _: None
        """Called with each version before its models are handed out."""
        self._clip_rewards = config.learning.clip_rewards
        self._max_overshoot, self._overshoot = config.copies.count - 1, 0
        """All copies step together, so a rollout may get a few steps more than it needs."""
        self._models: Mapping[str, Model] | None = None
        self._learn_ahead = getattr(learner, "learn_ahead", None)
        self._unseen = 0
        """The steps that the learner has had updates for, and that `add` has yet to get."""
        self._failure: RelayError | None = None
        self.seconds_before, self.began = 0.0, time.perf_counter()
        """How long the run took before it was resumed, and when this part of it began."""

    @property
    def seconds(self) -> float:
        return self.seconds_before + time.perf_counter() - self.began

    @property
    def progress(self) -> float:
        return min((self.steps + self._unseen) / self.total, 1.0) if self.total else 0.0

    @property
    def finished(self) -> bool:
        return self.total is not None and not self.endless and self.steps >= self.total

    @property
    def wanted(self) -> int:
        """Steps until the next update, or the end of the run."""
        wanted = self.learner.interval - self._overshoot - self.rollout.steps
        return wanted if self.total is None else min(wanted, self.total - self.steps - self._unseen)

    def models(self) -> Mapping[str, Model]:
        """The newest models. After an update fails, these are still the models from before that update."""
        if self._models is None:
            self.reserve_version(self.version)
            self._models = {
                n: Model(m.data, m.metadata, self.version, m.live, m.backend, m.action_space)
                for n, m in self.learner.models().items()
            }
        return self._models

    def add(self, experience: Experience) -> bool:
        """Takes the steps, makes an update if one is due, and returns whether the models changed."""
        self.steps, self._unseen = self.steps + experience.steps, 0
        if self._failure is not None:
            raise self._failure
        if experience.returns or experience.metrics:
            self.episodes += len(experience.returns)
            self.recent.add({"mean_return": experience.returns, **experience.metrics})
        self.rollout.add(experience, self.learner, self.version)
        missing = self.learner.interval - self._overshoot - self.rollout.steps
        # A run's last few steps make a noisy on-policy update, so they count only if no update was made yet.
        uses_the_rest = (
            self.learner.max_version_lag is None or not self.updates or missing <= self.rollout.steps
        )
        if missing > 0 and not (self.finished and uses_the_rest):
            return False
        # Carrying an overshoot forward keeps the number of updates at steps / interval.
        self._overshoot = min(max(-missing, 0), self._max_overshoot)
        return self._learn()

    def learn_ahead(self, unseen: int) -> bool:
        """Makes an update for steps that `add` will get later, if the learner can. Returns whether it was made."""
        if self._learn_ahead is None or (self.total is not None and self.steps + unseen >= self.total):
            return False
        self._unseen = unseen
        try:
            return self._note_update(self._learn_ahead(unseen, self.progress))
        except RelayError as cause:
            # `add` raises the failure later, once the sinks have the steps.
            self._failure, self.is_consistent = cause, False
            return False

    def learn_from_data(self) -> None:
        """Takes the next few gradient steps of a learner with its own data. Here `steps` counts gradient steps."""
        count, self.is_consistent = self.wanted, False
        self._note_update(self.learner.learn({}, count, self.progress) or {})
        self.steps = self.updates = self.steps + count
        self.is_consistent = True

    def drain(self) -> None:
        """Before a checkpoint, hands the waiting steps to a learner that would keep them in its replay."""
        if self.learner.max_version_lag is None and self.is_consistent:
            self._learn()

    def _learn(self) -> bool:
        batches, steps = self.rollout.joined(), self.rollout.steps
        self.rollout.replace({}, 0)
        if self._clip_rewards:
            batches = {name: attrs.evolve(b, rewards=b.rewards.clip(-1, 1)) for name, b in batches.items()}
        self.is_consistent = False
        changed = bool(batches) and self._note_update(self.learner.learn(batches, steps, self.progress))
        if changed:
            self.models()  # Taken now, so that these models are still there if the next update fails.
        self.is_consistent = True
        return changed

    def _note_update(self, metrics: Mapping[str, float] | None) -> bool:
        if metrics is not None:
            self.metrics, self._models = metrics, None
            self.updates += 1
            self.version += 1
        return metrics is not None

    def note_new_weights(self) -> None:
        """Call this after the weights were replaced. An on-policy learner drops the steps of the old weights."""
        self.version, self._models = self.version + 1, None
        if self.learner.max_version_lag is not None:
            self.rollout.replace({}, 0)

    def counters(self) -> dict[str, Any]:
        """The counts for a checkpoint to store, as `restore` takes them."""
        recent = self.recent.values()
        counts = {name: getattr(self, name) for name in ("steps", "episodes", "updates", "version", "faults")}
        return counts | {
            "stale_steps": self.rollout.stale_steps,
            "returns": recent.pop("mean_return", []),
            "scores": recent,
        }

    def restore(self, counters: Mapping[str, Any], seconds: float, version: int) -> None:
        self.seconds_before = seconds
        self.steps, self.episodes, self.updates = counters["steps"], counters["episodes"], counters["updates"]
        self.rollout.stale_steps, self.version, self._models = counters["stale_steps"], version, None
        self.recent.add({"mean_return": counters["returns"], **counters.get("scores", {})})
        self.faults |= counters.get("faults", {})
