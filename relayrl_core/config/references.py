"""References to secrets, `{ env = "NAME" }` and `{ file = "path" }`, among an environment's `kwargs`."""

from collections.abc import Callable
from typing import Any

import attrs

from relayrl_core.config.fields import Secret


def change_arguments(config: Any, change: Callable[[Any], Any]) -> Any:
    """`config` with `change` applied to every value in its `kwargs` and in its wrappers' `kwargs`, at any depth."""
    if type(config) in (list, tuple):
        return _rebuilt(config, [change_arguments(item, change) for item in config])
    if not attrs.has(type(config)):
        return config
    changes = {}
    for field in (field for field in attrs.fields(type(config)) if field.init):
        old = getattr(config, field.name)
        new = _change_items(old, change) if field.name == "kwargs" else change_arguments(old, change)
        if new is not old:
            changes[field.alias] = new
    return attrs.evolve(config, **changes) if changes else config


def _change_items(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) not in (dict, list, tuple):
        return value
    items = value.values() if type(value) is dict else value
    return _rebuilt(value, [_change_items(change(item), change) for item in items])


def _rebuilt(old: Any, items: list[Any]) -> Any:
    """`old` itself if no item has changed, so that a config without references stays the same object."""
    if all(a is b for a, b in zip(old.values() if type(old) is dict else old, items, strict=True)):
        return old
    return dict(zip(old, items, strict=True)) if type(old) is dict else type(old)(items)


def read_references(config: Any) -> Any:
    """A copy with each secret in place of its reference, for `build` alone. Stored configs keep the references."""
    return change_arguments(config, lambda value: value.read() if isinstance(value, Secret) else value)
