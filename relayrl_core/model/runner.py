"""Runs a session on batches of any size, once its graph is known to match its metadata."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relayrl_core.data.arrays import Array, Columns, Flags, all_finite
from relayrl_core.data.layout import Layout
from relayrl_core.errors import ModelError, RelayError
from relayrl_core.model.backend import Port, Session
from relayrl_core.model.conventions import Roles, find_roles, match_inputs
from relayrl_core.model.metadata import DTYPES, Metadata, host_dtype, is_model_file_name
from relayrl_core.model.recurrent import CARRY, carry_size

_LARGEST_OBSERVATION = 1 << 25
_MOST_BOUND_SHAPES = 8  # A server sees every number of rows, and must not keep buffers for each.


def run_failure(cause: Exception) -> RelayError:
    return ModelError(f"The model failed to run: {cause}")


def describe_graph(session: Session, model_file: str) -> Metadata:
    """Metadata for a bare model file, from its own graph."""
    roles = find_roles(session)
    ports = (roles.observations[0], roles.actions[0])
    for port in ports:
        if port.dtype not in DTYPES.values():
            raise ModelError(
                f'"{port.name}" is {port.dtype}. Export it as one of {", ".join(DTYPES.values())}.'
            )
    return Metadata(
        model_file=model_file if is_model_file_name(model_file) else "model.onnx",
        input_dtype=ports[0].dtype,
        output_dtype=ports[1].dtype,
        input_shape=_one_row(ports[0]) or (1,),
        output_shape=(_try_shape(session, roles) if _is_open(ports[1]) else _one_row(ports[1])) or (1,),
    )


def _is_open(port: Port) -> bool:
    return port.shape is None or None in port.shape[1:]


def _one_row(port: Port) -> tuple[int, ...]:
    if _is_open(port):
        raise ModelError(f'the graph leaves the shape of "{port.name}" open. Put a metadata.json beside it.')
    shape = tuple(n or 1 for n in port.shape or ())
    if math.prod(shape) > _LARGEST_OBSERVATION:
        raise ModelError(f'"{port.name}" has shape {list(shape)}, which is too large. Export a smaller one.')
    return shape


def _try_shape(session: Session, roles: Roles) -> tuple[int, ...]:
    """The action's shape, for a graph that does not state it."""
    inputs = {
        port.name: np.full(_one_row(port), port is roles.mask, host_dtype(port.dtype))
        for port in session.inputs
        if not port.optional and port.dtype in DTYPES.values()
    }
    try:
        return tuple(session.run([roles.actions[0].name], inputs)[0].shape)
    except Exception as cause:
        raise run_failure(cause) from cause


def _fits(shape: Sequence[int | None] | None, stated: Sequence[int]) -> bool:
    return shape is None or (
        len(shape) == len(stated) and all(n in (None, m) for n, m in zip(shape, stated, strict=True))
    )


def _check_port(port: Port, field: str, dtype: str, shape: tuple[int, ...]) -> None:
    if port.dtype != dtype:
        raise ModelError(
            f'the metadata gives {field}_dtype {dtype}, but the graph\'s "{port.name}" is {port.dtype}. '
            "Correct the metadata."
        )
    # The metadata may state a batch axis that the graph lacks, or the reverse.
    without_batch = port.shape and port.shape[1:]
    if not (
        _fits(port.shape, shape) or _fits(without_batch, shape) or _fits(port.shape, shape[shape[0] == 1 :])
    ):
        raise ModelError(
            f'the metadata gives {field}_shape {list(shape)}, but the graph\'s "{port.name}" has shape '
            f"{list(port.shape or ())}. Correct the metadata."
        )


def _finite_check(buffer: Array) -> Callable[[], bool]:
    """`all_finite` of what the contiguous `buffer` then holds, but false too if its sum overflows."""
    if buffer.size > 32:
        return functools.partial(all_finite, buffer)
    values = buffer.ravel().tolist
    return lambda: math.isfinite(sum(values()))


class Buffers:
    """Arrays that a session is bound to, for one thread at a time. They are shaped like an earlier call's."""

    def __init__(self, session: Any, inputs: dict[str, Array], outputs: dict[str, Array]) -> None:
        inputs, outputs = ({n: np.array(a, order="C") for n, a in part.items()} for part in (inputs, outputs))
        self.run: Callable[[], object] = session.bind(inputs, outputs)
        self.inputs, self.results = list(inputs.values()), list(outputs.values())
        self.input_is_finite, self.output_is_finite = map(_finite_check, (self.inputs[0], self.results[0]))


class Runner:
    """Any number of threads may run it. It has as many buffers as calls were ever under way at once."""

    def __init__(self, session: Session, metadata: Metadata, observed: Layout | None = None) -> None:
        """`observed` is what a model from elsewhere will be given, if that is known."""
        if not session.outputs:
            raise ModelError("the graph has no output. Export it again.")
        self.session = session
        self._idle: dict[tuple[object, ...], list[Buffers]] = {}
        self._fixed_rows: int | None = None
        self._batched = True
        if metadata.meaning is None:
            roles = find_roles(session)
            ports = match_inputs(roles.observations, observed)
            _check_port(roles.observations[0], "input", metadata.input_dtype, metadata.input_shape)
        else:
            ports = self._find_leaves(metadata)
            mask = next((port for port in session.inputs if port.name == "mask"), None)
            roles = Roles(list(ports.values()), mask, [], [session.outputs[0]], False)
            if "" in ports:
                _check_port(ports[""], "input", metadata.input_dtype, metadata.input_shape)
        self.roles, output = roles, roles.actions[0]
        self.carry_size = carry_size(session)
        if metadata.meaning is not None and metadata.meaning.carry_size != self.carry_size:
            raise ModelError(
                f"the metadata gives carry_size {metadata.meaning.carry_size}, but the graph's is "
                f"{self.carry_size}. Restore the metadata that came with this model."
            )
        _check_port(output, "output", metadata.output_dtype, metadata.output_shape)
        self.first_output, self.mask_port = output.name, roles.mask
        self.mask_width = self.mask_port.shape[-1] if self.mask_port and self.mask_port.shape else None
        self._needs_mask = self.mask_port is not None and not self.mask_port.optional
        self._open_width = self.mask_width or metadata.output_shape[-1]
        if metadata.meaning is None:
            self.observation_shapes = self._find_shapes(ports, metadata, observed)
        for port in (*ports.values(), *roles.unused, *filter(None, [self.mask_port])):
            if port.dtype not in (*DTYPES.values(), "uint16", "uint32", "uint64"):
                raise ModelError(
                    f'the input "{port.name}" is {port.dtype}. Export it as a tensor of numbers.'
                )
        # A model from elsewhere may leave the batch axis out, or change its output's shape from call to call.
        steady = not _is_open(output) and (output.shape or ())[:1] in ((None,), (self._fixed_rows,))
        steady &= len(roles.actions) == 1
        self._binds = hasattr(session, "bind") and (metadata.meaning is not None or steady)
        self.feeds = [(path, port.name, host_dtype(port.dtype)) for path, port in ports.items()]

    def on(self, session: Session) -> "Runner":
        """The same, for another session of the same model."""
        other = copy.copy(self)
        other.session, other._idle = session, {}
        return other

    def _find_shapes(
        self, ports: dict[str, Port], metadata: Metadata, observed: Layout | None
    ) -> dict[str, tuple[int, ...]]:
        """Of one observation, by path."""
        first = self.roles.observations[0]
        shape = self._find_batch_axis(first, metadata)
        shapes = {p: shape if port is first else _one_row(port)[self._batched :] for p, port in ports.items()}
        for path, leaf in observed.leaves.items() if observed else ():
            if shapes.get(path) == (1,) and not leaf.shape and not self._batched:
                shapes[path], self._batched = (), True  # A Discrete, with a fixed batch of one.
        return shapes

    def idle_buffers(self, outputs: list[str], rows: int) -> list[Buffers] | None:
        """Those for such a call without a mask, to pop from and append to. None if it is not to be bound."""
        if (idle := self._idle.get(shape := (rows, *outputs))) is not None:
            return idle
        whole = self._batched and self._fixed_rows in (None, rows)
        binds = whole and self._binds and len(self._idle) < _MOST_BOUND_SHAPES
        return self._idle.setdefault(shape, []) if binds else None

    def _find_leaves(self, metadata: Metadata) -> dict[str, Port]:
        assert metadata.meaning
        inputs, ports = {port.name: port for port in self.session.inputs}, {}
        layout = Layout(metadata.meaning.spaces.observation, "input")
        for path, leaf in layout.leaves.items():
            port = inputs.get(name := layout.name(path))
            if port is None or not _fits(port.shape, (1, *leaf.shape)):
                raise ModelError(
                    f'the metadata\'s spaces need an input "{name}" of shape {leaf.shape}, and the graph has '
                    "none. Restore the metadata that came with this model."
                )
            ports[path] = port
        return ports

    def _find_batch_axis(self, port: Port, metadata: Metadata) -> tuple[int, ...]:
        stated = metadata.input_shape
        shape = stated if port.shape is None else port.shape
        if len(shape) > len(stated):
            observation = stated
        elif len(shape) < len(stated):
            observation, self._batched = stated[1:], False
        else:
            # A fixed first axis is a batch if it is 1, or if the output has it too.
            rows = shape[0]
            if len(shape) == 1:
                self._batched = rows is None and stated == (1,)
            else:
                self._batched = rows in (None, 1, metadata.output_shape[0])
            observation = stated[1:] if self._batched else stated
        self._fixed_rows = shape[0] if self._batched else 1
        output = self.roles.actions[0].shape
        others = [port.shape for port in (*self.roles.observations, *self.roles.unused) if port.shape]
        if self._fixed_rows is None and any(s is not None and s[:1] != (None,) for s in (output, *others)):
            self._fixed_rows = 1  # The input's batch axis is free, but another port has none, or a fixed one.
        if math.prod(observation) > _LARGEST_OBSERVATION:
            raise ModelError(f"input_shape {list(stated)} is too large to be an observation. Correct it.")
        return observation

    def run(
        self,
        outputs: list[str],
        observations: Columns,
        masks: Flags | None = None,
        carries: Array | None = None,
    ) -> Sequence[Array]:
        """The named outputs, batch axis first. `masks` is fed only to a graph that takes one. No carry is zeros."""
        port, rows = self.mask_port, len(observations[self.feeds[0][0]])
        idle = None
        if masks is None or port is None:
            idle = self._idle.get((rows, *outputs)) or self.idle_buffers(outputs, rows)
        try:
            if idle:
                buffers = idle.pop()
                for index, feed in enumerate(self.feeds):
                    buffers.inputs[index][...] = observations[feed[0]]
                if self.carry_size:
                    buffers.inputs[len(self.feeds)][...] = 0 if carries is None else carries
                buffers.run()
                results: Sequence[Array] = [*map(np.ndarray.copy, buffers.results)]
                idle.append(buffers)
                return results
            inputs = {name: observations[path].astype(dtype, copy=False) for path, name, dtype in self.feeds}
            if self.carry_size:
                inputs[CARRY] = (
                    np.zeros((rows, self.carry_size), np.float32) if carries is None else np.array(carries)
                )
            if port is not None and (masks is not None or self._needs_mask):
                allowed = np.ones((rows, self._open_width), bool) if masks is None else masks
                inputs[port.name] = allowed.astype(host_dtype(port.dtype), copy=False)
            for unused in self.roles.unused:
                inputs[unused.name] = np.zeros(rows, host_dtype(unused.dtype))
            size = self._fixed_rows
            results = (
                self.session.run(outputs, inputs)
                if size is None
                else self._run_in_parts(outputs, inputs, size)
            )
            if idle is not None:
                idle.append(Buffers(self.session, inputs, dict(zip(outputs, results, strict=True))))
            return results
        except RelayError:
            raise
        except Exception as cause:
            raise run_failure(cause) from cause

    def _run_in_parts(self, outputs: list[str], inputs: dict[str, Array], size: int) -> list[Array]:
        rows = len(next(iter(inputs.values())))
        parts = []
        for start in range(0, rows, size):
            # A short last part repeats its last row.
            chosen = np.minimum(np.arange(start, start + size), rows - 1)
            fed = {name: a[chosen] if self._batched else a[start, ...] for name, a in inputs.items()}
            fed |= {port.name: np.zeros(size, host_dtype(port.dtype)) for port in self.roles.unused}
            results = self.session.run(outputs, fed)
            parts.append([a if self._batched and a.shape[:1] == (size,) else a[None] for a in results])
        return [np.concatenate(column)[:rows] for column in zip(*parts, strict=True)]
