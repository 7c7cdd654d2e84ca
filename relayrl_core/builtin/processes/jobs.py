"""What another process is told, so that it can do its part of a run."""

import json
from typing import Any

from relayrl_core import Config, check_config, read_document


def write_job(config: Config, tables: tuple[str, ...], **details: Any) -> bytes:
    """Only the named tables go along, so that the other side needs no other plugin."""
    if "env" in tables and config.env is not None:
        config.env.check_plain()
    chosen = {name: table for name, table in config.to_tables().items() if name in tables}
    return json.dumps({"tables": chosen, **details}).encode()


def read_job(job: bytes) -> tuple[Config, dict[str, Any]]:
    details = json.loads(job)
    return check_config(read_document(details.pop("tables"))), details
