"""A recurrent layer, an LSTM or a GRU with torch's order of gates: its weights, its ONNX nodes and its sequences."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from relayrl_nets.arrays import Floats
from relayrl_nets.graph import Graph
from relayrl_nets.tensors.functions import Tensor, cat, linear
from relayrl_nets.tensors.recurrent import recur
from relayrl_nets.tensors.tensor import Recorded

CARRY, PLACE = "carry", "place"
"""The inputs that it adds: the carry that the actor had, and a number that rises by 1 within a sequence."""
_KEYS = ("memory.input", "memory.hidden", "memory.input_bias", "memory.hidden_bias")


def _lstm(
    from_input: Sequence[Tensor], from_state: Sequence[Tensor], state: Sequence[Tensor]
) -> list[Tensor]:
    enter, keep, offer, leave = (a + b for a, b in zip(from_input, from_state, strict=True))
    cells = keep.sigmoid() * state[1] + enter.sigmoid() * offer.tanh()
    return [leave.sigmoid() * cells.tanh(), cells]


def _gru(from_input: Sequence[Tensor], from_state: Sequence[Tensor], state: Sequence[Tensor]) -> list[Tensor]:
    reset, keep = ((from_input[n] + from_state[n]).sigmoid() for n in (0, 1))
    offer = (from_input[2] + reset * from_state[2]).tanh()
    return [offer + keep * (state[0] - offer)]


_CELLS = {"lstm": _lstm, "gru": _gru}


@attrs.frozen
class Memory:
    kind: str
    inputs: int
    size: int

    @property
    def carry_size(self) -> int:
        """An LSTM's carry is its output and then its cells."""
        return self.size * (2 if self.kind == "lstm" else 1)

    def initial(self, rng: np.random.Generator) -> dict[str, Floats]:
        gates = self.size * (4 if self.kind == "lstm" else 3)
        matrices = [rng.uniform(-1, 1, (gates, n)) * math.sqrt(3 / n) for n in (self.inputs, self.size)]
        biases = np.zeros((2, gates))
        biases[0, self.size : 2 * self.size] = 1  # The gate that keeps the past starts open.
        return {key: array.astype(np.float32) for key, array in zip(_KEYS, [*matrices, *biases], strict=True)}

    def __call__(
        self, weights: Mapping[str, Tensor], features: Tensor, inputs: Mapping[str, Tensor]
    ) -> Tensor:
        """[rows, size]. Rows that follow each other in `PLACE` form a sequence, which starts from its first carry."""
        if isinstance(features, Recorded):
            return recur(
                _CELLS[self.kind], features, [weights[key] for key in _KEYS], inputs[CARRY], inputs[PLACE]
            )
        return self._in_torch(weights, features, inputs)

    def step(self, weights: Mapping[str, Tensor], features: Tensor, carries: Tensor) -> Tensor:
        """The next carries, after one step for each row. They start with the layer's output."""
        state = carries.split(self.size, 1)
        for_input, for_state, input_bias, state_bias = (weights[key] for key in _KEYS)
        gates = linear(features, for_input, input_bias), linear(state[0], for_state, state_bias)
        return cat(_CELLS[self.kind](gates[0].split(self.size, 1), gates[1].split(self.size, 1), state), 1)

    def _in_torch(
        self, weights: Mapping[str, Tensor], features: Tensor, inputs: Mapping[str, Tensor]
    ) -> Tensor:
        """Sequences are padded at their ends, and only the rows' own outputs are taken, so padding has no gradient."""
        import torch

        place = inputs[PLACE]
        starts = torch.ones_like(place, dtype=torch.bool)
        starts[1:] = place[1:] != place[:-1] + 1
        first, sequence = starts.nonzero()[:, 0], starts.cumsum(0) - 1
        time = torch.arange(len(place), device=place.device) - first[sequence]
        cells, longest = time * len(first) + sequence, int(time.max()) + 1
        padded = features.new_zeros(longest * len(first), self.inputs).index_copy(0, cells, features)
        state: Any = [part.contiguous() for part in inputs[CARRY][first][None].split(self.size, 2)]
        layer = torch.lstm if self.kind == "lstm" else torch.gru
        own = [weights[key] for key in _KEYS]
        # With biases, one layer, no dropout, in training mode, in one direction, and with time first.
        options = (True, 1, 0.0, True, False, False)
        sequences = padded.view(longest, len(first), -1)
        outputs = layer(sequences, state if self.kind == "lstm" else state[0], own, *options)[0]
        return outputs.reshape(-1, self.size).index_select(0, cells)

    def add_nodes(self, graph: Graph, features: str, prefix: str) -> str:
        """Adds the input `carry` and the output `next_carry`, and returns the name of the layer's output."""
        node, count = graph.node, 4 if self.kind == "lstm" else 3
        carry = graph.input(CARRY, np.float32, [self.carry_size])

        def parts(value: str, count: int) -> list[str]:
            return [
                graph.columns(value, slice(n * self.size, (n + 1) * self.size), count * self.size)
                for n in range(count)
            ]

        last, *cells = parts(carry, self.carry_size // self.size)
        new, old = (
            node("Gemm", x, prefix + _KEYS[n], prefix + _KEYS[n + 2], transB=1)
            for n, x in enumerate((features, last))
        )
        if self.kind == "lstm":
            enter, keep, offer, leave = parts(node("Add", new, old), count)
            kept = node("Mul", node("Sigmoid", keep), *cells)
            added = node("Mul", node("Sigmoid", enter), node("Tanh", offer))
            cells = [node("Add", kept, added)]
            output = node("Mul", node("Sigmoid", leave), node("Tanh", *cells))
        else:
            reset, keep, _ = parts(node("Sigmoid", node("Add", new, old)), count)
            offer = node("Tanh", node("Add", parts(new, count)[2], node("Mul", reset, parts(old, count)[2])))
            output = node("Add", offer, node("Mul", keep, node("Sub", last, offer)))
        graph.later_output("next_carry", graph.join([output, *cells]), np.float32, [self.carry_size])
        return output
