"""Other tools' models, the Rust crates' files, and other libraries' names for settings."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import relayrl_core as core
from relayrl_core import Offer, hookimpl

RUST_TABLES = ("client_config", "training_server_config", "inference_server_config", "server_config")


@hookimpl
def relayrl_read_config(source: Path | Mapping[str, Any]) -> dict[str, Any] | None:
    is_rust = source.suffix.lower() == ".json" if isinstance(source, Path) else source.keys() & RUST_TABLES
    if not is_rust:
        return None
    from relayrl_core.builtin.foreign.rust_file import read_tables

    return read_tables(source)


@hookimpl
def relayrl_formats() -> list[Offer]:
    def build(*_: object) -> core.Format:
        from relayrl_core.builtin.foreign.rust_file import RustConfigFormat

        return RustConfigFormat()

    return [Offer("rust-config", None, build)]


@hookimpl
def relayrl_explain_key(key: str, known: Collection[str]) -> str | None:
    from relayrl_core.builtin.foreign.hints import hint

    return hint(key, known)


@hookimpl(trylast=True)
def relayrl_describe_model(
    data: bytes, metadata: core.Metadata | None, file: Path | None, backend: Callable[[], core.Backend]
) -> tuple[bytes, core.Metadata]:
    from relayrl_core.builtin.foreign.describing import describe

    return describe(data, metadata, file, backend)


@hookimpl(trylast=True)
def relayrl_open_policy(
    model: core.Model, backend: core.Backend, observation_space: Any, action_space: Any
) -> core.Policy:
    from relayrl_core.builtin.foreign.policy import open_foreign

    return open_foreign(model, backend, observation_space, action_space)


@hookimpl(trylast=True)
def relayrl_explain_model(data: bytes, file: Path | None) -> str | None:
    from relayrl_core.builtin.foreign.other_formats import explain_other_format

    if file is not None and core.find_format(file):
        return (
            "not a model that runs as it is, but a plugin recognises it. "
            f"If it holds a model, convert it with relayrl convert {file} FOLDER, and load that folder."
        )
    return explain_other_format(data, str(file or "FILE"))


@hookimpl
def relayrl_upgrade_graph(data: bytes) -> bytes | None:
    from relayrl_core.builtin.foreign.masked_graph import require_mask

    return require_mask(data)
