"""A second thread that takes half of the work. It sleeps when idle, and never spins."""

import contextlib
import ctypes
import os
import queue
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

Job = Callable[[], object]
_present_core = ctypes.PyDLL(None).sched_getcpu if sys.platform == "linux" else None


def _work(offers: "queue.SimpleQueue[Any]") -> None:
    np.seterr(all="ignore")  # For this thread, as `Compute.learning` has it for the other.
    while (offer := offers.get()) is not None:
        offered, answer = offer
        try:
            claimed = offered.pop()
        except IndexError:
            continue
        try:
            for job in claimed:
                job()
            answer.put(None)
        except BaseException as error:
            answer.put(error)


class HelperThread:
    """Unless `wanted`, the caller does both halves. The thread starts on first use, and ends with this object."""

    def __init__(self, wanted: bool) -> None:
        self._wanted = wanted
        self._offers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    @property
    def started(self) -> bool:
        return self._thread is not None

    @contextlib.contextmanager
    def apart(self) -> Iterator[None]:
        """Holds the caller to its present core, and the helper to the others.

        Linux often wakes a thread on the core of the one that woke it, and then the two only take turns.
        """
        with contextlib.ExitStack() as stack:
            # A sandbox may refuse, and then only speed is lost.
            with contextlib.suppress(OSError, ValueError):
                if sys.platform == "linux" and _present_core and self._thread and self._thread.native_id:
                    cores, own = os.sched_getaffinity(0), {_present_core()}
                    os.sched_setaffinity(self._thread.native_id, cores - own)
                    os.sched_setaffinity(0, own)
                    stack.callback(os.sched_setaffinity, 0, cores)
            yield

    def share(self, own: Sequence[Job], other: Sequence[Job]) -> None:
        """Does both series of jobs. If the helper has not begun `other` when `own` is done, the caller does."""
        if not (other and self._wanted):
            for job in (*own, *other):
                job()
            return
        if self._thread is None:
            self._start()
        offered = [other]  # Whoever pops it does it.
        answer: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        self._offers.put((offered, answer))
        try:
            for job in own:
                job()
        finally:
            try:
                left, error = offered.pop(), None
            except IndexError:
                left, error = (), answer.get()
        if error is not None:
            raise error
        for job in left:
            job()

    def _start(self) -> None:
        self._thread = threading.Thread(
            target=_work, args=(self._offers,), name="relayrl-learner", daemon=True
        )
        self._thread.start()
        weakref.finalize(self, self._offers.put, None)
