"""Rewrites the tables of keys in docs/configuration.md from the config classes."""

import typing
from collections.abc import Iterator
from pathlib import Path

import attrs

from relayrl_core import Import, Schedule, Secret, plain, registry
from relayrl_core.builtin.defaults.toml_text import assignment
from relayrl_core.config.config import declared_tables
from relayrl_nets import NetworkConfig
from relayrl_sweep.config import SweepConfig

PAGE = Path(__file__).parent.parent / "docs" / "configuration.md"
MARK = "<!-- Everything below is written by scripts/document_keys.py. -->"
ORDER = "run env eval algorithm data self_play spaces agent rewards sinks collectors transport codecs server monitors"


def tables() -> Iterator[tuple[str, list[type], str | None]]:
    """For each: its heading, the classes of its own keys, and the kind of offer that has further keys."""
    for name in ORDER.split():
        owners = [table for table in declared_tables() if table.name == name]
        heading = f"[[{name}]]" if owners[0].many else f"[{name}]"
        yield (
            heading,
            [table.keys for table in owners if table.keys],
            owners[0].chooses or owners[0].shared_with,
        )
    yield "[sweep]", [SweepConfig], None


def rows(kind: type, defaults: object = None, prefix: str = "", brief: bool = False) -> Iterator[str]:
    """If `brief`, a network takes one row."""
    for field in attrs.fields(attrs.resolve_types(kind)):
        default = field.default if defaults is None else getattr(defaults, field.name)
        default = default.factory() if isinstance(default, attrs.Factory) else default
        inner = next(
            (k for k in (field.type, *typing.get_args(field.type)) if isinstance(k, type) and attrs.has(k)),
            None,
        )
        if brief and inner is NetworkConfig:
            usual = plain(NetworkConfig())
            own = {key: value for key, value in plain(default).items() if value != usual.get(key)}
            shown = f"`{assignment('', own).removeprefix(' = ')}`" if own else ""
            yield f"| `{prefix}{field.name}` | {shown} | {field.metadata['help']} See [its keys](#network). |"
            continue
        if inner is not field.type or inner in (Schedule, Import, Secret):
            text = "" if default is None else "required" if default is attrs.NOTHING else None
            shown = f"`{assignment('', plain(default)).removeprefix(' = ')}`" if text is None else text
            yield f"| `{prefix}{field.name}` | {shown} | {field.metadata['help']} |"
        if inner not in (None, Schedule, Import, Secret):
            yield from rows(inner, default if inner is field.type else None, f"{prefix}{field.name}.")


def table(lines: list[str]) -> list[str]:
    return ["| Key | Default | Meaning |", "| --- | --- | --- |", *lines, ""] if lines else []


def page(brief: bool = True) -> str:
    lines = [PAGE.read_text().partition(MARK)[0] + MARK, ""]
    for heading, own, kind in tables():
        lines += [f"## {heading}", "", *table([row for keys in own for row in rows(keys)])]
        earlier: dict[str, list[str]] = {}
        for entry in sorted(registry().entries, key=lambda entry: entry.distribution):
            if entry.kind == kind:
                keys = list(rows(entry.offer.config, brief=brief))
                bases = [
                    name for name, known in earlier.items() if len(known) > 4 and set(known) <= set(keys)
                ]
                more = (
                    f" It has the keys of `{bases[-1]}`."
                    if bases
                    else ""
                    if keys
                    else " It has no keys of its own."
                )
                name = entry.offer.name
                title = f"relayrl serve {name}" if kind == "server" else name
                lines += [f"### {title}", "", f"From `{entry.distribution}`.{more}", ""]
                lines += table([key for key in keys if not bases or key not in earlier[bases[-1]]])
                earlier[entry.offer.name] = keys
        if brief and kind == "algorithm":
            lines += [
                "### network",
                "",
                "The keys of `[algorithm.network]`. An algorithm's row `network` gives any defaults of its own.",
                "",
                *table(list(rows(NetworkConfig))),
            ]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
