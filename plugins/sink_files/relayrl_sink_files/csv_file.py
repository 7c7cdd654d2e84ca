"""Rows in the Rust crates' 21 CSV columns. A file that a spreadsheet has saved again is read too."""

import codecs
import csv
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from relayrl_core import InputError
from relayrl_sink_files.rows import (
    KINDS,
    PARTS,
    TENSOR_COLUMNS,
    TENSORS,
    Row,
    Tensor,
    checked_tensor,
    damaged,
    kind_of,
    value_column,
)
from relayrl_sink_files.structure import Array

HEADER = ("backend", "actor_id", "timestamp", *TENSOR_COLUMNS, "reward", "done", "aux_data")
_HEADER_MARK = re.compile(r"(?:obs|act|mask)_dtype", re.IGNORECASE)
_FLAGS = {"true": True, "false": False, "1": True, "0": False}
_FLOAT32_LIMIT = 2.0**128 - 2.0**103


def has_header(path: Path) -> bool:
    with path.open("rb") as file:
        # Dropping zero bytes finds a UTF-16 header too, so that `read_rows` can name the wrong encoding.
        return _HEADER_MARK.search(file.read(4096).replace(b"\0", b"").decode("latin-1")) is not None


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(HEADER)
        for row in rows:
            tensors = [cell for tensor in row.tensors for cell in _cells(tensor)]
            reward, done = _digits(np.array([row.reward], np.float32)), str(row.done).lower()
            writer.writerow([row.backend, row.actor_id, row.timestamp, *tensors, reward, done, row.aux])


def _digits(values: Array) -> str:
    """The shortest decimals that read back as these floats."""
    texts = values.astype(str).tolist()
    # Readers parse to float64 and then round to float32, which for rare values gives a neighbour.
    if np.array([float(text) for text in texts], values.dtype).tobytes() != values.tobytes():
        texts = map(repr, values.tolist())
    return ",".join(texts)


def _cells(tensor: Tensor | None) -> list[str]:
    if tensor is None:
        return [""] * len(PARTS)
    kind = kind_of(tensor.dtype)
    cells = [tensor.dtype, f"[{','.join(map(str, tensor.shape))}]", "", "", ""]
    # JSON has no number for NaN or infinity, so floats that hold one are stored as bytes.
    if kind in ("F32", "F64") and np.isfinite(values := np.frombuffer(tensor.data, KINDS[kind])).all():
        cells[PARTS.index(kind.lower())] = f"[{_digits(values)}]"
    else:
        cells[-1] = f"[{','.join(map(str, tensor.data))}]"
    return cells


def read_rows(path: Path, notes: list[str]) -> Iterator[Row]:
    """Adds a line to `notes` for each column that is not ours, and so is not read."""
    # An image in one cell is far over the module's limit, which can only be set for the whole process.
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        lines = _checked_lines(path, file)
        above, header = next(((n, t) for n, t in enumerate(lines) if _HEADER_MARK.search(t)), (0, ""))
        if not header:
            is_empty = path.stat().st_size <= len(codecs.BOM_UTF8)
            problem = "it is empty" if is_empty else "no line names the columns, such as obs_dtype"
            raise damaged(str(path), f"{problem}, so it has no header")
        delimiter = max(",;\t|", key=header.count)
        reader = csv.reader(
            itertools.chain([header], lines), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        place = f"{path}: line {above + 1}"
        try:
            names = [name.strip().lower() for name in next(reader)]
            if wrong := [name for name in HEADER if names.count(name) != 1]:
                raise ValueError(f"the header must name each of these columns once: {', '.join(wrong)}")
            notes += [f'{path}: the column "{name}"' for name in names if name and name not in HEADER]
            order = [names.index(name) for name in HEADER]
            # Some programs leave off a last cell that is empty, as aux_data may be.
            needed = max(order[:-1]) + 1
            while True:
                place = f"{path}: line {above + reader.line_num + 1}"
                if (given := next(reader, None)) is None:
                    return
                cells = [cell.strip() for cell in given]
                if not any(cells):
                    continue
                if len(cells) < needed or any(cells[len(names) :]):
                    raise ValueError(f"it has {len(cells)} cells, but the header has {len(names)}")
                cells += [""] * (len(names) - len(cells))
                if cells[order[3]].lower() != HEADER[3]:  # Files that were joined repeat the header.
                    yield _row([cells[index] for index in order], delimiter, place)
        except (ValueError, csv.Error) as cause:
            raise damaged(place, cause) from cause


def _checked_lines(path: Path, file: TextIO) -> Iterator[str]:
    """Reads a line in parts, so that gigabytes of zero bytes are refused before they fill the memory."""
    parts, number = [], 1
    while part := file.readline(1 << 20):
        if "\0" in part or (not part.isascii() and re.search("[\udc80-\udcff]", part)):
            raise InputError(f"{path}: line {number} is not UTF-8 text. Save the file as CSV in UTF-8.")
        parts.append(part)
        if part.endswith(("\n", "\r")):
            yield "".join(parts)
            parts, number = [], number + 1
    if parts:
        yield "".join(parts)


def _row(cells: list[str], delimiter: str, place: str) -> Row:
    backend, actor_id, timestamp, *tensors, reward, done, aux = cells
    seconds = re.fullmatch(r"([0-9]{1,20})(?:[.,]0{0,2})?", timestamp)
    if seconds is None or int(seconds[1]) >= 2**64:
        raise ValueError(f'timestamp is "{timestamp[:40]}", which is not whole Unix seconds in plain digits')
    if done.lower() not in _FLAGS:
        raise ValueError(f'done is "{done[:40]}", which is neither true nor false')
    obs, act, mask = (_tensor(name, tensors[5 * i : 5 * i + 5]) for i, name in enumerate(TENSORS))
    value, ended = _reward(reward, delimiter), _FLAGS[done.lower()]
    return Row(backend, actor_id, int(seconds[1]), obs, act, mask, value, ended, aux, place)


def _reward(text: str, delimiter: str) -> float:
    if delimiter != ";" and re.fullmatch(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}", text):
        raise ValueError(f'reward is "{text}", whose comma may mark decimals or thousands')
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f'reward is "{text[:40]}", which is not a plain number') from None
    if math.isfinite(value) and abs(value) >= _FLOAT32_LIMIT:
        raise ValueError(f"reward is {value}, which is too large for a float32")
    return float(np.float32(value))


def _array(column: str, text: str) -> list[Any]:
    try:
        values = json.loads(text)
    except (ValueError, RecursionError):
        values = None
    if not isinstance(values, list) or not set(map(type, values)) <= {int, float, type(None)}:
        raise ValueError(f"{column} is not a JSON array of numbers")
    return values


def _tensor(name: str, cells: list[str]) -> Tensor | None:
    if not any(cells):
        return None
    part = value_column(name, cells[0], [bool(cell) for cell in cells[2:]])
    values = _array(f"{name}_{part}", cells[PARTS.index(part)])
    try:
        # Rust writes a NaN as null, which NumPy turns back.
        with np.errstate(over="raise"):
            data = bytes(values) if part == "binary" else np.array(values, KINDS[part.upper()]).tobytes()
    except (ValueError, TypeError, ArithmeticError):
        raise ValueError(f"{name}_{part} holds a value that is out of range") from None
    return checked_tensor(name, cells[0], _array(f"{name}_shape", cells[1]), data)
