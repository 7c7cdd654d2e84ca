"""What another process is told, so that it can do its part of a run."""

import json
import numbers
import os
from collections.abc import Mapping
from typing import Any

import attrs

from relayrl_core.config.checking import check_config
from relayrl_core.config.config import Config
from relayrl_core.config.document import Document
from relayrl_core.errors import ConfigError


def check_plain(value: Any, key: str) -> None:
    """`to_tables` would drop a None and turn an object into text, so the other side would differ in silence."""
    if attrs.has(type(value)):
        value = {name: item for name, item in attrs.asdict(value, recurse=False).items() if item is not None}
    if isinstance(value, Mapping | list | tuple):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            check_plain(item, f"{key}.{name}")
    elif not (isinstance(value, str | numbers.Real | os.PathLike) or hasattr(value, "tolist")):
        raise ConfigError(
            f"{key} is {value!r:.60}, which cannot be sent to another process, or saved. "
            "Use only numbers, text, lists and tables, or leave it out."
        )


def write_job(config: Config, tables: tuple[str, ...], **details: Any) -> bytes:
    """Only the named tables go along, so that the other side needs no other plugin."""
    if "env" in tables and config.env is not None:
        check_plain(config.env.config, config.env.where)
    chosen = {name: table for name, table in config.to_tables().items() if name in tables}
    return json.dumps({"tables": chosen, **details}).encode()


def read_job(job: bytes) -> tuple[Config, dict[str, Any]]:
    details = json.loads(job)
    return check_config(Document(details.pop("tables"))), details
