"""Describes what a program can use: Python names, commands, TOML keys and plugins' names."""

import argparse
import contextlib
import importlib
import inspect
import re
from unittest import mock

import attrs

from scripts import document_keys
from tests.release.stored import command_line

# RelayRL makes these and hands them out, so how they are made is internal.
_HANDED_OUT = {"Action", "Actor", "Evaluation", "Learned", "Pass", "Question", "Report", "ServedModel"}
_HANDED_OUT |= {"ServerContext", "Station", "Symbol"}
_OPERATORS = re.compile(
    r"__(call|len|getitem|enter|exit|neg|[lg][te]|r?(add|sub|mul|truediv|matmul|and|or))__"
)
_VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


def listed_members(page):
    """From docs/api.md: for each package, the members of each of its names."""
    listed = {}
    for package, section in re.findall(r"(?ms)^## (\S+)$(.*?)(?=^## |\Z)", page):
        module = importlib.import_module(package)
        rows = dict(re.findall(r"(?m)^\| `(\w+)` \|(.*?)\|", section))
        listed[package] = {
            name: re.findall(r"`(\w+)`", rows.get(name, "")) + _implied_members(getattr(module, name))
            for name in module.__all__
        }
    return listed


def _implied_members(kind):
    if not inspect.isclass(kind):
        return []
    if getattr(kind, "_is_protocol", False):
        return [name for name in vars(kind) if not name.startswith("_")]
    if kind.__name__.endswith("Suite"):
        return [name for name in ("steps", "good_return", "build_environment") if name in vars(kind)]
    made = ["__init__"] if "__init__" in vars(kind) and kind.__name__ not in _HANDED_OUT else []
    return made + list(filter(_OPERATORS.fullmatch, vars(kind)))


def describe_names(listed):
    """Each dotted name that exists, with its parameters if it is a function."""
    described = {}
    for package, names in listed.items():
        module = importlib.import_module(package)
        for name in filter(module.__all__.__contains__, names):
            found = getattr(module, name)
            described[f"{package}.{name}"] = parameters(found)
            for member in names[name]:
                if _has(found, member):
                    taken = parameters(getattr(found, member, None))
                    if member != "__call__" and _OPERATORS.fullmatch(member):
                        taken = None  # An operator's operands have no names.
                    described[f"{package}.{name}.{member}"] = taken
    return described


def _has(kind, member):
    return any(
        member in vars(each)
        or member in inspect.get_annotations(each)
        or re.search(rf"self\.{member}\b[^(\n]* = ", inspect.getsource(each))
        for each in kind.__mro__
        if each.__module__.startswith("relayrl")
    )


def parameters(function):
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return None
    taken = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, _default(each.default)] for each in taken if each.name != "self"]


def _default(value):
    if value is inspect.Parameter.empty:
        return None
    return (
        repr(value)
        if value is attrs.NOTHING or isinstance(value, int | float | str | tuple | None)
        else "..."
    )


def call_breaks(released, present):
    """Why a call that fitted the released parameters might not fit the present ones, or mean the same."""
    if present is None:
        return ["it is no longer a function"]
    breaks, now = [], {name: (place, kind, default) for place, (name, kind, default) in enumerate(present)}
    for place, (name, kind, default) in enumerate(released):
        if kind in _VARIADIC:
            breaks += [] if kind in [each[1] for each in present] else [f"*{name} is gone"]
        elif name not in now:
            breaks.append(f"{name} is gone")
        elif kind != "KEYWORD_ONLY" and now[name][:2] != (place, kind):
            breaks.append(f"{name} has moved")
        elif default is not None and now[name][2] != default:
            breaks.append(f"the default of {name} was {default} and is {now[name][2]}")
    known = [name for name, _, _ in released]
    required = [name for name, kind, default in present if default is None and kind not in _VARIADIC]
    return breaks + [f"{name} is new and required" for name in required if name not in known]


def describe_commands():
    """Each command's arguments: a flag by its name, and a positional one by its place."""
    with (
        mock.patch.object(
            argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit
        ) as parse,
        contextlib.suppress(SystemExit),
    ):
        command_line()(["--help"])
    return dict(_commands("relayrl", parse.call_args.args[0]))


def _commands(name, parser):
    arguments, place = {}, 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                yield from _commands(f"{name} {word}", inner)
            continue
        place += not action.option_strings
        for key in action.option_strings or [str(place)]:
            arguments[key] = {
                "values": action.nargs,
                "required": action.required,
                "default": str(action.default),
                "choices": action.choices and list(action.choices),
            }
    yield name, arguments


def describe_keys():
    """Each table's keys and defaults, as the config classes give them."""
    tables, table, keys = {}, "", {}
    for line in document_keys.page(brief=False).splitlines():
        if line.startswith("## "):
            tables[table := line[3:]] = keys = {}
        elif found := re.fullmatch(r"### (\w+)", line):
            tables[f"{table} {found[1]}"] = keys = {}
        elif found := re.search(r"It has the keys of `(.*?)`", line):
            keys |= tables[f"{table} {found[1]}"]
        elif found := re.match(r"\| `(.*?)` \| `?(.*?)`? \|", line):
            keys[found[1]] = found[2]
    return tables
