"""The one queue in which experience waits for the sinks or for a learner."""

import collections
import sys
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import attrs

from relayrl_core import RelayError, ThrottledLog

Item = TypeVar("Item")


@attrs.define(eq=False)
class Capacity:
    """How many items an outbox holds, and what becomes of one more. Outboxes may share a capacity and its counts."""

    reader: str = ""
    """Who the items wait for, as error messages name it: "sinks" or "learner"."""
    size: Callable[[], int] = lambda: sys.maxsize
    when_full: str = "wait"
    dropped_steps: int = 0
    warn: ThrottledLog = attrs.Factory(ThrottledLog)


class Outbox(Generic[Item]):
    """An item stays, in order, until it is acknowledged. One thread reads; several that put must hold a lock."""

    def __init__(self, capacity: Capacity | None = None) -> None:
        self.capacity = capacity or Capacity()
        self.added = self.acknowledged = 0
        self._items: collections.deque[Item] = collections.deque()

    def __len__(self) -> int:
        return len(self._items)

    def has_room(self) -> bool:
        return len(self._items) < self.capacity.size()

    def make_room(self, wait: Callable[[], object]) -> None:
        """If the outbox is full, raises or calls `wait`, as `when_full` says. Call this before recording anything."""
        if self.has_room() or self.capacity.when_full == "drop":
            return
        if self.capacity.when_full == "error":
            raise RelayError(
                f"The queue to the {self.capacity.reader} is full ({len(self)} trajectories), and nothing was "
                "recorded. Try again, raise agent.buffer_size or any agent.queue_megabytes, "
                'or set agent.when_full = "wait".'
            )
        wait()

    def put(self, item: Item, steps: int = 0, force: bool = False) -> bool:
        """Returns False if the item's `steps` are dropped, which `force` forbids."""
        capacity = self.capacity
        if force or capacity.when_full != "drop" or self.has_room():
            # A signal's handler may raise after any call, so no call stands between these two lines.
            self.added += 1
            self._items.append(item)
            return True
        capacity.dropped_steps += steps
        capacity.warn(
            "The %s cannot keep up: %d steps are dropped so far.", capacity.reader, capacity.dropped_steps
        )
        return False

    def peek(self, skip: int = 0) -> Iterator[Item]:
        """The items after the oldest `skip`. The items stay in the outbox."""
        return (self._items[index] for index in range(skip, len(self._items)))

    def acknowledge(self, count: int = 1) -> None:
        """Lets go of the oldest items."""
        for _ in range(count):
            self._items.popleft()
        self.acknowledged += count
