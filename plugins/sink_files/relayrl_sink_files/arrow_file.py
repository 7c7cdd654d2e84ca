"""Rows as Arrow, in the Rust crates' columns and one more, `aux_data`. Only this module imports pyarrow."""

import array
import base64
import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped, unused-ignore]

from relayrl_core import InputError
from relayrl_sink_files.rows import (
    FORMAT,
    PARTS,
    TENSOR_COLUMNS,
    TENSORS,
    Block,
    Row,
    Tensor,
    check_format,
    checked_tensor,
    damaged,
    kind_of,
    value_column,
)
from relayrl_sink_files.structure import Array

T = TypeVar("T")
_BATCH_BYTES = 4 << 20
_FLOAT_PARTS = {"F32": "f32", "F64": "f64"}
_TYPES = (pa.string(), pa.list_(pa.uint64()), pa.list_(pa.float32()), pa.list_(pa.float64()), pa.binary())
_SCHEMA = pa.schema(
    [
        pa.field("backend", pa.string(), nullable=False),
        pa.field("reward", pa.float32(), nullable=False),
        pa.field("done", pa.bool_(), nullable=False),
        pa.field("timestamp", pa.uint64(), nullable=False),
        ("agent_id", pa.string()),
        *zip(TENSOR_COLUMNS, itertools.cycle(_TYPES)),
        ("aux_data", pa.string()),
    ]
)


def _groups(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Consecutive items, in groups of about a batch's bytes."""
    group, size = [], 0
    for item in items:
        group.append(item)
        if (size := size + size_of(item)) >= _BATCH_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _split_large(blocks: Iterable[Block]) -> Iterator[Block]:
    """A batch holds whole blocks and has 32-bit offsets, so a large block is split into its rows."""
    for block in blocks:
        if block.steps > 1 and block.nbytes >= _BATCH_BYTES:
            yield from map(Block.of_row, block.rows())
        else:
            yield block


def _batches(blocks: Iterable[Block]) -> Iterator[Any]:
    return map(_batch, _groups(_split_large(blocks), lambda block: block.nbytes))


def _batch(blocks: list[Block]) -> Any:
    """Builds each column whole, which is several times as quick as going row by row."""
    backends, actors, timestamps, steps, tensors, rewards, ended, aux = zip(*blocks, strict=True)
    counts = [len(texts) for texts in aux]
    owners = np.repeat(np.arange(len(blocks)), counts)  # For each row, the index of its block.
    last_rows = np.cumsum(counts) - 1
    every_row, is_step, done = (np.full(len(owners), flag) for flag in (True, True, False))
    is_step[last_rows], done[last_rows] = np.equal(counts, steps), ended

    def repeated(texts: Sequence[str]) -> Any:
        data = [text.encode() * count if text else None for text, count in zip(texts, counts, strict=True)]
        return _column(pa.string(), data, owners, every_row)

    columns = [
        repeated(backends),
        pa.array(np.fromiter(itertools.chain(*rewards), np.float32)),
        pa.array(done),
        pa.array(np.array(timestamps, np.uint64)[owners]),
        repeated(actors),
    ]
    for one_per_block in zip(*tensors, strict=True):
        by_column = zip(*map(_tensor_data, one_per_block, steps), strict=True)
        columns += [
            _column(kind, data, owners, is_step) for kind, data in zip(_TYPES, by_column, strict=True)
        ]
    columns.append(pa.array([text or None for text in itertools.chain(*aux)], pa.string()))
    return pa.RecordBatch.from_arrays(columns, schema=_SCHEMA)


def _tensor_data(tensor: Tensor | None, steps: int) -> list[bytes | None]:
    """A block's bytes for each of the five columns of `obs`, `act` or `mask`."""
    data: list[bytes | None] = [None] * len(PARTS)
    if tensor:
        data[0] = tensor.dtype.encode() * steps
        data[1] = array.array("Q", tensor.shape).tobytes() * steps
        data[PARTS.index(_FLOAT_PARTS.get(kind_of(tensor.dtype), "binary"))] = tensor.data
    return data


def _column(kind: Any, data: Sequence[bytes | None], owners: Array, wanted: Array) -> Any:
    """A column of texts, lists or bytes. Each block's `data` is shared evenly among its `wanted` rows."""
    if data.count(None) == len(data):
        return pa.nulls(len(owners), kind)
    sizes = np.array([-1 if part is None else len(part) for part in data])[owners]
    filled = wanted & (sizes >= 0)
    offsets = np.zeros(len(owners) + 1, np.int32)
    offsets[1:][filled] = sizes[filled] // np.bincount(owners[filled])[owners[filled]]
    offsets = offsets.cumsum(dtype=np.int32)
    validity, values = pa.py_buffer(np.packbits(filled, bitorder="little")), b"".join(filter(None, data))
    if not pa.types.is_list(kind):
        return pa.Array.from_buffers(
            kind, len(owners), [validity, pa.py_buffer(offsets), pa.py_buffer(values)]
        )
    offsets //= kind.value_type.byte_width
    items = pa.Array.from_buffers(kind.value_type, int(offsets[-1]), [None, pa.py_buffer(values)])
    return pa.Array.from_buffers(kind, len(owners), [validity, pa.py_buffer(offsets)], children=[items])


def _write(path: Path, batches: Iterable[Any], metadata: dict[str, str]) -> None:
    schema = _SCHEMA.with_metadata({"relayrl.format": str(FORMAT), **metadata})
    with path.open("wb") as file, pa.ipc.new_file(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def write_blocks(path: Path, blocks: Iterable[Block]) -> None:
    _write(path, _batches(blocks), {})


def to_stream(blocks: Iterable[Block]) -> bytes:
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_stream(buffer, _SCHEMA) as writer:
        for batch in _batches(blocks):
            writer.write_batch(batch)
    return bytes(buffer.getvalue())


def finish_imports() -> None:
    """Makes pyarrow do its lazy imports, such as pandas, now. They would fail during the program's exit."""
    tensor = Tensor("NdArray(F32)", (1,), bytes(4))
    list(
        _joined_batches([to_stream([Block("NdArray", "", 0, 1, (tensor, tensor, None), [0.0], False, [""])])])
    )


def _joined_batches(streams: Iterable[bytes]) -> Iterator[Any]:
    """The streams' many small batches, joined into a few large ones."""
    batches = (batch for stream in streams for batch in pa.ipc.open_stream(stream))
    for group in _groups(batches, lambda batch: batch.get_total_buffer_size()):
        yield from pa.Table.from_batches(group).combine_chunks().to_batches()


def write_streams(path: Path, streams: Iterable[bytes], digests: bytes) -> None:
    """The digests of the trajectories' ids go into the schema, where a sink finds them quickly."""
    _write(path, _joined_batches(streams), {"relayrl.ids": base64.b64encode(digests).decode()})


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    # Not a Python file: pyarrow reads the footer on a thread of its own, and if that thread lets go of a Python
    # object while the program exits, the process aborts.
    with pa.OSFile(os.fsencode(path)) as file:
        try:
            reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
            version = (reader.schema.metadata or {}).get(b"relayrl.format", str(FORMAT).encode())
            check_format(version.decode(errors="replace"), path)
            yield reader
        except (pa.ArrowException, OSError, ValueError) as cause:
            raise InputError(
                f"{path}: this is not a whole Arrow file ({cause}). Restore it from a copy, or move it away."
            ) from cause


def read_digests(path: Path) -> bytes:
    with _opened(path) as reader:
        return base64.b64decode((reader.schema.metadata or {}).get(b"relayrl.ids", b""))


def read_rows(path: Path, notes: list[str]) -> Iterator[Row]:
    """Adds a line to `notes` for each column or metadata key that is not ours, and so is not read."""
    with _opened(path) as reader:
        names = reader.schema.names
        if wrong := [name for name in _SCHEMA.names[:-1] if names.count(name) != 1]:
            raise InputError(f"{path}: a trajectory file has each of these columns once: {', '.join(wrong)}.")
        notes += [f'{path}: the column "{name}"' for name in names if name not in _SCHEMA.names]
        keys = (key.decode(errors="replace") for key in reader.schema.metadata or {})
        notes += [f'{path}: the metadata "{key}"' for key in keys if not key.startswith("relayrl.")]
        yield from _rows(path, map(reader.get_batch, range(reader.num_record_batches)))


def stream_rows(path: Path, streams: Iterable[bytes]) -> Iterator[Row]:
    return _rows(path, _joined_batches(streams))


def _rows(path: Path, batches: Iterable[Any]) -> Iterator[Row]:
    numbers = itertools.count(1)
    for batch in batches:
        batch.validate(full=True)
        for start in range(0, len(batch), 4096):
            part = batch.slice(start, 4096)
            for cells in zip(*(_values(path, part, field) for field in _SCHEMA), strict=True):
                place = f"{path}: row {next(numbers)}"
                backend, reward, done, timestamp, actor, *rest, aux = cells
                try:
                    if None in cells[:4]:
                        raise ValueError(f"{_SCHEMA.names[cells.index(None)]} is null")
                    obs, act, mask = (_tensor(n, rest[5 * i : 5 * i + 5]) for i, n in enumerate(TENSORS))
                except ValueError as cause:
                    raise damaged(place, cause) from cause
                yield Row(backend, actor or "", timestamp, obs, act, mask, reward, done, aux or "", place)


def _values(path: Path, batch: Any, field: Any) -> list[Any]:
    """A column as Python values, with each list of floats as its bytes."""
    index = batch.schema.get_field_index(field.name)
    if index < 0 or (column := batch.column(index)).null_count == len(batch):
        return [None] * len(batch)
    if column.type != field.type:
        try:
            column = column.cast(field.type)
        except pa.ArrowException as cause:
            raise damaged(
                f"{path}: the column {field.name}", f"it is {column.type}, not {field.type}"
            ) from cause
    if not field.name.endswith(("_f32", "_f64")):
        return list(column.to_pylist())
    flat, offsets = column.values.to_numpy(zero_copy_only=False), column.offsets.to_pylist()
    valid = column.is_valid().to_pylist() if column.null_count else [True] * len(column)
    return [flat[offsets[i] : offsets[i + 1]].tobytes() if ok else None for i, ok in enumerate(valid)]


def _tensor(name: str, cells: Sequence[Any]) -> Tensor | None:
    if not any(cells):
        return None
    part = value_column(name, cells[0] or "", [cell is not None for cell in cells[2:]])
    return checked_tensor(name, cells[0] or "", cells[1], cells[PARTS.index(part)])
