"""Turns plain tables into attrs classes, strictly, and collects every mistake on the way."""

import contextlib
import json
import math
import numbers
import operator
import os
import re
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import cattrs

from relayrl_core.config.arguments import mark_tuples, read_tuples
from relayrl_core.config.document import Typed
from relayrl_core.config.fields import Schedule, Secret
from relayrl_core.config.imports import Import
from relayrl_core.config.secrets import hide_secrets, is_reference
from relayrl_core.errors import RelayError
from relayrl_core.plugins.registry import suggest


@attrs.frozen
class Mistake:
    key: str
    problem: str
    """The rest of a sentence that starts with the key."""
    unknown: bool = False


class Mistakes(Exception):
    def __init__(self, *found: Mistake) -> None:
        self.found = list(found)

    @contextlib.contextmanager
    def under(self, key: str) -> Iterator[None]:
        """Catches the mistakes that the block raises, and keeps them with `key` in front of their own keys."""
        try:
            yield
        except Mistakes as inner:
            for mistake in inner.found:
                dot = "." if key and mistake.key and not mistake.key.startswith("[") else ""
                self.found.append(attrs.evolve(mistake, key=f"{key}{dot}{mistake.key}"))

    def add(self, key: str, problem: str) -> None:
        self.found.append(Mistake(key, problem))

    def raise_any(self) -> None:
        if self.found:
            raise self


def wrong(value: Any, wanted: str) -> Mistakes:
    return Mistakes(Mistake("", f"is {_show(value)}, but it must be {wanted}."))


def _show(value: Any) -> str:
    try:
        text = json.dumps(hide_secrets(value), ensure_ascii=False, default=str)
    except (TypeError, ValueError):
        text = f"a {type(value).__name__}"
    text = re.sub(r"""(://|^")[^"]*@""", r"\1...@", text)  # An address may hold a password.
    return text if len(text) <= 120 else text[:117] + "..."


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and abs(value) < 2**63  # type: ignore[operator]


def _whole(value: Any, _: Any) -> int:
    if not _is_number(value) or value != math.floor(value):
        raise wrong(value, "a whole number")
    return int(value)


def _number(value: Any, _: Any) -> float:
    if not (_is_number(value) or (isinstance(value, float) and math.isfinite(value))):
        raise wrong(value, "a finite number")
    return float(value)


def _exactly(kind: type, wanted: str) -> Callable[[Any, Any], Any]:
    def structure(value: Any, _: Any) -> Any:
        if not isinstance(value, kind):
            raise wrong(value, wanted)
        return kind(value)

    return structure


def _literal(value: Any, kind: Any) -> Any:
    for option in typing.get_args(kind):
        if isinstance(value, type(option)) and value == option:
            return option
    raise wrong(value, " or ".join(map(_show, typing.get_args(kind))))


def _originates(*origins: Any) -> Callable[[Any], bool]:
    return lambda kind: (typing.get_origin(kind) or kind) in origins


class Reader:
    """`folder` is where relative paths start."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # cattrs coerces freely by default, so every kind that a config may hold has a strict hook.
        self._converter = converter = cattrs.Converter()
        converter.register_structure_hook_func(attrs.has, self.table)
        converter.register_structure_hook_func(_originates(typing.Literal), _literal)
        converter.register_structure_hook_func(_originates(typing.Union, types.UnionType), self._union)
        converter.register_structure_hook_func(_originates(tuple, list), self._array)
        converter.register_structure_hook_func(_originates(dict, Mapping), self._mapping)
        converter.register_structure_hook(int, _whole)
        converter.register_structure_hook(float, _number)
        converter.register_structure_hook(bool, _exactly(bool, "true or false"))
        converter.register_structure_hook(str, _exactly(str, "text in quotes"))
        converter.register_structure_hook(Path, self._path)
        converter.register_structure_hook(Schedule, self._schedule)
        converter.register_structure_hook(Import, self._import)
        converter.register_structure_hook(Secret, self._secret)

    def table(self, table: Any, kind: type, defaults: Any = None) -> Any:
        """An instance of `kind`. Missing keys come from the instance `defaults`, if there is one."""
        if not isinstance(table, Mapping):
            raise wrong(table, "a table")
        fields = {field.name: field for field in attrs.fields(attrs.resolve_types(kind)) if field.init}
        mistakes, values = Mistakes(), {}
        for key in table:
            if key not in fields:
                mistakes.found.append(unknown_key(str(key), fields))
        for key, field in fields.items():
            with mistakes.under(key):
                if key in table:
                    values[field.alias] = self._field(table[key], field)
                elif defaults is not None:
                    values[field.alias] = getattr(defaults, key)
                elif field.default is attrs.NOTHING:
                    raise Mistakes(Mistake("", "is missing. Add it."))
        mistakes.raise_any()
        try:
            return kind(**values)
        except (ValueError, RelayError) as cause:
            raise Mistakes(Mistake("", f"cannot be used: {str(cause).rstrip('.')}.")) from cause

    def _field(self, given: Any, field: "attrs.Attribute[Any]") -> Any:
        kind: Any = field.type or Any
        default: Any = field.default
        if isinstance(default, attrs.Factory):  # type: ignore[arg-type]
            default = None if default.takes_self else default.factory()
        if kind is not Schedule and type(default) is kind and attrs.has(kind):
            value = self.table(given, kind, default)
        else:
            value = self._converter.structure(given, kind)
        try:
            if field.validator is not None:
                # A validator that reads other fields fails here, and runs later, when the instance is made.
                with contextlib.suppress(AttributeError):
                    field.validator(None, field, value)
        except (ValueError, TypeError, RelayError) as cause:
            reason = str(cause.args[0] if cause.args else cause)
            raise Mistakes(
                Mistake("", f"is {_show(given)}, but {reason}{'' if reason[-1:] in '.?' else '.'}")
            ) from cause
        return value

    def _union(self, value: Any, kind: Any) -> Any:
        options = [option for option in typing.get_args(kind) if option is not type(None)]
        if value is None and len(options) < len(typing.get_args(kind)):
            return None
        failures = []
        for option in options:
            try:
                return self._converter.structure(value, option)
            except Mistakes as failure:
                failures.append(failure)
        # A mistake inside a table says more than a list of the forms that the value could take.
        if inside := [failure for failure in failures if failure.found[0].key or len(failures) == 1]:
            raise inside[0]
        forms = (failure.found[0].problem.rpartition("it must be ")[2].rstrip(".") for failure in failures)
        raise wrong(value, ", or ".join(forms))

    def _array(self, value: Any, kind: Any) -> Any:
        if not isinstance(value, list | tuple):
            raise wrong(value, "an array in [brackets]")
        items = self._items(
            {f"[{n}]": item for n, item in enumerate(value)}, (*typing.get_args(kind), Any)[0]
        )
        return (typing.get_origin(kind) or kind)(items.values())

    def _mapping(self, value: Any, kind: Any) -> dict[str, Any]:
        return self._items(value, (Any, *typing.get_args(kind))[-1])

    def _items(self, value: Any, item_kind: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise wrong(value, "a table")
        mistakes, items = Mistakes(), {}
        for key, item in value.items():
            with mistakes.under(str(key)):
                items[key] = self._converter.structure(read_tuples(item), item_kind)
        mistakes.raise_any()
        return items

    def _path(self, value: Any, _: Any) -> Path:
        if not isinstance(value, str | os.PathLike) or not str(value).strip() or "\0" in str(value):
            raise wrong(value, "a path, and not an empty one")
        start = Path.cwd() if isinstance(value, Typed) else self._folder
        return start / os.path.expanduser(value)  # noqa: PTH111 (Path's own raises for an unknown user.)

    def _import(self, value: Any, _: Any) -> Import:
        with contextlib.suppress(ValueError):
            if isinstance(value, str):
                return Import.parse(value, Path.cwd() if isinstance(value, Typed) else self._folder)
        raise wrong(value, 'like "package.module:Name" or "file.py:Name"')

    def _secret(self, value: Any, _: Any) -> Any:
        if not isinstance(value, Mapping):
            # The value may be the secret itself, so it is not shown.
            raise Mistakes(Mistake("", 'is a secret, so it must be { file = "path" } or { env = "NAME" }.'))
        return self.table(value, Secret)

    def argument(self, value: Any) -> Any:
        """Reads one of the user's `kwargs`, which have no types. A reference to a secret becomes a `Secret`."""
        return self.table(value, Secret) if is_reference(value) else value

    def _schedule(self, value: Any, _: Any) -> Any:
        if isinstance(value, Mapping):
            return self.table(value, Schedule)
        if not _is_number(value):
            raise wrong(value, "a number, or a schedule such as { start = 1e-3, end = 0.0 }")
        return Schedule.constant(float(value))


def unknown_key(key: str, known: Mapping[str, Any]) -> Mistake:
    near = suggest(key, known)
    remedy = f'Did you mean "{near}"?' if near else f"Remove it (known here: {', '.join(known) or 'none'})."
    return Mistake(key, f"is not a known key. {remedy}", unknown=True)


def plain(value: Any) -> Any:
    """The inverse of `Reader`: values that TOML can hold. None is left out, as TOML has no word for it."""
    if isinstance(value, Schedule) and value.start == value.end:
        return value.start
    if attrs.has(type(value)) and not isinstance(value, Import):
        fields = {f.name: getattr(value, f.name) for f in attrs.fields(type(value)) if f.init}
        # A dict holds a user's own arguments, so no field's type will say what was a tuple.
        return plain({name: mark_tuples(v) if type(v) is dict else v for name, v in fields.items()})
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, bool | float):
        return value
    if isinstance(value, numbers.Real):
        return operator.index(value) if isinstance(value, numbers.Integral) else float(value)
    return plain(value.tolist()) if hasattr(value, "tolist") else str(value)
