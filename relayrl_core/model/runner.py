"""Feeds observations, masks and carries to a session, through reused buffers if the session can bind them."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from relayrl_core.data.arrays import Array, Columns, Flags, all_finite
from relayrl_core.errors import ModelError, RelayError
from relayrl_core.model.backend import Port, Session
from relayrl_core.model.metadata import Metadata

CARRY, NEXT_CARRY = "carry", "next_carry"
"""The input and the output of a recurrent graph."""
_MOST_BOUND_SHAPES = 8  # A server sees every number of rows, and must not keep buffers for each.


def _finite_check(buffer: Array) -> Callable[[], bool]:
    """A function that tells whether the contiguous `buffer` is finite. A sum that overflows also gives false."""
    if buffer.size > 32:
        return functools.partial(all_finite, buffer)
    values = buffer.ravel().tolist
    return lambda: math.isfinite(sum(values()))


class Buffers:
    """Arrays that a session is bound to, for one thread at a time. The shapes are those of an earlier call."""

    def __init__(self, session: Any, inputs: dict[str, Array], outputs: dict[str, Array]) -> None:
        inputs, outputs = ({n: np.array(a, order="C") for n, a in part.items()} for part in (inputs, outputs))
        self.run: Callable[[], object] = session.bind(inputs, outputs)
        self.inputs, self.results = list(inputs.values()), list(outputs.values())
        self.input_is_finite, self.output_is_finite = map(_finite_check, (self.inputs[0], self.results[0]))


class Runner:
    """Any number of threads may call `run`. Each call that is under way takes a set of buffers for itself."""

    def __init__(
        self,
        session: Session,
        metadata: Metadata,
        inputs: Mapping[str, Port],
        mask: Port | None,
        output: Port,
    ) -> None:
        """`inputs` has the port for each leaf of the observation, by path. `output` is the main output."""
        output.check("output", metadata.output_dtype, metadata.output_shape)
        self.session, self.first_output, self.mask_port = session, output.name, mask
        self.feeds = [(path, port.name, port.array_dtype) for path, port in inputs.items()]
        self._mask_dtype = mask.array_dtype if mask else None
        self.carry_size = _carry_size(session)
        self.mask_width = mask.shape[-1] if mask and mask.shape else None
        self._open_width = self.mask_width or metadata.output_shape[-1]
        self._candidates = metadata.meaning and metadata.meaning.spaces.observations.candidates
        self._idle: dict[tuple[object, ...], list[Buffers]] = {}

    def can_bind(self, rows: int) -> bool:
        return hasattr(self.session, "bind")

    def call(self, outputs: list[str], inputs: dict[str, Array]) -> Sequence[Array]:
        return self.session.run(outputs, inputs)

    def idle_buffers(self, outputs: list[str], rows: int, width: int = 0) -> list[Buffers] | None:
        """The free buffers for an unmasked call: pop one, and append it after use. None if such a call is not bound."""
        if (idle := self._idle.get(shape := (rows, width, *outputs))) is not None:
            return idle
        binds = self.can_bind(rows) and len(self._idle) < _MOST_BOUND_SHAPES
        return self._idle.setdefault(shape, []) if binds else None

    def run(
        self,
        outputs: list[str],
        observations: Columns,
        masks: Flags | None = None,
        carries: Array | None = None,
    ) -> Sequence[Array]:
        """The named outputs, batch axis first. `masks` go only to a graph that takes them. Carries default to 0."""
        port, rows = self.mask_port, len(observations[self.feeds[0][0]])
        idle, width = None, observations[self._candidates].shape[1] if self._candidates else 0
        if masks is None or port is None:
            idle = self._idle.get((rows, width, *outputs)) or self.idle_buffers(outputs, rows, width)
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
            if port is not None and (masks is not None or not port.optional):
                allowed = np.ones((rows, self._open_width), bool) if masks is None else masks
                inputs[port.name] = allowed.astype(self._mask_dtype, copy=False)
            results = self.call(outputs, inputs)
            if idle is not None:
                idle.append(Buffers(self.session, inputs, dict(zip(outputs, results, strict=True))))
            return results
        except RelayError:
            raise
        except Exception as cause:
            raise ModelError(f"The model failed to run: {cause}") from cause


def _carry_size(session: Session) -> int:
    shape = next((port.shape for port in session.inputs if port.name == CARRY), None)
    return (shape[-1] or 1) if shape and any(port.name == NEXT_CARRY for port in session.outputs) else 0
