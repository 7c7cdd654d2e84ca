"""The steps that wait for the learner's next update."""

from collections.abc import Callable, Mapping

from relayrl_core.data.batch import Batch, Experience
from relayrl_core.data.throttle import ThrottledLog
from relayrl_core.plugins.learner import Learner


class Rollout:
    """An on-policy learner cannot use steps from a model more than its `max_version_lag` old. They are *stale*."""

    def __init__(self, prepare: Callable[[Batch], Batch]) -> None:
        self._prepare = prepare
        self._batches: dict[str, list[Batch]] = {}
        self.steps = self.stale_steps = 0
        self._lately = (0, 0)
        """The stale steps, and all steps, since their share was last looked at."""
        self._warn = ThrottledLog()

    def add(self, experience: Experience, learner: Learner, version: int) -> None:
        """Keeps the steps that the learner can use. `version` is that of the learner's present models."""
        lag, given, kept = learner.max_version_lag, 0, 0
        for name, batch in experience.batches.items():
            given += len(batch.rewards)
            # A version above the learner's comes from an earlier run that served at the same address.
            if lag is None or (batch.log_probs is not None and batch.versions.max() <= version):
                usable = self._prepare(batch).learnable(None if lag is None else max(version - lag, 0))
                if steps := len(usable.rewards):
                    kept += steps
                    self._batches.setdefault(name, []).append(usable)
        # An environment step may be several agents' steps, so it counts by the share of those that are kept.
        fresh = experience.steps * kept // given if given else 0
        self.steps += fresh
        if lag is not None:
            self._count_stale(experience.steps - fresh, experience.steps, learner.interval)

    def _count_stale(self, stale: int, steps: int, interval: int) -> None:
        self.stale_steps += stale
        lately = self._lately = (self._lately[0] + stale, self._lately[1] + steps)
        if lately[1] >= max(interval, 200):
            self._lately = (0, 0)
            if 2 * lately[0] > lately[1]:
                self._warn(
                    "%d of the last %d steps were dropped as stale. If they reach the learner late, raise "
                    "algorithm.max_version_lag. Steps that were recorded, or taken by a pinned model or a "
                    "deterministic actor, need an off-policy algorithm.",
                    *lately,
                )

    def joined(self) -> dict[str, Batch]:
        return {name: Batch.concatenate(parts) for name, parts in self._batches.items()}

    def replace(self, batches: Mapping[str, Batch], steps: int) -> None:
        self._batches, self.steps = {name: [batch] for name, batch in batches.items()}, steps
