"""Lets a run finish its step and save when it is asked to stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")


class _Abandon(KeyboardInterrupt):
    pass


class _Deferral(threading.local):
    came = abandons = False


_deferral = _Deferral()


@contextlib.contextmanager
def handling_stops(handle: Callable[..., object] = signal.default_int_handler) -> Iterator[None]:
    """Has Ctrl-C and SIGTERM handled alike, by default with a `KeyboardInterrupt`."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, handle) or signal.SIG_DFL)
        yield


@contextlib.contextmanager
def deferred_interrupt(note: str, *, sigterm_raises: bool = True) -> Iterator[Callable[[], bool]]:
    """Holds Ctrl-C or SIGTERM back until the block ends, and yields a function that says if a signal came.

    The `KeyboardInterrupt` then carries `note`. A second signal interrupts at once. Without `sigterm_raises`,
    SIGTERM is the usual way to end the block, and only Ctrl-C raises after it.
    """
    came = raises = False

    def handle(number: int, _: object) -> None:
        nonlocal came, raises
        if came:
            raise KeyboardInterrupt
        came = _deferral.came = True
        raises = sigterm_raises or number != signal.SIGTERM
        if _deferral.abandons:
            raise _Abandon

    try:
        with handling_stops(handle):
            yield lambda: came
    finally:
        _deferral.came = False
    if raises:
        interrupt = KeyboardInterrupt()
        interrupt.add_note(note)
        raise interrupt


def unless_interrupted(work: Callable[[], T]) -> T | None:
    """Within `deferred_interrupt`, lets a signal abandon `work` at once and returns None. `work` must only read."""
    try:
        try:
            _deferral.abandons = True
            return None if _deferral.came else work()
        finally:
            _deferral.abandons = False
    except _Abandon:
        return None
