"""A row of a trajectory file, the same whether it is stored as CSV or as Arrow."""

import functools
import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from relayrl_core import InputError

FORMAT = 1
"""The version of the fields that we add to the Rust layout."""
TENSORS = ("obs", "act", "mask")
PARTS = ("dtype", "shape", "f32", "f64", "binary")
TENSOR_COLUMNS = tuple(f"{tensor}_{part}" for tensor in TENSORS for part in PARTS)
KINDS = {
    "F16": "<f2",
    "F32": "<f4",
    "F64": "<f8",
    "Bf16": "<u2",
    "Bool": "?",
    "I8": "i1",
    "I16": "<i2",
    "I32": "<i4",
    "I64": "<i8",
    "U8": "u1",
}
"""How each of Rust's element types is stored. NumPy has no bfloat16, so that one is held as its bits."""
_ROW_BYTES = 200


class Tensor(NamedTuple):
    dtype: str
    """Such as "NdArray(F32)"."""
    shape: tuple[int, ...]
    data: bytes
    """In a `Block`, the values of every step end to end. `shape` is still that of one step."""

    def at(self, step: int, steps: int) -> "Tensor":
        width = len(self.data) // steps
        return Tensor(self.dtype, self.shape, self.data[step * width : (step + 1) * width])


class Row(NamedTuple):
    backend: str
    actor_id: str
    timestamp: int
    obs: Tensor | None
    act: Tensor | None
    mask: Tensor | None
    reward: float
    done: bool
    aux: str
    """The text of `aux_data`."""
    place: str = ""
    """Where it was read, such as "a.csv: line 3"."""

    @property
    def tensors(self) -> tuple[Tensor | None, ...]:
        return self.obs, self.act, self.mask


class Block(NamedTuple):
    """Rows of one trajectory, held by column: a row for each step, and perhaps a last one without tensors."""

    backend: str
    actor_id: str
    timestamp: int
    steps: int
    tensors: tuple[Tensor | None, ...]
    rewards: list[float]
    ended: bool
    """The `done` of its last row."""
    aux: list[str]

    @classmethod
    def of_row(cls, row: Row) -> "Block":
        return cls(
            row.backend, row.actor_id, row.timestamp, 1, row.tensors, [row.reward], row.done, [row.aux]
        )

    @property
    def nbytes(self) -> int:
        """About how many bytes it takes in Arrow."""
        tensors = sum(len(tensor.data) for tensor in self.tensors if tensor)
        return _ROW_BYTES * len(self.aux) + sum(map(len, self.aux)) + tensors

    def rows(self) -> Iterator[Row]:
        steps = self.steps
        for i, (reward, aux) in enumerate(zip(self.rewards, self.aux, strict=True)):
            obs, act, mask = (
                tensor.at(i, steps) if tensor and i < steps else None for tensor in self.tensors
            )
            done = self.ended and i == len(self.aux) - 1
            yield Row(self.backend, self.actor_id, self.timestamp, obs, act, mask, reward, done, aux)


@functools.lru_cache(64)
def kind_of(dtype: str) -> str:
    """The element type in a label: "F32" for "NdArray(F32)"."""
    match = re.fullmatch(r"(?:NdArray|Tch)\((\w+)\)", dtype)
    if match is None or match[1] not in KINDS:
        raise ValueError(f'"{dtype[:40]}" is not a dtype such as NdArray(F32)')
    return match[1]


def checked_tensor(name: str, dtype: str, shape: Any, data: bytes) -> Tensor:
    if not isinstance(shape, list) or not all(type(n) is int and 0 <= n < 2**63 for n in shape):
        raise ValueError(f"{name}_shape is not a list of sizes")
    width = np.dtype(KINDS[kind_of(dtype)]).itemsize
    if len(data) != math.prod(shape) * width:
        raise ValueError(f"{name} has {len(data) / width:g} values, which do not fit its shape {shape}")
    return Tensor(dtype, tuple(shape), data)


def value_column(name: str, dtype: str, filled: list[bool]) -> str:
    """Which of "f32", "f64" and "binary" holds a tensor's values, given which of them are filled."""
    if sum(filled) != 1:
        raise ValueError(f"exactly one of {name}_f32, {name}_f64 and {name}_binary must be filled")
    part = PARTS[2 + filled.index(True)]
    if part not in ("binary", kind_of(dtype).lower()):
        raise ValueError(f"{name}_{part} is filled, but {name}_dtype is {dtype}")
    return part


def write_aux(values: Mapping[str, bool | int | float | str]) -> str:
    tags = {bool: "Bool", int: "I64", float: "F64", str: "String"}
    return json.dumps({key: {tags[type(v)]: v} for key, v in values.items()}, separators=(",", ":"))


@functools.lru_cache(8)
def _untagged(text: str) -> Mapping[str, Any]:
    tagged = json.loads(text or "{}")
    if not isinstance(tagged, dict):
        raise ValueError
    return {k: next(iter(v.values())) if isinstance(v, dict) and v else v for k, v in tagged.items()}


def read_aux(row: Row) -> Mapping[str, Any]:
    """The row's `aux_data` without Rust's type tags: {"a": {"I64": 1}} becomes {"a": 1}."""
    try:
        return _untagged(row.aux)
    except (ValueError, RecursionError):
        raise damaged(row.place, "aux_data is not a JSON object") from None


def damaged(place: str, problem: object) -> InputError:
    return InputError(f"{place} is damaged: {problem}. Mend it, or restore the file from a copy.")


def check_format(version: object, place: str | Path) -> None:
    if str(version) != str(FORMAT):
        raise InputError(
            f"{place} has trajectory format version {version}, but this release reads up to version "
            f"{FORMAT}. Upgrade relayrl-sink-files."
        )
