"""Rows in Rust's Arrow columns and one more, `aux_data`. Only this module imports pyarrow."""

import base64
import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped, unused-ignore]

from relayrl_core import InputError
from relayrl_sink_files.rows import (
    FORMAT,
    KINDS,
    PARTS,
    TENSOR_COLUMNS,
    TENSORS,
    Block,
    Row,
    Stack,
    Tensor,
    check_format,
    checked_tensor,
    damaged,
    kind_of,
    value_column,
)

T = TypeVar("T")
_BATCH_BYTES = 4 << 20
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


def _bundles(items: Iterable[T], weigh: Callable[[T], int]) -> Iterator[list[T]]:
    bundle, weight = [], 0
    for item in items:
        bundle.append(item)
        if (weight := weight + weigh(item)) >= _BATCH_BYTES:
            yield bundle
            bundle, weight = [], 0
    if bundle:
        yield bundle


def _batches(rows: Iterable[Row]) -> Iterator[Any]:
    for bundle in _bundles(rows, lambda row: row.weight):
        backend, actors, timestamp, obs, act, mask, reward, done, aux, _ = zip(*bundle, strict=True)
        columns: list[Any] = [backend, reward, done, timestamp, [actor or None for actor in actors]]
        columns += [column for tensors in (obs, act, mask) for column in _tensor_columns(tensors)]
        columns.append([text or None for text in aux])
        arrays = [
            column if isinstance(column, pa.Array) else pa.array(column, kind)
            for column, kind in zip(columns, _SCHEMA.types, strict=True)
        ]
        yield pa.RecordBatch.from_arrays(arrays, schema=_SCHEMA)


def _tensor_columns(tensors: Sequence[Tensor | None]) -> list[Any]:
    values: dict[str, list[bytes | None]] = {kind: [None] * len(tensors) for kind in ("F32", "F64", "")}
    for index, tensor in enumerate(tensors):
        if tensor:
            values.get(kind_of(tensor.dtype), values[""])[index] = tensor.data
    dtypes, shapes = [t and t.dtype for t in tensors], [t and t.shape for t in tensors]
    return [dtypes, shapes, _floats(values["F32"], "F32"), _floats(values["F64"], "F64"), values[""]]


def _floats(parts: list[bytes | None], kind: str) -> Any:
    if all(part is None for part in parts):
        return parts
    flat = np.frombuffer(b"".join(filter(None, parts)), KINDS[kind])
    offsets = np.cumsum([0, *(len(part or b"") // flat.itemsize for part in parts)], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, flat, mask=pa.array([part is None for part in parts]))


def _block_batches(blocks: Iterable[Block]) -> Iterator[Any]:
    """What `_batches` makes of their rows, but several times as quickly, since no row is ever made."""

    def form(block: Block) -> object:
        return block.weight < _BATCH_BYTES and (block.backend, *(s and s[:3] for s in block.tensors))

    for small, alike in itertools.groupby(blocks, form):
        if small:
            yield from map(_join_blocks, _bundles(alike, lambda block: block.weight))
        else:
            yield from _batches(row for block in alike for row in block.rows())


def _join_blocks(blocks: list[Block]) -> Any:
    counts = [len(block.aux) for block in blocks]
    last_rows, is_step, done = np.cumsum(counts) - 1, np.ones(sum(counts), bool), np.zeros(sum(counts), bool)
    is_step[last_rows] = [len(block.aux) == block.steps for block in blocks]
    done[last_rows] = [block.ended for block in blocks]
    every_row = np.ones_like(is_step)
    # Actors' ids are UUIDs, so all have one length.
    actors = b"".join(block.actor_id.encode() * len(block.aux) for block in blocks)
    columns = [
        _even_cells(pa.string(), every_row, blocks[0].backend.encode() * len(is_step)),
        pa.array(np.array([reward for block in blocks for reward in block.rewards], np.float32)),
        pa.array(done),
        pa.array(np.array([block.timestamp for block in blocks], np.uint64).repeat(counts)),
        _even_cells(pa.string(), every_row, actors),
    ]
    for stacks in zip(*(block.tensors for block in blocks), strict=True):
        columns += _stack_columns(stacks, is_step)
    columns.append(pa.array([text for block in blocks for text in block.aux], pa.string()))
    return pa.RecordBatch.from_arrays(columns, schema=_SCHEMA)


def _stack_columns(stacks: Sequence[Stack | None], is_step: Any) -> list[Any]:
    columns = [pa.nulls(len(is_step), kind) for kind in _TYPES]
    if first := stacks[0]:
        steps, kind = int(is_step.sum()), kind_of(first.dtype)
        data = b"".join(stack.data for stack in stacks if stack)
        columns[0] = _even_cells(_TYPES[0], is_step, first.dtype.encode() * steps)
        columns[1] = _even_cells(_TYPES[1], is_step, np.tile(np.array(first.shape, np.uint64), steps))
        place = PARTS.index(kind.lower() if kind in ("F32", "F64") else "binary")
        values = data if PARTS[place] == "binary" else np.frombuffer(data, KINDS[kind])
        columns[place] = _even_cells(_TYPES[place], is_step, values)
    return columns


def _even_cells(kind: Any, filled: Any, values: Any) -> Any:
    """A column of lists, texts or bytes. `values` are shared evenly among the filled cells, and the rest are null."""
    width = len(values) // max(int(filled.sum()), 1)
    offsets = np.r_[0, np.cumsum(filled) * width].astype(np.int32)
    buffers = [pa.py_buffer(np.packbits(filled, bitorder="little")), pa.py_buffer(offsets)]
    if isinstance(values, bytes):
        return pa.Array.from_buffers(kind, len(filled), [*buffers, pa.py_buffer(values)])
    return pa.Array.from_buffers(kind, len(filled), buffers, children=[pa.array(values)])


def _write(path: Path, batches: Iterable[Any], metadata: dict[str, str]) -> None:
    schema = _SCHEMA.with_metadata({"relayrl.format": str(FORMAT), **metadata})
    with path.open("wb") as file, pa.ipc.new_file(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    _write(path, _batches(rows), {})


def to_stream(blocks: Iterable[Block]) -> bytes:
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_stream(buffer, _SCHEMA) as writer:
        for batch in _block_batches(blocks):
            writer.write_batch(batch)
    return bytes(buffer.getvalue())


def load_everything() -> None:
    """pyarrow imports more, pandas included, at its first array. That fails if it comes during the program's exit."""
    stack = Stack("NdArray(F32)", (1,), 4, bytes(4))
    block = Block("NdArray", "", 0, 1, (stack, stack, None), [0.0], False, [""])
    list(_batches(block.rows()))
    list(_streamed([to_stream([block])]))


def _streamed(streams: Iterable[bytes]) -> Iterator[Any]:
    """The streams' many small batches, joined into a few large ones."""
    batches = (batch for stream in streams for batch in pa.ipc.open_stream(stream))
    for bundle in _bundles(batches, lambda batch: batch.get_total_buffer_size()):
        yield from pa.Table.from_batches(bundle).combine_chunks().to_batches()


def write_streams(path: Path, streams: Iterable[bytes], digests: bytes) -> None:
    """The digests of the trajectories' ids go into the schema, where a sink finds them quickly."""
    _write(path, _streamed(streams), {"relayrl.ids": base64.b64encode(digests).decode()})


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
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
    """Adds to `notes` a line for each thing that the rows leave out."""
    with _opened(path) as reader:
        names = reader.schema.names
        if wrong := [name for name in _SCHEMA.names[:-1] if names.count(name) != 1]:
            raise InputError(f"{path}: a trajectory file has each of these columns once: {', '.join(wrong)}.")
        notes += [f'{path}: the column "{name}"' for name in names if name not in _SCHEMA.names]
        keys = (key.decode(errors="replace") for key in reader.schema.metadata or {})
        notes += [f'{path}: the metadata "{key}"' for key in keys if not key.startswith("relayrl.")]
        yield from _rows(path, map(reader.get_batch, range(reader.num_record_batches)))


def stream_rows(path: Path, streams: Iterable[bytes]) -> Iterator[Row]:
    return _rows(path, _streamed(streams))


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
