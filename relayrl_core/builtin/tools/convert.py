"""`relayrl convert`. A format plugin converts its own files, and a bundle is upgraded and loses its secrets."""

import argparse
import contextlib
import inspect
import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from relayrl_core import (
    Answer,
    Context,
    InputError,
    Model,
    ModelError,
    RunFolder,
    explain_damage,
    find_bundles,
    find_format,
    hide_secrets,
    load_models,
    missing_file_sinks,
    read_bundle,
    registry,
    save_models,
    write_atomically,
)
from relayrl_core.builtin.tools.earlier import upgrade_bundles

_FILE_SUFFIX = re.compile(r"(?i)\.(?!v\d)[a-z][a-z0-9+]*")
"""Such as .c or .h5, but not the end of a version, as in policy-1.2 or policy.v2."""


_SB3 = " Stable-Baselines3's and RL Zoo's files need: pip install relayrl-format-sb3"


def run(arguments: argparse.Namespace) -> Answer:
    source, target = arguments.source, arguments.target
    options = {k: v for k in ("env", "algorithm", "normalize") if (v := getattr(arguments, k)) is not None}
    found = find_format(source, by_suffix=True)
    taken = inspect.signature(found.convert).parameters if found else {}
    if (spare := sorted(options.keys() - taken)) and not any(p.kind == p.VAR_KEYWORD for p in taken.values()):
        raise InputError(
            f"{source}: no installed plugin takes --{spare[0]} for such a file. Remove the flag.{_SB3}"
        )
    if not target.is_dir() and (writer := _model_writers().get(target.suffix.lower())):
        notes = _write_model(writer, source, target, arguments.trust)
    elif found:
        wants_file = _names_a_file(target)
        notes = found.convert(source, target, **options)
        # A plugin does not say beforehand whether it writes a file or a bundle.
        if wants_file and target.is_dir() and _holds_models(target):
            shutil.rmtree(target)
            raise _refuse_suffix(target)
    elif _holds_models(source):
        notes = _convert_bundles(source, target, arguments.trust)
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


def _model_writers() -> dict[str, Any]:
    """The formats that write a model as one file, by that file's suffix."""
    formats = (offer.build(offer.config(), Context()) for offer in registry().offers("format"))
    return {suffix: each for each in formats for suffix in getattr(each, "model_suffixes", ())}


def _write_model(writer: Any, source: Path, target: Path, trust: bool) -> Sequence[str]:
    if target.exists() or target.is_symlink():
        raise InputError(f"{target} already exists. Give another name, or remove it first.")
    if not _holds_models(source):
        raise InputError(
            f"{source}: only a run or a bundle is written as {target.suffix}. "
            "Convert another tool's model to a bundle first, with a target that has no suffix."
        )
    if len(models := load_models(source, trust=trust)) > 1:
        bundles = ", ".join(map(str, find_bundles(source).values()))
        raise InputError(
            f"{source} holds several policies, and a file holds one. Convert each of: {bundles}."
        )
    notes: Sequence[str] = writer.write_model(*models.values(), target)
    return notes


def _explain_file(path: Path) -> str | None:
    _, data, _ = read_bundle(path)
    return registry().hook.relayrl_explain_model(data=data, file=path) or explain_damage(data, path.suffix)


def _holds_models(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() == ".onnx" or path.name.lower() == "metadata.json"
    try:
        return bool(find_bundles(path))
    except ModelError:
        return False


def _names_a_file(target: Path) -> bool:
    return bool(_FILE_SUFFIX.fullmatch(target.suffix)) and not target.exists()


def _refuse_suffix(target: Path) -> InputError:
    install = "" if ".h" in _model_writers() else ", after: pip install relayrl-format-source"
    return InputError(
        f"{target}: no format writes a model as {target.suffix}. A model becomes a bundle, which is a folder with "
        "model.onnx and metadata.json; only settings become .toml, and trajectories .csv or .arrow. "
        f"Give a name without a suffix, such as {target.with_suffix('')}, or make the folder {target} first. "
        f"For source code, give a name with .h, .mjs or .cs{install}."
    )


def _convert_bundles(source: Path, target: Path, trust: bool) -> list[str]:
    """Returns notes for the user."""
    if target.is_dir() and target.samefile(source):
        with contextlib.closing(RunFolder(source)) as run:
            if run.config.is_file():
                run.lock()  # A run that is training could replace a model between our read and our write.
            upgraded = upgrade_bundles(source)
            _hide_in_place(source)
        notes = [f"{bundle} now has one model file, whose mask is required." for bundle in upgraded]
        return notes or ["No model file needed an upgrade."]
    if _names_a_file(target):
        raise _refuse_suffix(target)
    if target.is_symlink() or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
        raise InputError(
            f"{target} already exists. Give another name, or the same folder twice to upgrade it in place."
        )
    save_models(
        {name: _without_secrets(model) for name, model in load_models(source, trust=trust).items()}, target
    )
    return []


def _without_secrets(model: Model) -> Model:
    return model.with_origin(hide_secrets(model.origin))


def _hide_in_place(folder: Path) -> None:
    """Hides the secrets in each bundle's origin. The bundles have been read before, so their metadata is valid."""
    for file in (path for path in folder.rglob("*") if path.name.lower() == "metadata.json"):
        fields = json.loads(file.read_bytes())
        origin = (fields.get("relayrl") or {}).get("origin")
        if json.dumps(hidden := hide_secrets(origin)) != json.dumps(origin):
            fields["relayrl"]["origin"] = hidden
            try:
                write_atomically(file, f"{json.dumps(fields, indent=2)}\n".encode())
            except OSError as cause:
                raise ModelError(f"{file}: cannot be written ({cause.strerror}). Convert a copy.") from cause
