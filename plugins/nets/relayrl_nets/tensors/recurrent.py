"""A recurrent layer as nodes.

Its cell is recorded once, for one unit and one step, and differentiated like any loss.
"""

import functools
from collections.abc import Callable, Sequence

from relayrl_nets.tensors import nodes
from relayrl_nets.tensors.axes import Unrecordable
from relayrl_nets.tensors.functions import Tensor, linear
from relayrl_nets.tensors.gradients import gradients
from relayrl_nets.tensors.nodes import ROWS, Node
from relayrl_nets.tensors.tensor import Recorded

CellFunction = Callable[[Sequence[Tensor], Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]]
"""From what the input gives each gate, what the last output gives each, and the state's parts, the next state's.

It works element by element. The state's first part is the layer's output.
"""
_LARGEST_CARRY = 8192


class Cell:
    """The nodes of one step, and of the gradient's way back through it."""

    def __init__(self, function: CellFunction, gates: int, states: int) -> None:
        given = [
            [nodes.placeholder((1, 1)) for _ in range(count)] for count in (gates, gates, states, states, 1)
        ]
        self.from_input, self.from_state, self.state, self.next_state_gradients, (self.output_gradient,) = (
            given
        )
        following = function(*([Recorded(node, ()) for node in part] for part in given[:3]))
        self.next_state = [tensor.node for tensor in following]

        arriving = [
            nodes.each("Add", self.next_state_gradients[0], self.output_gradient),
            *self.next_state_gradients[1:],
        ]
        terms = [nodes.each("Mul", *pair) for pair in zip(self.next_state, arriving, strict=True)]
        total = functools.reduce(functools.partial(nodes.each, "Add"), terms)
        found = gradients(total, {*self.from_input, *self.from_state, *self.state})
        self.gate_gradients = [found[node] for node in (*self.from_input, *self.from_state)]
        self.state_gradients = [found.get(node, nodes.constant(0)) for node in self.state]
        """They leave out what reaches the last output through the gates, which is a matrix product."""


def recur(
    function: CellFunction,
    features: Recorded,
    weights: Sequence[Recorded],
    carries: Recorded,
    places: Recorded,
) -> Recorded:
    """[rows, units]. Rows whose `places` rise by 1 form a sequence, which starts from its first row's carry.

    `weights` are the matrices for the input and for the last output, and then their biases.
    """
    gate_inputs, (gates, units) = linear(features, weights[0], weights[2]).node, weights[1].shape
    matrix, bias = nodes.reshape(weights[1].node, (gates, units)), weights[3].node
    carry_size = carries.shape[1]
    details = {"cell": Cell(function, gates // units, carry_size // units)}
    if carry_size > _LARGEST_CARRY:
        raise Unrecordable(f"a carry of more than {_LARGEST_CARRY} numbers")
    # See `compiler.recurrence` for the order in which these lie. The matrix gets a row for each unit of the output.
    by_rows, transposed = (
        Node("ByRows", (gate_inputs,), gate_inputs.shape),
        nodes.each("Copy", nodes.transpose(matrix)),
    )
    trace = Node(
        "Scan",
        (by_rows, transposed, bias, carries.node, places.node),
        (units + carry_size + gates, ROWS),
        details,
    )
    outputs = Node("ByFeatures", (trace,), (2 * units, ROWS))  # Each row's output, and the one before it.
    return Recorded(
        Node("Recurrent", (gate_inputs, matrix, bias, outputs), (units, ROWS)), (features.shape[0], units)
    )
