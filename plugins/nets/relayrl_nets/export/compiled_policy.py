"""The exported policy as machine code, for the actors in the learner's own process."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from relayrl_core import Columns, Head
from relayrl_nets.arrays import Array, Floats, aligned_zeros
from relayrl_nets.compiler.program import FEW_ROWS, Program
from relayrl_nets.compiler.threads import Threads, threads_of
from relayrl_nets.engines.compiled_engine import record
from relayrl_nets.networks.features import Features
from relayrl_nets.networks.history import History
from relayrl_nets.tensors import nodes
from relayrl_nets.tensors.axes import node_shape
from relayrl_nets.tensors.functions import Tensor, cat, where
from relayrl_nets.tensors.tensor import Recorded
from relayrl_nets.weights.compute import Compute

Forward = Callable[[Mapping[str, Tensor], Tensor, Tensor | None], list[Tensor]]
"""From the weights, the features and any carries, to the distribution and any next carries."""
_NOISE_BLOCK = 8192  # Random numbers are drawn so many at a time, since a small draw is all overhead.


def _watch(array: Array) -> Tensor:
    return Recorded(nodes.watching(array, node_shape(array.shape)), array.shape)


class _Function:
    """`function(steps)` gives a list of results. It is compiled for so many `rows` of columns with these `widths`."""

    def __init__(
        self, threads: Threads, function: Callable[[Any], list[Tensor]], rows: int, **widths: int
    ) -> None:
        columns = {
            name: np.zeros((1, width), np.float32) if width else None for name, width in widths.items()
        }
        recording = record(lambda steps: dict(enumerate(function(steps))), columns, {})
        results, total = list(recording.figures.values()), aligned_zeros(1)
        placed = [((results[0] * 0.0).sum().node, total)]
        program = Program(
            threads, recording.features, [each.node for each in results], placed, (), rows <= FEW_ROWS
        )
        program.reserve(rows, rows)
        self._program, self.run = program, program.prepare(rows)
        self.fault = total.data
        """It holds 0, unless the first result has a NaN or an infinity."""
        self.inputs = [program.table[:rows, span] for span in recording.spans]
        self.outputs = [output[:rows] for output in program.outputs]


class CompiledPolicy:
    """A `LivePolicy`. It reads the same `arrays` as the model's graph, and so changes when that does."""

    def __init__(
        self,
        compute: Compute,
        head: Head,
        features: Features,
        forward: Forward,
        arrays: Mapping[str, Array],
        carry_size: int,
        history: History | None,
    ) -> None:
        self._threads, self._head, self._features, self._forward = (
            threads_of(compute),
            head,
            features,
            forward,
        )
        self._arrays, self._carry_size, self._history = arrays, carry_size, history
        self._idle: dict[int, _Function] = {}
        """By their rows. A call takes its function out, so two threads never share one."""

    def _evaluate(self, features: Tensor, carries: Tensor | None = None) -> list[Tensor]:
        weights = {name: _watch(array) for name, array in self._arrays.items()}
        return self._forward(weights, (self._history or self._features).rescale(weights, features), carries)

    def distribution(self, observations: Columns, carries: Floats | None) -> list[Floats] | None:
        if self._history is None:
            return self._run(self._features.flatten(observations), carries)
        # A history only moves numbers about, which NumPy does as quickly as machine code would.
        assert carries is not None
        results = self._run(windows := self._history.from_carries(observations, carries), None)
        return results and [*results, self._history.next_carries(windows)]

    def _run(self, features: Floats, carries: Floats | None) -> list[Floats] | None:
        if (function := self._idle.pop(len(features), None)) is None:
            widths = {"features": features.shape[1], "carries": 0 if carries is None else self._carry_size}
            function = _Function(
                self._threads, lambda steps: self._evaluate(**vars(steps)), len(features), **widths
            )
        function.inputs[0][...] = features
        if carries is not None:
            function.inputs[1][...] = carries
        function.run()
        results = None if function.fault[0] else [*map(np.ndarray.copy, function.outputs)]
        self._idle[len(features)] = function
        return results

    def sampler(self, rows: int, rng: np.random.Generator) -> "CompiledSampler":
        return CompiledSampler(self._threads, self._head, self._features.size, self._evaluate, rows, rng)


class CompiledSampler:
    """A `Sampler`: the policy, `Head.sample` and `Head.decode` as one function."""

    def __init__(
        self,
        threads: Threads,
        head: Head,
        size: int,
        evaluate: Callable[[Tensor], list[Tensor]],
        rows: int,
        rng: np.random.Generator,
    ) -> None:
        self._head, self._evaluate, self._rng = head, evaluate, rng
        self._epsilon = aligned_zeros(1)
        self.epsilon: Any = self._epsilon.data
        self._function = _Function(
            threads, self._sample, rows, features=size, noise=head.parameters or head.logits + 1
        )
        (self.observations, self._noise), (self._record, self.actions) = (
            self._function.inputs,
            self._function.outputs,
        )
        edges = np.cumsum([0, size, head.logits + 2 * head.parameters, head.parameters or 1]).tolist()
        self._columns = [slice(start, stop) for start, stop in zip(edges, [*edges[1:], None], strict=True)]
        self._ahead = self._draw_ahead()
        self._records: list[bytes] = []

    def _draw_ahead(self) -> Iterator[Floats]:
        """Normal draws for the parameters. For a choice, Gumbel draws for its options and then a uniform one."""
        head, rows = self._head, len(self._noise)
        width, for_epsilon = head.parameters or head.logits, self._rng.spawn(1)[0]
        shape = (_NOISE_BLOCK // (rows * width) + 1, rows, width)
        while True:
            if head.parameters:
                yield from self._rng.standard_normal(shape, np.float32)
            else:
                draws = self._rng.gumbel(size=shape), for_epsilon.random((*shape[:-1], 1))
                yield from np.concatenate(draws, axis=2, dtype=np.float32)

    def _sample(self, steps: Any) -> list[Tensor]:
        head, (distribution,) = self._head, self._evaluate(steps.features)
        if head.parameters:
            mean, log_std = distribution.split(head.parameters, 1)
            samples = mean + log_std.exp() * steps.noise
            radius, centre, low, high = map(
                samples.new_tensor, (head.radius, head.centre, head.low, head.high)
            )
            actions = ((samples.tanh() if head.kind == "squashed" else samples) * radius + centre).clamp(
                low, high
            )
        else:
            gumbel, uniform = steps.noise[:, :-1], steps.noise[:, -1:]
            scores = distribution if head.kind == "greedy" else distribution + gumbel
            actions = samples = where(uniform < _watch(self._epsilon), gumbel, scores).argmax(1, keepdim=True)
        return [cat([steps.features, distribution, samples, actions], 1), actions]

    def choose(self) -> bool:
        self._noise[...] = next(self._ahead)
        self._function.run()
        if self._function.fault[0]:
            return False
        self._records.append(self._record.tobytes())
        return True

    def take(self) -> list[Floats]:
        records = np.frombuffer(bytearray().join(self._records), np.float32).reshape(
            -1, self._record.shape[1]
        )
        self._records.clear()
        return [records[:, span] for span in self._columns]
