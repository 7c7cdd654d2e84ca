"""Threads that carry trajectories to the sinks, in order for each actor."""

import collections
import itertools
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

import attrs

from relayrl_core import RelayError, Sinks, Trajectory
from relayrl_core.builtin.live.link.client import as_relay_error
from relayrl_core.builtin.live.link.outbox import Outbox

_SECONDS_TO_RETRY = 1.0
_SECONDS_TO_FLUSH = 0.8
_SECONDS_TO_CARRY = 0.05


@attrs.define
class Delivery:
    """Trajectories on their way to the sinks. `make` builds them when their turn comes, on a router's thread."""

    make: Callable[[], Iterable[Trajectory]] | None
    unwritten: collections.deque[Any] = attrs.Factory(collections.deque)


Queue = Outbox[Delivery]


class Routers:
    """Only one router works on an actor's queue at a time, which keeps each actor's trajectories in order."""

    def __init__(self, sinks: Sinks, count: int) -> None:
        self.sinks = sinks
        self.failure: RelayError | None = None
        """A sink's failure that no caller has been told of yet."""
        self._lock = lock = threading.RLock()
        self._work, self._moved = threading.Condition(lock), threading.Condition(lock)
        # A queue with items is in `_busy`, and is ready, stalled by a failure, or with a router.
        self._busy: set[Queue] = set()
        self._ready: collections.deque[Queue] = collections.deque()
        self._stalled: list[Queue] = []
        self._retry_at = self._flush_at = float("inf")
        self._running = self.count = 0
        self.resize(count)

    @property
    def depth(self) -> int:
        with self._work:
            return sum(len(queue) for queue in self._busy)

    def resize(self, count: int) -> None:
        with self._work:
            self.count = count
            while self._running < count:
                self._running += 1
                threading.Thread(target=self._route, name="relayrl-router", daemon=True).start()
            self._work.notify_all()

    def raise_failure(self) -> None:
        failure, self.failure = self.failure, None
        if failure is not None:
            raise failure

    def make_room(self, queue: Queue) -> None:
        def wait() -> None:
            with self._moved:
                while not queue.has_room():
                    self.raise_failure()
                    self._moved.wait()

        queue.make_room(wait)

    def put(self, queue: Queue, delivery: Delivery, steps: int, force: bool = False) -> bool:
        with self._lock:  # Entering a Condition runs Python code, in which a signal's handler may raise.
            # A handler may also raise after any call. So mark the queue as ready before filling it: an empty
            # queue that is ready does no harm.
            if queue not in self._busy:
                self._busy |= {queue}
                self._ready += (queue,)
                self._work.notify()
            return queue.put(delivery, steps, force)

    def flush_soon(self) -> None:
        """Schedules a flush of the sinks, after a moment for the queued trajectories to reach them. Does not wait."""
        with self._work:
            if self._busy or self._flush_at < float("inf"):
                self._flush_at = min(self._flush_at, time.monotonic() + _SECONDS_TO_CARRY)
                self._work.notify()

    def drain(self) -> None:
        """Waits until the sinks have all that is queued. A failed write is tried once more before this raises."""
        with self._moved:
            self.failure = None
            self._retry()
            for queue, added in [(queue, queue.added) for queue in self._busy]:
                while queue.acknowledged < added and self.count:
                    if queue in self._stalled and self.failure is None:
                        self._retry()  # Another caller was told of the failure.
                    self.raise_failure()
                    self._moved.wait()

    def close(self) -> None:
        """If this raises, nothing is lost, and it can be called again."""
        try:
            self.drain()
        except RelayError:
            self.sinks.flush()  # Keep safe the trajectories that did reach a sink.
            raise
        self.sinks.close()
        self.resize(0)
        with self._moved:
            self._moved.wait_for(lambda: not self._running)

    def _retry(self) -> None:
        self._ready += self._stalled
        self._stalled, self._retry_at = [], float("inf")
        self._work.notify_all()

    def _route(self) -> None:
        while (job := self._next_job()) is not None:
            failure = None
            try:
                self._deliver(job) if isinstance(job, Outbox) else job.flush()
            except Exception as cause:  # A router that died would leave its callers waiting for ever.
                failure = as_relay_error(cause, "A trajectory cannot be made")
            with self._work:
                now = time.monotonic()
                if failure is not None:
                    self.failure, self._retry_at = failure, now + _SECONDS_TO_RETRY
                if isinstance(job, Outbox):
                    if not job:
                        self._busy.remove(job)
                    else:
                        (self._ready if failure is None else self._stalled).append(job)
                if isinstance(job, Outbox) or failure is not None:
                    self._flush_at = min(self._flush_at, now + _SECONDS_TO_FLUSH)
                self._moved.notify_all()

    def _deliver(self, queue: Queue) -> None:
        """Writes the oldest item, if there is one. After a failure, another call goes on from the sink that failed."""
        for delivery in itertools.islice(queue.peek(), 1):
            trajectories, delivery.make = delivery.make() if delivery.make else (), None
            self.sinks.write(trajectories, delivery.unwritten)
            queue.acknowledge()

    def _next_job(self) -> Queue | Sinks | None:
        """A queue to carry from, the sinks if they are due a flush, or None if this router is to end."""
        with self._work:
            while self._running <= self.count:
                now = time.monotonic()
                if now >= self._retry_at:
                    self._retry()
                if now >= self._flush_at:
                    self._flush_at = float("inf")
                    return self.sinks
                if self._ready:
                    return self._ready.popleft()
                self._work.wait(min(self._retry_at - now, self._flush_at - now, threading.TIMEOUT_MAX))
            self._running -= 1
            self._work.notify()  # The call that woke this router may have been meant for work.
            self._moved.notify_all()
            return None
