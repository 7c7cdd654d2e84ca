"""`relayrl convert` for bundles: a copy, or the bundle itself, gains the files that it lacks."""

import contextlib
from pathlib import Path

from relayrl_core.acting.loading import load_models
from relayrl_core.errors import InputError, ModelError
from relayrl_core.model.bundle import add_masked_files, find_bundles
from relayrl_core.model.masked_graph import MASKED_FILE
from relayrl_core.model.model import METADATA_FILE
from relayrl_core.training.folder import RunFolder, save_models

_NO_MASK = f"No model has an optional mask input, so none needs {MASKED_FILE}."


def holds_models(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() == ".onnx" or path.name.lower() == METADATA_FILE
    try:
        return bool(find_bundles(path))
    except ModelError:
        return False


def convert_bundles(source: Path, target: Path) -> list[str]:
    """Returns notes for the user."""
    if target.is_dir() and target.samefile(source):
        with contextlib.closing(RunFolder(source)) as run:
            if run.config.is_file():
                run.lock()  # A run that is training could replace a model between our read and our write.
            masked = add_masked_files(source)
    elif target.is_symlink() or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
        raise InputError(
            f"{target} already exists. Give another name, or the same folder twice to add to it in place."
        )
    else:
        save_models(load_models(source), target)
        masked = sorted(target.rglob(MASKED_FILE))
    return [f"{file} has mask as a required input." for file in masked] or [_NO_MASK]
