"""Recognises files that are mistaken for a runnable model, and says how to convert them. Nothing is unpickled."""

import io
import re
import shlex
import zipfile
from pathlib import PurePosixPath

ZIP_MARK = b"PK\x03\x04"

_TORCH_EXPORT = 'torch.onnx.export(network, (observations,), "policy.onnx", external_data=False)'
_WEIGHTS = f"Load it into its network in PyTorch, run {_TORCH_EXPORT}, and give that file."
_KERAS = (
    "which only Keras can run. Load it there, call it once, "
    'run model.export("policy.onnx", format="onnx"), and give that file.'
)
_STABLE_BASELINES = (
    "a Stable-Baselines3 model. Convert it to a bundle, and give that: "
    "pip install relayrl-format-sb3, then relayrl convert {path} bundle"
)
_DAMAGED = "{kind} that is cut short or damaged. Copy or download it again."
_KNOWN_SUFFIXES = (
    ".zip",
    ".npz",
    ".keras",
    ".pt",
    ".pt2",
    ".pth",
    ".safetensors",
    ".h5",
    ".hdf5",
    ".pkl",
    ".gz",
)

_BY_START = {
    rb"version https://git-lfs": (
        "a Git LFS pointer, which stands in for the model. Fetch the file itself with git lfs pull."
    ),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)": (
        "an HTML page, which was saved in place of the model. Download the file itself, by its raw link."
    ),
    rb"\x89HDF\r\n": f"an HDF5 file, such as a Keras model, {_KERAS}",
    # torch.save's format before it became a zip archive: a pickle of its magic number comes first.
    rb"(?s)\x80.{1,10}\x8a\x0a\x6c\xfc\x9c\x46": f"a checkpoint from torch.save, with no graph. {_WEIGHTS}",
    rb"(?s).{4}\x00{4}\{\s*\"": (
        "a safetensors file, which holds weights but no graph. If it is a run's checkpoint, give the "
        f"run's folder. Otherwise: {_WEIGHTS}"
    ),
    rb"\x80[\x02-\x05]": (
        "a Python pickle, which is never opened here because it can run any code. "
        "Open it in the library that wrote it, export the policy to ONNX, and give that file."
    ),
    rb"\x1f\x8b\x08": "a gzip archive. Unpack it, and give the bundle or the model file inside.",
}


def explain_other_format(data: bytes, path: str) -> str | None:
    """What the file is, and the remedy. None if the file may be ONNX or TorchScript, whole or damaged."""
    if data.startswith(ZIP_MARK):
        return _explain_archive(data, path)
    return next((words for start, words in _BY_START.items() if re.match(start, data[:4096])), None)


def explain_bare_archive(data: bytes) -> str:
    """For a zip archive that has no metadata, and that `explain_other_format` does not name."""
    if _member_names(data) is None:
        return _DAMAGED.format(kind="a zip archive")
    return "TorchScript does not give its shapes. Put a metadata.json beside it."


def explain_damage(data: bytes, suffix: str) -> str | None:
    """For a file that neither a plugin nor `explain_other_format` recognises. None if its kind is unknown."""
    if not data:
        return "the file is empty. Copy or download it again."
    if data.startswith(ZIP_MARK):
        return explain_bare_archive(data)
    if data.startswith(b"PAR1") and not data.endswith(b"PAR1"):
        return _DAMAGED.format(kind="a Parquet file")
    if suffix.lower() in _KNOWN_SUFFIXES:
        return _DAMAGED.format(kind=f"a {suffix} file")
    return None


def _member_names(data: bytes) -> set[str] | None:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return {PurePosixPath(name).name for name in archive.namelist()}
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OverflowError):
        return None


def _explain_archive(data: bytes, path: str) -> str | None:
    if (names := _member_names(data)) is None or "constants.pkl" in names:
        return None
    if "_stable_baselines3_version" in names or {"data", "policy.pth"} <= names:
        return _STABLE_BASELINES.format(path=shlex.quote(path))
    if names & {"archive_format", "serialized_exported_program.json"}:
        return (
            "a program from torch.export (.pt2), which no backend runs. In PyTorch, run "
            f'torch.onnx.export(torch.export.load({path!r}), f="policy.onnx", external_data=False), '
            "and give that file."
        )
    if "data.pkl" in names:
        return f"a checkpoint from torch.save, such as a state dict, with no graph. {_WEIGHTS}"
    if "config.json" in names and names & {"model.weights.h5", "model.weights.npz"}:
        return f"a Keras model, {_KERAS}"
    if names and all(name.endswith(".npy") for name in names):
        return f"NumPy arrays (.npz), with no graph. {_WEIGHTS}"
    return "a zip archive. Unpack it, and give the bundle or the model file inside."
