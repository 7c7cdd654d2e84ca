"""Tells objects when they find themselves in a fork, which has their files but none of their threads."""

import os
import weakref
from collections.abc import Callable
from typing import Any

# Not `weakref.WeakMethod`, whose own callback can fail, and print that, while the interpreter exits.
_listeners = weakref.WeakKeyDictionary[Any, set[Callable[[Any], None]]]()


def after_fork(method: Any) -> None:
    """Has a bound method called in each new fork, for as long as its object lives."""
    _listeners.setdefault(method.__self__, set()).add(method.__func__)


def _tell() -> None:
    for listener, functions in list(_listeners.items()):
        for function in functions:
            function(listener)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_tell)
