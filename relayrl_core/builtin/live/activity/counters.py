"""Where a served agent's threads note what they do."""

import collections
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from relayrl_core import Columns, Experience, Layout, Step
from relayrl_core.builtin.live.activity.history import History
from relayrl_core.builtin.live.activity.period import Period
from relayrl_core.builtin.live.activity.returns import Returns, Tag

_PLOTTED_TAGS = 8


class Activity:
    """Any thread may add to it. `gather` must be called about once a second, and does most of the counting."""

    def __init__(self) -> None:
        self.began, self._lock = time.time(), threading.Lock()
        self.actions: collections.deque[tuple[Layout, Columns]] = collections.deque()
        """The actions that are not counted yet. Appending one here is all that a decision pays."""
        self._totals = collections.Counter(decisions=0, refusals=0)
        self._latest, self._history = Period(), History()
        self._pinned_ids: set[int] = set()

    def add_steps(
        self, layout: Layout, steps: Sequence[Step], earned: float | None, tags: Iterable[Tag]
    ) -> None:
        """An actor's steps. If they end an episode, `earned` is its return, which counts for the last step's model."""
        self.actions.extend([(layout, step.actions) for step in steps])
        if earned is not None:
            with self._lock:
                self._latest.returns.add(earned, tags, steps[-1].chooser.model_id)

    def add_upload(self, upload: Experience) -> None:
        """The steps of a client that acts locally."""
        (batch,) = upload.batches.values()
        self.actions.append((batch.spaces.actions, batch.actions))
        ends = batch.last_rows[batch.terminated | batch.truncated]
        model_ids = [0] * len(ends) if batch.model_ids is None else batch.model_ids[ends].tolist()
        with self._lock:
            for earned, model_id in zip(upload.returns, model_ids, strict=False):
                self._latest.returns.add(earned, (), model_id)

    def add_returns(self, returns: Returns) -> None:
        with self._lock:
            self._latest.returns.merge(returns)

    def add_refusal(self, reason: str) -> None:
        with self._lock:
            self._latest.refusals.add(reason)

    def add_pin(self, model_id: int) -> None:
        """What this model earns from now on counts as pinned. Its decisions go on closing after the pin has ended."""
        self.gather()
        self._pinned_ids.add(model_id)

    def gather(self) -> None:
        """Moves all that has been noted into the history."""
        with self._lock:
            latest, self._latest = self._latest, Period()
            by_layout: dict[Layout, list[Columns]] = {}
            for _ in range(len(self.actions)):
                layout, actions = self.actions.popleft()
                by_layout.setdefault(layout, []).append(actions)
            for layout, parts in by_layout.items():
                joined = {path: np.concatenate([part[path] for part in parts]) for path in layout.leaves}
                latest.add_actions(layout, joined)
            latest.pinned.merge(row for row in latest.returns.models if row[0] in self._pinned_ids)
            self._totals["decisions"] += latest.decisions
            for reason, count, _ in latest.refusals:
                self._totals.update({"refusals": count, f"refusals.{reason}": count})
            self._history.add(time.time(), latest)

    def totals(self) -> dict[str, int]:
        """The decisions and the refusals that have been gathered since the start."""
        with self._lock:
            return dict(self._totals)

    def describe(self, seconds: float, with_periods: bool) -> dict[str, Any]:
        """The last `seconds` as a whole, and if asked for, period by period."""
        self.gather()
        with self._lock:
            width, periods = self._history.read(self.began, time.time(), seconds)
        whole = Period.joined(periods.values())
        described = whole.describe()
        if with_periods:
            plotted = [tag for tag, _, _ in whole.returns.tags][:_PLOTTED_TAGS]
            described["period_seconds"] = width
            described["periods"] = [
                {"time": start, **period.describe(plotted)} for start, period in periods.items()
            ]
        return described
