"""The receiving half of an `Endpoint` whose frames arrive on another thread."""

import queue

from relayrl_core import Bytes, RelayError


class Inbox:
    """An inbox is unbounded. Use it only for peers whose unacknowledged frames the link already limits."""

    def __init__(self) -> None:
        self._arrivals: queue.SimpleQueue[tuple[bytes, Bytes] | RelayError | None] = queue.SimpleQueue()

    def put(self, frame: Bytes, peer: bytes = b"") -> None:
        self._arrivals.put((peer, frame))

    def fail(self, failure: RelayError) -> None:
        """Once the earlier frames are taken, every call of `receive` raises `failure`."""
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
