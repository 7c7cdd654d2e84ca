"""Rewrites the tables of keys in docs/configuration.md from the config classes."""

import typing
from collections.abc import Iterator
from pathlib import Path

import attrs

from relayrl_core import Import, Schedule, Secret
from relayrl_core.cli.template import assignment
from relayrl_core.config import tables
from relayrl_core.config.structure import plain
from relayrl_core.plugins.registry import registry
from relayrl_nets import NetworkConfig
from relayrl_sweep.config import SweepConfig

PAGE = Path(__file__).parent.parent / "docs" / "configuration.md"
MARK = "<!-- Everything below is written by scripts/document_keys.py. -->"
# For each table: its heading, the class of the core's keys, and the kind of plugin that `name` chooses.
TABLES = [
    ("[run]", tables.RunConfig, None),
    ("[env]", tables.CopiesConfig, "environment"),
    ("[eval]", tables.EvalConfig, None),
    ("[algorithm]", tables.LearningConfig, "algorithm"),
    ("[data]", tables.DataConfig, None),
    ("[self_play]", tables.SelfPlayConfig, None),
    ("[spaces]", tables.SpacesConfig, None),
    ("[agent]", tables.AgentConfig, None),
    ("[rewards]", tables.RewardsConfig, None),
    ("[[sinks]]", None, "sink"),
    ("[collectors]", tables.CollectorsConfig, "launcher"),
    ("[transport]", tables.LinkConfig, "transport"),
    ("[[codecs]]", None, "codec"),
    ("[server]", tables.ServerConfig, "server"),
    ("[[monitors]]", None, "monitor"),
    ("[sweep]", SweepConfig, None),
]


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
    for heading, own, kind in TABLES:
        lines += [f"## {heading}", "", *table(list(rows(own)) if own else [])]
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
