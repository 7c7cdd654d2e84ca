"""`relayrl convert` for bundles: a copy, or the bundle itself, gains the files that it lacks and loses its secrets."""

import contextlib
import json
from pathlib import Path

from relayrl_core.acting.loading import load_models, refuse_script, with_origin
from relayrl_core.config.secrets import hide_secrets
from relayrl_core.data.files import write_atomically
from relayrl_core.errors import InputError, ModelError
from relayrl_core.model.bundle import add_masked_files, find_bundles
from relayrl_core.model.masked_graph import MASKED_FILE
from relayrl_core.model.model import METADATA_FILE, Model
from relayrl_core.training.folder import RunFolder, save_models

_NO_MASK = f"No model has an optional mask input, so none needs {MASKED_FILE}."


def holds_models(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() == ".onnx" or path.name.lower() == METADATA_FILE
    try:
        return bool(find_bundles(path))
    except ModelError:
        return False


def convert_bundles(source: Path, target: Path, trust: bool) -> list[str]:
    """Returns notes for the user."""
    if target.is_dir() and target.samefile(source):
        with contextlib.closing(RunFolder(source)) as run:
            if run.config.is_file():
                run.lock()  # A run that is training could replace a model between our read and our write.
            masked = add_masked_files(source)
            _hide_in_place(source)
    elif target.is_symlink() or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
        raise InputError(
            f"{target} already exists. Give another name, or the same folder twice to add to it in place."
        )
    else:
        if not trust:
            refuse_script(source)
        save_models({name: _without_secrets(model) for name, model in load_models(source).items()}, target)
        masked = sorted(target.rglob(MASKED_FILE))
    return [f"{file} has mask as a required input." for file in masked] or [_NO_MASK]


def _without_secrets(model: Model) -> Model:
    return (
        with_origin(model, hide_secrets(model.metadata.meaning.origin)) if model.metadata.meaning else model
    )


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
