"""A second thread that takes half of a job. It hands over sooner than an executor does."""

import contextvars
import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def _work(jobs: "queue.SimpleQueue[Any]") -> None:
    while (given := jobs.get()) is not None:
        context, job, answer = given
        try:
            answer.put((context.run(job, 1), None))
        except BaseException as error:
            answer.put((None, error))
        del given, job  # The job refers to the partner's owner, which must be free to go.


class Partner:
    """The thread sleeps when idle, and ends with this object."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=_work, args=(self._jobs,), name="relayrl-learner", daemon=True).start()
        weakref.finalize(self, self._jobs.put, None)

    def both(self, job: Callable[[int], T]) -> tuple[T, T]:
        answer: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._jobs.put((contextvars.copy_context(), job, answer))  # The context holds NumPy's errstate.
        try:
            first = job(0)
        finally:
            second, error = answer.get()
        if error is not None:
            raise error
        return first, second
