"""Tells objects when they find themselves in a fork, which has their files but none of their threads."""

import os
import weakref
from collections.abc import Callable

_listeners: set["weakref.WeakMethod[Callable[[], None]]"] = set()


def after_fork(method: Callable[[], None]) -> None:
    """Has a bound method called in each new fork, for as long as its object lives."""
    _listeners.add(weakref.WeakMethod(method, _listeners.discard))


def _tell() -> None:
    for listener in list(_listeners):
        if (method := listener()) is not None:
            method()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_tell)
