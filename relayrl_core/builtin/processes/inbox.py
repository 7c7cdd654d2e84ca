"""The receiving half of an `Endpoint` whose frames arrive on another thread."""

import queue

from relayrl_core import Bytes, RelayError


class Inbox:
    """It has no limit of its own, so it is for peers that the link's window holds back."""

    def __init__(self) -> None:
        self._arrivals: queue.SimpleQueue[tuple[bytes, Bytes] | RelayError | None] = queue.SimpleQueue()

    def put(self, frame: Bytes, peer: bytes = b"") -> None:
        self._arrivals.put((peer, frame))

    def fail(self, failure: RelayError) -> None:
        """Once the earlier frames are taken, `receive` raises this, and goes on raising it."""
        self._arrivals.put(failure)

    def wake(self) -> None:
        self._arrivals.put(None)

    def receive(self, seconds: float) -> tuple[bytes, Bytes] | None:
        try:
            arrival = self._arrivals.get(timeout=seconds)
        except queue.Empty:
            return None
        if isinstance(arrival, RelayError):
            self.fail(arrival)
            raise arrival
        return arrival
