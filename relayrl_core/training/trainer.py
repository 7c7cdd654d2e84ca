"""Feeds a learner: gathers experience, leaves out stale steps, numbers the models and keeps the score."""

import collections
import copy
import logging
import statistics
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from relayrl_core.acting.collector import Collector
from relayrl_core.data.batch import Batch, Experience
from relayrl_core.data.scores import RecentScores
from relayrl_core.environments.schedules import Schedules
from relayrl_core.errors import RelayError
from relayrl_core.model.model import Model
from relayrl_core.plugins.learner import Learner, State


class Trainer:
    """`total` is the run's length in steps, for schedules. A collection may overshoot by `slack`."""

    def __init__(
        self, learner: Learner, total: int | None, slack: int = 0, clip_rewards: bool = False
    ) -> None:
        self.learner = learner
        self.total = total
        self.steps = self.episodes = self.updates = self.stale_steps = self.version = 0
        self.endless = False
        """Whether `total` is only for schedules."""
        self.metrics: Mapping[str, float] = {}
        self.reserve_version: Callable[[int], None] = lambda _: None
        """Called with each version before its models are handed out."""
        self.on_failure: Callable[[RelayError], None] | None = None
        """If set, an update that fails is undone and reported here, and learning goes on."""
        self.faults = {"rejected_steps": 0, "skipped_updates": 0}
        self._returns: collections.deque[float] = collections.deque(maxlen=100)
        self.scores = RecentScores()
        self._slack, self._clip_rewards = slack, clip_rewards
        self._waiting: dict[str, list[Batch]] = {}
        self._gathered = self._credit = self._stale_spells = 0
        self._lately = (0, 0)
        """The stale steps, and all steps, since their share was last looked at."""
        self._models: Mapping[str, Model] | None = None
        self._learn_ahead = getattr(learner, "learn_ahead", None)
        self._unseen = 0
        """The steps that the learner has had updates for, and that `add` has yet to get."""
        self._failure: RelayError | None = None

    @property
    def mean_return(self) -> float | None:
        return statistics.fmean(self._returns) if self._returns else None

    @property
    def progress(self) -> float:
        return min((self.steps + self._unseen) / self.total, 1.0) if self.total else 0.0

    @property
    def finished(self) -> bool:
        return self.total is not None and not self.endless and self.steps >= self.total

    @property
    def wanted(self) -> int:
        """Steps until the next update, or the end of the run."""
        wanted = self.learner.interval - self._credit - self._gathered
        return wanted if self.total is None else min(wanted, self.total - self.steps - self._unseen)

    def models(self) -> Mapping[str, Model]:
        """The newest models. After an update fails, they are still those from before it."""
        if self._models is None:
            self.reserve_version(self.version)
            self._models = {
                n: Model(m.data, m.metadata, self.version, m.live, m.backend, m.action_space)
                for n, m in self.learner.models().items()
            }
        return self._models

    def add(self, experience: Experience) -> bool:
        """Learns if that is due, and returns whether the models changed."""
        self.steps, self._unseen = self.steps + experience.steps, 0
        if self._failure is not None:
            raise self._failure
        if experience.returns or experience.figures:
            self.episodes += len(experience.returns)
            self._returns.extend(experience.returns)
            self.scores.add(experience.figures)
        lag, given, kept = self.learner.max_version_lag, 0, 0
        for name, batch in experience.batches.items():
            given += len(batch.rewards)
            # A version from the future is that of another run, which had this address before.
            if lag is None or (batch.log_probs is not None and batch.versions.max() <= self.version):
                usable = batch.learnable(None if lag is None else max(self.version - lag, 0))
                if steps := len(usable.rewards):
                    kept += steps
                    self._waiting.setdefault(name, []).append(usable)
        # An environment step may be several agents' steps, so it counts by the share of those kept.
        fresh = experience.steps * kept // given if given else 0
        self._gathered += fresh
        if lag is not None:
            self._count_stale(experience.steps - fresh, experience.steps)
        missing = self.learner.interval - self._credit - self._gathered
        # A few last steps would make a noisy update, but are better than a model that never learned.
        if missing > 0 and not (
            self.finished and (lag is None or not self.updates or missing <= self._gathered)
        ):
            return False
        # Carrying an overshoot forward keeps the number of updates at steps / interval.
        self._credit = min(max(-missing, 0), self._slack)
        return self._learn()

    def learn_ahead(self, unseen: int) -> bool:
        """Makes an update for steps that `add` will get later, if the learner can. Returns whether it did."""
        if self._learn_ahead is None or (self.total is not None and self.steps + unseen >= self.total):
            return False
        self._unseen = unseen
        try:
            metrics = self._learn_ahead(unseen, self.progress)
        except RelayError as cause:
            metrics, self._failure = None, cause  # `add` raises it, when the sinks have the steps.
        if metrics is None:
            return False
        self.metrics, self._models = metrics, None
        self.updates += 1
        self.version += 1
        return True

    def _count_stale(self, stale: int, steps: int) -> None:
        self.stale_steps += stale
        lately = self._lately = (self._lately[0] + stale, self._lately[1] + steps)
        if lately[1] >= max(self.learner.interval, 200):
            self._lately = (0, 0)
            self._stale_spells += (mostly := 2 * lately[0] > lately[1])
            if mostly and self._stale_spells.bit_count() == 1:
                logging.getLogger("relayrl").warning(
                    "%d of the last %d steps were dropped as stale. If they reach the learner late, raise "
                    "algorithm.max_version_lag. Steps that were recorded, or taken by a pinned model or a "
                    "deterministic actor, need an off-policy algorithm.",
                    *lately,
                )

    def learn_from_data(self) -> None:
        """For a learner with data of its own, whose steps are gradient steps: takes the next few."""
        count = self.wanted
        self.metrics, self._models = self.learner.learn({}, count, self.progress) or {}, None
        self.steps = self.updates = self.steps + count
        self.version += 1

    def drain(self) -> None:
        """Before a checkpoint, hands the waiting steps to a learner that would keep them."""
        if self.learner.max_version_lag is None:
            self._learn()

    def _learn(self) -> bool:
        batches = self.rollout.batches
        steps, self._waiting, self._gathered = self._gathered, {}, 0
        if self._clip_rewards:
            batches = {name: attrs.evolve(b, rewards=b.rewards.clip(-1, 1)) for name, b in batches.items()}
        metrics = self._update(batches, steps) if batches else None
        if metrics is None:
            return False
        self.metrics, self._models = metrics, None
        self.updates += 1
        self.version += 1
        self.models()
        return True

    def _update(self, batches: Mapping[str, Batch], steps: int) -> Mapping[str, float] | None:
        if self.on_failure is None:
            return self.learner.learn(batches, steps, self.progress)
        # An on-policy update is many gradient steps. An off-policy learner's state holds its whole replay.
        before = None if self.learner.max_version_lag is None else copy.deepcopy(self.learner.state())
        try:
            return self.learner.learn(batches, steps, self.progress)
        except RelayError as cause:
            if before is not None:
                self.learner.restore(before)
            self.faults["skipped_updates"] += 1
            self.on_failure(cause)
            return None

    def replace_state(self, state: State) -> None:
        self.learner.restore(state)
        self.note_new_weights()

    def note_new_weights(self) -> None:
        """For weights that no update made. An on-policy learner cannot use what the earlier ones gathered."""
        self.version, self._models = self.version + 1, None
        if self.learner.max_version_lag is not None:
            self._waiting, self._gathered = {}, 0

    @property
    def rollout(self) -> Experience:
        """The steps that wait for the next update."""
        batches = {name: Batch.concatenate(parts) for name, parts in self._waiting.items()}
        return Experience(batches, self._gathered)

    @rollout.setter
    def rollout(self, saved: Experience) -> None:
        self._waiting, self._gathered = {name: [b] for name, b in saved.batches.items()}, saved.steps

    def counters(self) -> dict[str, Any]:
        names = ("steps", "episodes", "updates", "stale_steps", "version")
        return {name: getattr(self, name) for name in names} | {
            "returns": list(self._returns),
            "scores": self.scores.values(),
            "faults": self.faults,
        }

    def restore(self, counters: Mapping[str, Any], version: int) -> None:
        self.steps, self.episodes, self.updates = counters["steps"], counters["episodes"], counters["updates"]
        self.stale_steps, self.version, self._models = counters["stale_steps"], version, None
        self._returns.extend(counters["returns"])
        self.scores.add(counters.get("scores", {}))
        self.faults |= counters.get("faults", {})


def take_turns(
    collector: Collector,
    trainer: Trainer,
    schedules: Schedules,
    deliver: Callable[[Experience], bool],
    stopped: Callable[[], bool],
) -> None:
    """Runs until the trainer has finished. `deliver` feeds it, and returns whether its models changed."""
    changed, interval = True, trainer.learner.interval
    while not (trainer.finished or stopped()):
        try:
            # The steps are handed over only once the learner can no longer go on without them.
            while True:
                if changed:
                    collector.use(trainer.models(), interval)
                schedules.advance(trainer.progress)
                collector.run(trainer.wanted, stopped)
                if stopped() or not (changed := trainer.learn_ahead(collector.pending)):
                    break
        finally:
            # The steps before a failure are good, and the sinks must have them.
            changed = deliver(collector.take())
