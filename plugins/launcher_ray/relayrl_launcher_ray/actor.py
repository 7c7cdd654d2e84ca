"""The Ray actor that runs one collector. Its calls run on several threads, in any order."""

import os
import queue
import sys
import threading
import traceback

from relayrl_core import Bytes, Inbox, InputError, RelayError, run_collector

Ending = tuple[bool, str, str]
"""Whether bad input was at fault, and what went wrong: nothing, if the collector finished."""


class _Stopped(RelayError):
    """The run is over."""


class Mailbox(Inbox):
    """The collector's `Endpoint`."""

    def __init__(self) -> None:
        super().__init__()
        self.outbox: queue.SimpleQueue[bytes | Ending] = queue.SimpleQueue()

    def send(self, frame: Bytes, peer: bytes = b"") -> None:
        self.outbox.put(bytes(frame))

    def close(self) -> None:
        """What was sent stays in the outbox, ahead of the ending."""


class CollectorActor:
    def __init__(self) -> None:
        self._mailbox, self._lock = Mailbox(), threading.Lock()
        self._early: dict[int, bytes] = {}
        self._next = 0

    def run(self, job: bytes) -> None:
        os.dup2(2, 1)  # Ray repeats each stream on the driver's, and standard output is for the answer.
        sys.stdout = sys.stderr
        ending = (False, "", "")
        try:
            run_collector(job, self._mailbox)
        except _Stopped:
            pass
        except BaseException as cause:
            text = str(cause) if isinstance(cause, RelayError) else traceback.format_exc()
            ending = (isinstance(cause, InputError), text or repr(cause), traceback.format_exc())
        self._mailbox.outbox.put(ending)

    def deliver(self, number: int, frame: bytes) -> None:
        with self._lock:
            self._early[number] = frame
            while self._next in self._early:
                self._mailbox.put(self._early.pop(self._next))
                self._next += 1

    def take(self) -> list[bytes | Ending]:
        """Waits for the collector to send something, and returns all that it has sent."""
        outbox = self._mailbox.outbox
        return [outbox.get(), *(outbox.get() for _ in range(outbox.qsize()))]

    def stop(self) -> None:
        self._mailbox.fail(_Stopped("The run is over."))
