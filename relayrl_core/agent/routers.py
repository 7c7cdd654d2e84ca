"""Threads that carry trajectories to the sinks, in order for each actor."""

import collections
import logging
import threading
import time

import attrs

from relayrl_core.agent.episode import Piece
from relayrl_core.data.pieces import Joiner
from relayrl_core.data.trajectory import Trajectory
from relayrl_core.errors import RelayError
from relayrl_core.outputs.sinks import Delivery, Sinks

_SECONDS_TO_RETRY = 1.0
_SECONDS_TO_FLUSH = 1.0
_log = logging.getLogger("relayrl")


@attrs.define(eq=False)
class ActorQueue:
    """One actor's buffer. Only one router works on it at a time, whatever their number, which keeps the order."""

    items: collections.deque[Piece | list[Delivery]] = attrs.field(factory=collections.deque)
    joiner: Joiner | None = None
    """Undoes the cuts that are made for a learner's sake."""
    holding: bool = False
    """Whether the joiner will be left with part of an episode, which only that episode's end releases."""
    closing: bool = False
    """Set when its actor is being closed, which must then stop waiting for the learner."""
    added: int = 0
    carried: int = 0


class Routers:
    def __init__(self, sinks: Sinks, count: int, capacity: int, when_full: str) -> None:
        self.sinks = sinks
        self.failure: RelayError | None = None
        """A sink's failure that no caller has been told of yet."""
        self.dropped_steps = 0
        self._capacity, self._when_full = capacity, when_full
        self._lock = lock = threading.RLock()
        self._work, self._moved = threading.Condition(lock), threading.Condition(lock)
        # A queue with items is in `_busy`, and is ready, stalled by a failure, or with a router.
        self._busy: set[ActorQueue] = set()
        self._ready: collections.deque[ActorQueue] = collections.deque()
        self._stalled: list[ActorQueue] = []
        self._retry_at = self._flush_at = float("inf")
        self._drops = self._running = self.count = 0
        self.resize(count)

    @property
    def depth(self) -> int:
        with self._work:
            return sum(len(queue.items) for queue in self._busy)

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

    def has_room(self, queue: ActorQueue) -> bool:
        return len(queue.items) < self._capacity

    def make_room(self, queue: ActorQueue) -> None:
        """Waits or raises, as `when_full` says, before the caller has changed anything."""
        if self.has_room(queue) or self._when_full == "drop":
            return
        if self._when_full == "error":
            raise RelayError(
                f"The actor's buffer is full ({self._capacity} trajectories), and nothing was recorded. Try again, "
                'raise agent.buffer_size, or set agent.when_full = "wait".'
            )
        with self._moved:
            while not self.has_room(queue):
                self.raise_failure()
                self._moved.wait()

    def put(self, queue: ActorQueue, item: Piece | Trajectory, last: bool = False) -> None:
        """An actor's `last` item is taken even if there is no room, and so is the end of a held episode."""
        ends = item.terminated or item.truncated
        entry = item if isinstance(item, Piece) else [Delivery(item)]
        with self._lock:  # Entering a Condition runs Python code, in which a signal's handler may raise.
            if (
                not self.has_room(queue)
                and self._when_full == "drop"
                and not (last or (ends and queue.holding))
            ):
                self.dropped_steps += len(item)
                self._drops += 1
                if self._drops.bit_count() == 1:
                    _log.warning("The sinks cannot keep up: %d steps are dropped so far.", self.dropped_steps)
                return
            # It may also raise after any call, so there is none until the queue is in order.
            queue.items += (entry,)
            queue.added += 1
            queue.holding = queue.joiner is not None and not ends
            if queue not in self._busy:
                self._busy |= {queue}
                self._ready += (queue,)
                self._work.notify()

    def drain(self) -> None:
        """Waits for what has been put so far. What failed before gets a fresh try, which decides."""
        with self._moved:
            self.failure = None
            self._retry()
            for queue, added in [(queue, queue.added) for queue in self._busy]:
                while queue.carried < added and self.count:
                    if queue in self._stalled and self.failure is None:
                        self._retry()  # Another caller was told of the failure.
                    self.raise_failure()
                    self._moved.wait()

    def close(self) -> None:
        """If this raises, nothing is lost, and it can be called again."""
        try:
            self.drain()
        except RelayError:
            self.sinks.flush()  # What did reach a sink should be safe, whatever happens next.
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
                self._carry(job) if isinstance(job, ActorQueue) else job.flush()
            except Exception as cause:  # A router that died would leave its callers waiting for ever.
                failure = (
                    cause
                    if isinstance(cause, RelayError)
                    else RelayError(f"A trajectory cannot be made: {cause!r}")
                )
            with self._work:
                now = time.monotonic()
                if failure is not None:
                    self.failure, self._retry_at = failure, now + _SECONDS_TO_RETRY
                if isinstance(job, ActorQueue):
                    if not job.items:
                        self._busy.remove(job)
                    else:
                        (self._ready if failure is None else self._stalled).append(job)
                if isinstance(job, ActorQueue) or failure is not None:
                    self._flush_at = min(self._flush_at, now + _SECONDS_TO_FLUSH)
                self._moved.notify_all()

    def _next_job(self) -> ActorQueue | Sinks | None:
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

    def _carry(self, queue: ActorQueue) -> None:
        item = queue.items[0]
        if isinstance(item, Piece):
            pieces = () if item.routed else item.batch().trajectories()
            deliveries = list(map(Delivery, queue.joiner.add(pieces) if queue.joiner else pieces))
            item.routed = True
            item = queue.items[0] = deliveries
        for delivery in item:
            self.sinks.deliver(delivery)
        queue.items.popleft()
        queue.carried += 1
