"""`relayrl convert` for bundles: a copy, or the bundle itself, is upgraded and loses its secrets."""

import contextlib
import json
import re
from pathlib import Path

from relayrl_core.acting.loading import load_models, refuse_script
from relayrl_core.config.secrets import hide_secrets
from relayrl_core.data.files import write_atomically
from relayrl_core.errors import InputError, ModelError
from relayrl_core.model.bundle import find_bundles, upgrade_bundles
from relayrl_core.model.model import METADATA_FILE, Model, origin_of, replace_origin
from relayrl_core.training.folder import RunFolder, save_models

_FILE_SUFFIX = re.compile(r"(?i)\.(?!v\d)[a-z][a-z0-9+]*")
"""Such as .c or .h5, but not the end of a version, as in policy-1.2 or policy.v2."""


def holds_models(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() == ".onnx" or path.name.lower() == METADATA_FILE
    try:
        return bool(find_bundles(path))
    except ModelError:
        return False


def names_a_file(target: Path) -> bool:
    return bool(_FILE_SUFFIX.fullmatch(target.suffix)) and not target.exists()


def refuse_suffix(target: Path) -> InputError:
    return InputError(
        f"{target}: no format writes a model as {target.suffix}. A model becomes a bundle, which is a folder with "
        "model.onnx and metadata.json; only settings become .toml, and trajectories .csv or .arrow. "
        f"Give a name without a suffix, such as {target.with_suffix('')}, or make the folder {target} first."
    )


def convert_bundles(source: Path, target: Path, trust: bool) -> list[str]:
    """Returns notes for the user."""
    if target.is_dir() and target.samefile(source):
        with contextlib.closing(RunFolder(source)) as run:
            if run.config.is_file():
                run.lock()  # A run that is training could replace a model between our read and our write.
            upgraded = upgrade_bundles(source)
            _hide_in_place(source)
        notes = [f"{bundle} now has one model file, whose mask is required." for bundle in upgraded]
        return notes or ["No model file needed an upgrade."]
    if names_a_file(target):
        raise refuse_suffix(target)
    if target.is_symlink() or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
        raise InputError(
            f"{target} already exists. Give another name, or the same folder twice to upgrade it in place."
        )
    if not trust:
        refuse_script(source)
    save_models({name: _without_secrets(model) for name, model in load_models(source).items()}, target)
    return []


def _without_secrets(model: Model) -> Model:
    return replace_origin(model, hide_secrets(origin_of(model)))


def _hide_in_place(folder: Path) -> None:
    """Its bundles have been read before, so their metadata is valid."""
    for file in (path for path in folder.rglob("*") if path.name.lower() == METADATA_FILE):
        fields = json.loads(file.read_bytes())
        origin = (fields.get("relayrl") or {}).get("origin")
        if json.dumps(hidden := hide_secrets(origin)) != json.dumps(origin):
            fields["relayrl"]["origin"] = hidden
            try:
                write_atomically(file, f"{json.dumps(fields, indent=2)}\n".encode())
            except OSError as cause:
                raise ModelError(f"{file}: cannot be written ({cause.strerror}). Convert a copy.") from cause
