"""Finds, reads and upgrades bundles on disk."""

import json
from pathlib import Path

from relayrl_core.data.files import read_text, reading
from relayrl_core.errors import ModelError
from relayrl_core.model.metadata import Metadata
from relayrl_core.model.model import METADATA_FILE, METADATA_LIMIT, SOLE_POLICY

LEAD_FILE = "lead.json"
_GIVE = "Give a bundle, a run or a model file."


def _metadata_in(folder: Path) -> Path | None:
    if (exact := folder / METADATA_FILE).is_file():
        return exact
    return next((path for path in sorted(folder.iterdir()) if path.name.lower() == METADATA_FILE), None)


def find_bundles(path: Path) -> dict[str, Path]:
    """The bundles at `path` by policy name: a bundle, a run, or a folder with one bundle per policy."""
    with reading(path, ModelError):
        if not path.exists():
            raise ModelError(f"{path}: there is no such file or folder. {_GIVE}")
        if not path.is_dir() or _metadata_in(path):
            return {SOLE_POLICY: path}
        if (inner := models_folder(path)) != path:
            return find_bundles(inner)
        bundles = {each.name: each for each in sorted(path.iterdir()) if each.is_dir() and _metadata_in(each)}
    if not bundles:
        raise ModelError(f"{path}: the folder has no {METADATA_FILE}. {_GIVE}")
    return bundles


def parse_metadata(text: str) -> Metadata:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as cause:
        raise ModelError(f"the metadata is not valid JSON ({cause}). Mend it, or restore it.") from cause
    return Metadata.from_json(fields)


def read_bundle(path: Path) -> tuple[Path, bytes, Metadata | None]:
    """The model file, its bytes and its metadata, given the folder or either file.

    The metadata is None for a *bare* file: one that no metadata.json in its folder names.
    """
    with reading(path, ModelError):
        names_bundle = path.is_dir() or path.name.lower() == METADATA_FILE
        folder = path if path.is_dir() else path.parent
        described = path if names_bundle and not path.is_dir() else _metadata_in(folder)
        if described is None:
            return path, read_model_file(path), None
        text = read_text(described, ModelError, METADATA_LIMIT)
        try:
            metadata = parse_metadata(text)
        except ModelError as cause:
            raise ModelError(f"{described}: {cause}") from cause
        if not (names_bundle or metadata.model_file == path.name):
            return path, read_model_file(path), None
        if not (file := folder / metadata.model_file).is_file():
            raise ModelError(
                f"{described}: model_file is {file.name}, which is not there. Restore that file."
            )
        # Mounted volumes and download caches link both files elsewhere, so only a lone link is refused.
        if file.resolve().parent != described.resolve().parent and not described.is_symlink():
            raise ModelError(f"{described}: model_file links outside its folder. Put the file itself there.")
        return file, read_model_file(file), metadata


def read_model_file(file: Path) -> bytes:
    with reading(file, ModelError), file.open("rb") as opened:
        start, size = opened.read(8), file.stat().st_size
        if start == bytes(8):
            raise ModelError(f"{file}: not a whole, valid model: it starts with zeros. Restore the file.")
        if size >= 2**31 and not start.startswith(b"PK"):
            raise ModelError(
                f"{file}: an ONNX file is under 2 GiB, and this is not. Check that it is the model."
            )
        opened.seek(0)
        return opened.read()


def models_folder(path: Path) -> Path:
    """A run's `model/`, or its `best/` if the latest evaluation scored lower. Any other path is returned as it is."""
    if not ((path / "config.toml").is_file() and (path / "model").is_dir()):
        return path
    return path / ("best" if (path / "best" / LEAD_FILE).is_file() else "model")
