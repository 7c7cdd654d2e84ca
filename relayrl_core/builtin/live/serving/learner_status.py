"""What a served agent can tell of its learner: its state, and how far it lags."""

import collections
import time
from typing import Any

from relayrl_core.builtin.live.agent.learner_client import LearnerClient
from relayrl_core.builtin.live.link.receiver import SILENCE_SECONDS


class LearnerStatus:
    def __init__(self, learner: LearnerClient) -> None:
        self._learner = learner
        self._marks: collections.deque[tuple[float, int]] = collections.deque()
        """Pairs of a time and the number of frames that were queued by then, until the learner has taken those."""
        self._lag_seconds = 0.0

    def measure_lag(self) -> None:
        """Call it about once a second, from one thread."""
        outbox, marks, now = self._learner.client.outbox, self._marks, time.monotonic()
        while marks and marks[0][1] <= outbox.acknowledged:
            marks.popleft()
        self._lag_seconds = now - marks[0][0] if marks else 0.0
        # In a long outage the marks grow further apart, so that there are never many.
        if not marks or now - marks[-1][0] > self._lag_seconds / 100:
            marks.append((now, outbox.added))

    def state(self) -> tuple[str, str | None]:
        """One word, and why nothing is being learned, in words that give no path or address away."""
        client = self._learner.client
        if client.failure is not None:
            return "failed", "the learner has failed"
        if (terms := client.sender.terms) is None:
            return "starting", "the learner has not answered yet"
        if terms.draining:
            return "finished", "the learner has finished"
        if (silence := client.silence) > SILENCE_SECONDS:
            return "silent", f"the learner has not answered for {silence:.0f} s"
        return "learning", None

    def describe(self) -> dict[str, Any]:
        (state, detail), terms = self.state(), self._learner.client.sender.terms
        return {
            "state": state,
            "detail": detail,
            "version": terms and terms.version,
            "lag_seconds": self._lag_seconds,
        }
