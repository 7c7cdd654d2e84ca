"""Lets a run finish its step and save when it is asked to stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def deferred_interrupt(note: str) -> Iterator[Callable[[], bool]]:
    """Holds Ctrl-C or SIGTERM back until the block ends, and yields a function that says if one came.

    The `KeyboardInterrupt` then carries `note`. A second signal interrupts at once.
    """
    came = False

    def handle(*_: object) -> None:
        nonlocal came
        if came:
            raise KeyboardInterrupt
        came = True

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, handle) or signal.SIG_DFL)
        yield lambda: came
    if came:
        interrupt = KeyboardInterrupt()
        interrupt.add_note(note)
        raise interrupt
