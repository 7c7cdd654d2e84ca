"""`relayrl inspect`."""

import argparse
import collections
import contextlib
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from relayrl_core import (
    Answer,
    Checkpoint,
    Head,
    InputError,
    Model,
    ModelError,
    Port,
    RunFolder,
    find_bundles,
    find_format,
    hide_secrets,
    load_model,
    missing_file_sinks,
    plain,
    read_bundle,
    read_document,
    read_ports,
    read_progress,
)
from relayrl_core.builtin.tools.earlier import earlier_steps


def run(arguments: argparse.Namespace) -> Answer:
    path: Path = arguments.path
    backend, trust = arguments.backend, arguments.trust
    if found := find_format(path, by_suffix=True):
        facts = dict(found.describe(path))
    elif RunFolder(path).config.is_file():
        facts = _run_facts(RunFolder(path), backend, trust)
    elif path.suffix.lower() in (".csv", ".arrow") and path.is_file():
        raise InputError(f"{path}: no installed plugin finds trajectories here.{missing_file_sinks()}")
    elif len(find_bundles(path)) > 1:
        facts = {"kind": "models", "models": _models_facts(path, backend, trust)}
    else:
        facts = {"kind": "model", **_file_facts(path, backend, trust)}
    # Only settings are hidden: a model's input or a column of trajectories may well be called "token".
    facts |= {key: hide_secrets(facts[key]) for key in facts.keys() & {"config", "notes"}}
    return Answer.of_facts(facts)


def _file_facts(path: Path, backend: str | None, trust: bool) -> dict[str, Any]:
    """A bare graph is described even if it cannot act. Without `trust`, TorchScript is described but not run."""
    file, data, described = read_bundle(*find_bundles(path).values())
    if not trust and described is not None and described.model_type != "onnx":
        remedy = (
            f"{file} is TorchScript, which is code. To run it and see its inputs and outputs, add --trust."
        )
        return _stated_facts(Model(data, described)) | {"not_run": remedy}
    try:
        return _model_facts(load_model(path, backend))
    except ModelError as cause:
        if described is not None or (ports := read_ports(data)) is None:
            raise
        facts = {"model_file": file.name, "model_type": "onnx", "bytes": len(data), **_port_facts(*ports)}
        return facts | {"cannot_act": str(cause).removeprefix(f"{file}: ")}


def _port_facts(inputs: Sequence[Port], outputs: Sequence[Port]) -> dict[str, dict[str, str]]:
    def describe(port: Port) -> str:
        shape = "" if port.shape is None else f" [{', '.join(str(n or 'N') for n in port.shape)}]"
        return f"{port.dtype}{shape}{', optional' if port.optional else ''}"

    return {
        role: {p.name: describe(p) for p in ports}
        for role, ports in (("inputs", inputs), ("outputs", outputs))
    }


def _head_words(head: Head) -> str:
    if head.kind == "greedy" or not head.logits:
        return head.kind
    return f"categorical and {head.kind}" if head.parameters else "categorical"


def _stated_facts(model: Model) -> dict[str, Any]:
    metadata = model.metadata
    return {
        "model_file": metadata.model_file,
        "model_type": metadata.model_type,
        "id": model.id,
        "bytes": len(model.data),
        "input_dtype": metadata.input_dtype,
        "input_shape": list(metadata.input_shape),
        "output_dtype": metadata.output_dtype,
        "output_shape": list(metadata.output_shape),
        "default_device": metadata.default_device,
    }


def _model_facts(model: Model) -> dict[str, Any]:
    session = model.policy.runner.session
    facts = _stated_facts(model) | _port_facts(session.inputs, session.outputs)
    if (meaning := model.metadata.meaning) is None:
        facts["action_outputs"] = model.policy.drawing_outputs
    else:
        facts["observation_space"] = " ".join(str(meaning.spaces.observation).split())
        facts["action_space"] = " ".join(str(meaning.spaces.action).split())
        facts["head"] = _head_words(model.policy.head)
        facts |= {"agents": list(meaning.agents), "origin": hide_secrets(meaning.origin)}
    return facts


def _models_facts(path: Path, backend: str | None, trust: bool) -> dict[str, Any]:
    return {name: _file_facts(bundle, backend, trust) for name, bundle in find_bundles(path).items()}


def _number(text: Any) -> int | float | None:
    with contextlib.suppress(TypeError, ValueError):
        if math.isfinite(value := float(text)):
            return int(text) if text.isdecimal() else value
    return None


def _run_facts(folder: RunFolder, backend: str | None, trust: bool) -> dict[str, Any]:
    # The config is not checked, so a run can be looked at without the plugins that trained it.
    tables = plain(read_document(folder.config).tables)
    (last,) = collections.deque(itertools.chain([{}], read_progress(folder.progress)), maxlen=1)
    return {
        "kind": "run",
        **{key: _number(last.get(key)) for key in ("steps", "episodes", "updates", "seconds", "mean_return")},
        "resumable": folder.checkpoint.is_file() and bool(Checkpoint.read(folder.checkpoint)),
        "earlier": earlier_steps(folder),
        "gives": folder.preferred.name if folder.model.is_dir() else None,
        "models": _models_facts(folder.model, backend, trust) if folder.model.is_dir() else {},
        "config": tables,
    }
