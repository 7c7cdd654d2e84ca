"""Runs another tool's graph on batches of any size, whatever batch axis it has or lacks."""

import math
from collections.abc import Sequence

import numpy as np

from relayrl_core import Array, Layout, Metadata, ModelError, Port, Runner, Session
from relayrl_core.builtin.foreign.conventions import find_roles, match_inputs
from relayrl_core.builtin.foreign.describing import LARGEST_OBSERVATION, is_open, one_row


class ForeignRunner(Runner):
    def __init__(self, session: Session, metadata: Metadata, observed: Layout | None) -> None:
        """`observed` is the layout of the observations that the model will get, if the caller knows it."""
        self.roles = roles = find_roles(session)
        roles.observations[0].check("input", metadata.input_dtype, metadata.input_shape)
        ports, output = match_inputs(roles.observations, observed), roles.actions[0]
        super().__init__(session, metadata, ports, roles.mask, output)
        self._unused = {port.name: port.array_dtype for port in roles.unused}
        self._fixed_rows: int | None = None
        """The one number of rows that the graph takes. None if the graph takes any number."""
        self._batched = True
        self.observation_shapes = self._find_shapes(ports, metadata, observed)
        # Buffers cannot be bound to an output that has no batch axis, or whose shape may change between calls.
        has_rows = (output.shape or ())[:1] in ((None,), (self._fixed_rows,))
        self._is_steady = has_rows and not is_open(output) and len(roles.actions) == 1

    def _find_shapes(
        self, ports: dict[str, Port], metadata: Metadata, observed: Layout | None
    ) -> dict[str, tuple[int, ...]]:
        """The shapes of one observation's leaves, by path."""
        first = self.roles.observations[0]
        shape = self._find_batch_axis(first, metadata)
        shapes = {p: shape if port is first else one_row(port)[self._batched :] for p, port in ports.items()}
        for path, leaf in observed.leaves.items() if observed else ():
            if shapes.get(path) == (1,) and not leaf.shape and not self._batched:
                shapes[path], self._batched = (), True  # A Discrete, with a fixed batch of one.
        return shapes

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
        if math.prod(observation) > LARGEST_OBSERVATION:
            raise ModelError(f"input_shape {list(stated)} is too large to be an observation. Correct it.")
        return observation

    def can_bind(self, rows: int) -> bool:
        return (
            super().can_bind(rows) and self._is_steady and self._batched and self._fixed_rows in (None, rows)
        )

    def call(self, outputs: list[str], inputs: dict[str, Array]) -> Sequence[Array]:
        rows, size = len(next(iter(inputs.values()))), self._fixed_rows
        if size is None:
            inputs |= self._zeros(rows)
            return self.session.run(outputs, inputs)
        parts = []
        for start in range(0, rows, size):
            # A short last part repeats its last row.
            chosen = np.minimum(np.arange(start, start + size), rows - 1)
            fed = {name: a[chosen] if self._batched else a[start, ...] for name, a in inputs.items()}
            results = self.session.run(outputs, fed | self._zeros(size))
            parts.append([a if self._batched and a.shape[:1] == (size,) else a[None] for a in results])
        inputs |= self._zeros(rows)  # The caller binds its buffers to these inputs.
        return [np.concatenate(column)[:rows] for column in zip(*parts, strict=True)]

    def _zeros(self, rows: int) -> dict[str, Array]:
        return {name: np.zeros(rows, dtype) for name, dtype in self._unused.items()}
