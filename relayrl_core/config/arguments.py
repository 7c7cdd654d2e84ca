"""Tuples among the arguments that a config gives a user's class. TOML has only lists."""

import contextlib
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

_TUPLE = "__tuple__"


def mark_tuples(value: Any) -> Any:
    """Each tuple becomes `{ __tuple__ = [...] }`."""
    if isinstance(value, Mapping):
        return {key: mark_tuples(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = list(map(mark_tuples, value))
        return {_TUPLE: items} if isinstance(value, tuple) else items
    return value


def read_tuples(value: Any, every_list: bool = False) -> Any:
    """The inverse of `mark_tuples`."""
    if type(value) is dict:
        if value.keys() == {_TUPLE} and isinstance(value[_TUPLE], list):
            return tuple(read_tuples(value[_TUPLE], every_list))
        return {key: read_tuples(item, every_list) for key, item in value.items()}
    if type(value) is list:
        return (tuple if every_list else list)(read_tuples(item, every_list) for item in value)
    return value


def _has_list(value: Any) -> bool:
    return type(value) is list or (type(value) is dict and any(map(_has_list, value.values())))


def _wants_tuple(parameter: inspect.Parameter) -> bool:
    kinds = set(re.findall(r"\b(tuple|list)\b", str(parameter.annotation).lower()))
    return kinds == {"tuple"} or (not kinds and isinstance(parameter.default, tuple))


def call_with(function: Callable[..., Any], kwargs: Mapping[str, Any], *args: Any, like: Any = None) -> Any:
    """Calls `function`. A list becomes a tuple if its signature, or `like`'s, wants one, or if the call fails."""
    given = dict(kwargs)
    if not _has_list(given):
        return function(*args, **given)
    with contextlib.suppress(TypeError, ValueError):  # Compiled code may have no signature.
        for name, parameter in inspect.signature(like or function).parameters.items():
            if type(given.get(name)) is list and _wants_tuple(parameter):
                given[name] = read_tuples(given[name], every_list=True)
    try:
        return function(*args, **given)
    except (TypeError, ValueError, AssertionError) as failure:
        if not _has_list(given):
            raise
        try:
            return function(*args, **read_tuples(given, every_list=True))
        except Exception:
            raise failure from failure.__cause__
