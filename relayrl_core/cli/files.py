"""The commands that describe and convert files."""

import argparse
import collections
import contextlib
import inspect
import itertools
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from relayrl_core.acting.loading import find_script, load_model
from relayrl_core.cli.answer import Answer
from relayrl_core.cli.bundles import convert_bundles, holds_models, names_a_file, refuse_suffix
from relayrl_core.config.checking import check_config
from relayrl_core.config.document import Document, read_document, read_rust_config
from relayrl_core.config.rust import Conversion
from relayrl_core.config.secrets import hide_secrets
from relayrl_core.config.structure import plain
from relayrl_core.data.files import write_atomically
from relayrl_core.errors import InputError, ModelError
from relayrl_core.model.backend import Port
from relayrl_core.model.best import models_folder
from relayrl_core.model.bundle import find_bundles, read_bundle, read_model_file
from relayrl_core.model.head import Head
from relayrl_core.model.model import METADATA_FILE, Model
from relayrl_core.model.onnx_file import read_ports
from relayrl_core.model.other_formats import explain_damage, explain_other_format
from relayrl_core.plugins.formats import find_format, missing_file_sinks
from relayrl_core.training.checkpoint import Checkpoint
from relayrl_core.training.folder import RunFolder
from relayrl_core.training.progress_file import read_progress

_SB3 = " Stable-Baselines3's and RL Zoo's files need: pip install relayrl-format-sb3"


def _is_json_config(path: Path) -> bool:
    return path.suffix.lower() == ".json" and path.name.lower() != METADATA_FILE and not path.is_dir()


def _checked_conversion(path: Path) -> Conversion:
    conversion = read_rust_config(path)
    check_config(Document(conversion.tables, path))
    return conversion


def run_inspect(arguments: argparse.Namespace) -> Answer:
    path: Path = arguments.path
    backend, trust = arguments.backend, arguments.trust
    if found := find_format(path, by_suffix=True):
        facts = dict(found.describe(path))
    elif _is_json_config(path):
        conversion = _checked_conversion(path)
        facts = {"kind": "Rust config", "config": plain(conversion.tables), "notes": conversion.notes}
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
    """A bare graph is described even if it cannot act, and TorchScript without being run."""
    if not trust and find_script(path) is not None:
        file, data, described = read_bundle(*find_bundles(path).values())
        assert described is not None
        remedy = (
            f"{file} is TorchScript, which is code. To run it and see its inputs and outputs, add --trust."
        )
        return _stated_facts(Model(data, described)) | {"not_run": remedy}
    try:
        return _model_facts(load_model(path, backend))
    except ModelError as cause:
        file, data, described = read_bundle(*find_bundles(path).values())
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
        facts["head"] = _head_words(Head(meaning.spaces.actions, meaning.head))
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
        "earlier": folder.earlier_steps(),
        "gives": models_folder(folder.path).name if folder.model.is_dir() else None,
        "models": _models_facts(folder.model, backend, trust) if folder.model.is_dir() else {},
        "config": tables,
    }


def run_convert(arguments: argparse.Namespace) -> Answer:
    source, target = arguments.source, arguments.target
    options = {k: v for k in ("env", "algorithm", "normalize") if (v := getattr(arguments, k)) is not None}
    found = find_format(source, by_suffix=True)
    taken = inspect.signature(found.convert).parameters if found else {}
    if (spare := sorted(options.keys() - taken)) and not any(p.kind == p.VAR_KEYWORD for p in taken.values()):
        raise InputError(
            f"{source}: no installed plugin takes --{spare[0]} for such a file. Remove the flag.{_SB3}"
        )
    if found:
        wants_file = names_a_file(target)
        notes = found.convert(source, target, **options)
        # A plugin does not say beforehand whether it writes a file or a bundle.
        if wants_file and target.is_dir() and holds_models(target):
            shutil.rmtree(target)
            raise refuse_suffix(target)
    elif _is_json_config(source):
        notes = _convert_config(source, target)
    elif holds_models(source):
        notes = convert_bundles(source, target, arguments.trust)
    elif source.is_file() and (explained := _explain_file(source)):
        raise InputError(f"{source}: {explained}")
    else:
        raise InputError(
            f"{source}: not a bundle or a Rust config (.json), and no installed plugin recognises it. "
            f"Give a model, a run, a config or trajectories.{missing_file_sinks()}"
            f"{_SB3 * (source.suffix in ('.yml', '.yaml'))}"
        )
    notes = [hide_secrets(note) for note in notes]
    text = "\n".join([f"Wrote {target}.", *(f"- {note}" for note in notes)])
    return Answer({"target": str(target), "notes": list(notes)}, text)


def _explain_file(path: Path) -> str | None:
    data = read_model_file(path)
    return explain_other_format(data, str(path)) or explain_damage(data, path.suffix)


def _convert_config(source: Path, target: Path) -> Sequence[str]:
    if target.exists() or target.is_symlink():
        raise InputError(f"{target} already exists. Remove it, or give another name.")
    if target.suffix.lower() != ".toml":
        raise InputError(f"{target}: a Rust config becomes TOML. Give a name that ends in .toml.")
    conversion = _checked_conversion(source)
    try:
        data = conversion.to_toml().encode()
    except (TypeError, UnicodeEncodeError) as cause:
        raise InputError(f"{source}: it has a value that TOML cannot hold ({cause}). Mend it.") from cause
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target, data)
    except OSError as cause:
        raise InputError(f"{target}: cannot be written ({cause.strerror}). Give another name.") from cause
    if not target.parent.samefile(source.parent):
        return [
            *conversion.notes,
            f"Paths are kept as written, so relative ones now start from {target.parent}.",
        ]
    return conversion.notes
