"""A checkpoint: one safetensors file, with JSON in its header."""

import json
import math
import mmap
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import attrs
import numpy as np
import safetensors
import safetensors.numpy

from relayrl_core.data.arrays import Array
from relayrl_core.data.files import atomic_path, sync_folder
from relayrl_core.errors import ModelError
from relayrl_core.plugins.learner import State

FORMAT_VERSION = 2
_ROLLOUT = "#rollout/"
_HEADER_LIMIT, _CHUNK = 100_000_000, 8 << 20
_KINDS = {"F": "f", "I": "i", "U": "u", "C": "c"}
DAMAGE = (ValueError, KeyError, TypeError, IndexError, AttributeError, OverflowError, RecursionError)


def _checksum(name: str, array: Array) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, _seed(name, array.dtype, array.shape))


def _seed(name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> int:
    return zlib.crc32(f"{name} {dtype.name} {shape}".encode())


def damaged(file: Path, cause: object) -> ModelError:
    return ModelError(
        f"{file}: the checkpoint is damaged ({cause}). Restore it, or begin another run with "
        f'run.start_from = "{file.parent / "model"}".'
    )


@attrs.frozen(eq=False)
class Checkpoint:
    algorithm: str
    task: dict[str, Any]
    counters: dict[str, Any]
    seconds: float
    state: State
    rollout: dict[str, Array] = attrs.field(factory=dict)
    """A live learner's steps since its last on-policy update."""

    @staticmethod
    def in_replay(name: str) -> bool:
        """Whether a state's array of this name is part of its replay buffer."""
        return name.startswith("replay.")

    def write(self, file: Path) -> None:
        header = attrs.asdict(self, recurse=False, filter=attrs.filters.exclude("rollout")) | {
            "state": dict(self.state.values),
            "format_version": FORMAT_VERSION,
        }
        every = {**self.state.arrays, **{_ROLLOUT + name: a for name, a in self.rollout.items()}}
        # safetensors ignores an array's strides, so each array must be contiguous.
        arrays = {name: np.asarray(array, order="C") for name, array in every.items()}
        text = json.dumps(header)
        sums = {"": zlib.crc32(text.encode())} | {
            name: _checksum(name, array) for name, array in arrays.items()
        }
        with atomic_path(file) as partial:
            partial.touch()
            usual_mode = partial.stat().st_mode
            try:
                safetensors.numpy.save_file(arrays, partial, {"relayrl": text, "crc32": json.dumps(sums)})
            except safetensors.SafetensorError as cause:
                raise OSError(str(cause)) from cause
            partial.chmod(usual_mode)
        sync_folder(file.parent)

    @classmethod
    def read(cls, file: Path, wanted: Callable[[str], bool] = bool) -> "Checkpoint":
        """Reads and verifies the `wanted` arrays. A replay's arrays are mapped, and take no memory until used.

        safetensors' own reader would map the whole file before any check, and then copy every array.
        """
        try:
            with file.open("rb") as opened:
                entries, start = _read_entries(opened)
                metadata = entries.pop("__metadata__")
                sums = json.loads(metadata["crc32"]) if metadata.keys() != {"relayrl"} else None
                header = json.loads(metadata["relayrl"])
                if sums and (
                    sums.pop("") != zlib.crc32(metadata["relayrl"].encode()) or sums.keys() != entries.keys()
                ):
                    raise ValueError("its header does not match its checksum")
                if (version := header.pop("format_version")) > FORMAT_VERSION:
                    raise ModelError(
                        f"{file}: the checkpoint has format version {version}, and this release reads up to "
                        f"{FORMAT_VERSION}. Upgrade relayrl-core."
                    )
                arrays = {
                    name: _read_array(opened, name, entry, start, sums[name] if sums else None)
                    for name, entry in entries.items()
                    if wanted(name)
                }
            rollout = {
                n.removeprefix(_ROLLOUT): arrays.pop(n) for n in list(arrays) if n.startswith(_ROLLOUT)
            }
            return cls(state=State(arrays, header.pop("state")), rollout=rollout, **header)
        except (OSError, *DAMAGE) as cause:
            raise damaged(file, cause if isinstance(cause, OSError | ValueError) else repr(cause)) from cause


def _read_entries(file: BinaryIO) -> tuple[dict[str, Any], int]:
    length, size = int.from_bytes(file.read(8), "little"), os.fstat(file.fileno()).st_size
    if not 0 < length <= min(_HEADER_LIMIT, size - 8):
        raise ValueError("it has no header")
    entries = json.loads(file.read(length))
    ends = [entry["data_offsets"][1] for name, entry in entries.items() if name != "__metadata__"]
    if 8 + length + max(ends, default=0) != size:
        raise ValueError("its size is not that of its arrays")
    return entries, 8 + length


def _read_array(file: BinaryIO, name: str, entry: dict[str, Any], start: int, checksum: int | None) -> Array:
    code, shape, (first, last) = entry["dtype"], tuple(entry["shape"]), entry["data_offsets"]
    dtype = np.dtype(bool if code == "BOOL" else f"<{_KINDS[code[0]]}{int(code[1:]) // 8}")
    if first < 0 or last - first != math.prod(shape) * dtype.itemsize:
        raise ValueError(f'"{name}" does not fill its place')
    file.seek(start + first)
    found, size = _seed(name, dtype, shape), last - first
    if Checkpoint.in_replay(name) and size > _CHUNK:
        for done in range(0, size if checksum is not None else 0, _CHUNK):
            found = zlib.crc32(file.read(min(_CHUNK, size - done)), found)
        skipped = (start + first) % mmap.ALLOCATIONGRANULARITY
        memory = mmap.mmap(
            file.fileno(), skipped + size, access=mmap.ACCESS_COPY, offset=start + first - skipped
        )
        array: Array = np.ndarray(shape, dtype, memory, skipped)
    else:
        array = np.fromfile(file, dtype, math.prod(shape)).reshape(shape)
        found = _checksum(name, array)
    if checksum is not None and found != checksum:
        raise ValueError(f'"{name}" does not match its checksum')
    return array
