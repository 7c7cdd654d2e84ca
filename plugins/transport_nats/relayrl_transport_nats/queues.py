"""The bounded queues between an endpoint's user and the thread that talks to the broker."""

import asyncio
import threading
from collections import deque

from relayrl_core import RelayError

_UPKEEP = 256
"""Charged for each frame, so that many tiny ones cannot outgrow the budget."""
_SMALL = 64 << 10


class BoundedInbox:
    def __init__(self, budget: int) -> None:
        self._budget, self._held = budget, 0
        self._frames: deque[tuple[bytes, bytes]] = deque()
        self._changed = threading.Condition(threading.Lock())
        self._woken = False
        self._failure: RelayError | None = None

    def put(self, sender: bytes, frame: bytes) -> bool:
        """False if there is no room."""
        with self._changed:
            if self._held + len(frame) > self._budget:
                return False
            self._held += len(frame) + _UPKEEP
            self._frames.append((sender, frame))
            self._changed.notify()
        return True

    def get(self, seconds: float) -> tuple[bytes, bytes] | None:
        with self._changed:
            if not (self._frames or self._woken or self._failure) and seconds > 0:
                self._changed.wait(min(seconds, threading.TIMEOUT_MAX))
            if self._frames:
                arrival = self._frames.popleft()
                self._held -= len(arrival[1]) + _UPKEEP
                return arrival
            if self._failure:
                raise self._failure.with_traceback(None)
            if seconds > 0:
                self._woken = False
            return None

    def wake(self) -> None:
        with self._changed:
            self._woken = True
            self._changed.notify()

    def fail(self, failure: RelayError) -> None:
        with self._changed:
            self._failure = failure
            self._changed.notify()


class BoundedOutbox:
    def __init__(self, budget: int, loop: asyncio.AbstractEventLoop) -> None:
        self._budget, self._held, self._loop = budget, 0, loop
        self._frames: deque[tuple[bytes, bytes]] = deque()
        self._lock = threading.Lock()
        self._filled = asyncio.Event()
        self.idle = False
        """Whether the writer has sent everything and waits for more."""

    def put(self, peer: bytes, frame: bytes) -> None:
        """Drops the frame if there is no room. Large frames leave some for small ones."""
        room = self._budget if len(frame) < _SMALL else self._budget * 7 // 8
        with self._lock:
            if self._held + len(frame) > room:
                return
            self._held += len(frame) + _UPKEEP
            self._frames.append((peer, frame))
            was_idle, self.idle = self.idle, False
        if was_idle:
            self._loop.call_soon_threadsafe(self._filled.set)

    async def get(self) -> tuple[bytes, bytes]:
        while True:
            with self._lock:
                if self._frames:
                    peer, frame = self._frames.popleft()
                    self._held -= len(frame) + _UPKEEP
                    return peer, frame
                self.idle = True
                self._filled.clear()
            await self._filled.wait()

    def clear(self) -> None:
        with self._lock:
            self._frames.clear()
            self._held = 0
