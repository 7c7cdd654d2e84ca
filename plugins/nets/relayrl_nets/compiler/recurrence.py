"""Kernels that take a recurrent layer along its sequences, forwards and backwards.

A step depends on the one before, so here a vector runs along the layer's units, and not along the rows.
That needs a row's features side by side: the node `ByRows` turns each block that way, and `ByFeatures` turns it back.
"""

import itertools
import math
from collections.abc import Mapping, Sequence

from relayrl_nets.compiler.arithmetic import multiply_add
from relayrl_nets.compiler.code import Value, Variable, floats
from relayrl_nets.compiler.kernel import Kernel
from relayrl_nets.compiler.plan import BLOCK, Group
from relayrl_nets.compiler.products import tiles, transpose
from relayrl_nets.tensors import nodes
from relayrl_nets.tensors.nodes import Node
from relayrl_nets.tensors.recurrent import Cell

_ROWS_AT_ONCE = 8


def turn(kernel: Kernel, group: Group) -> None:
    """The nodes `ByRows` and `ByFeatures`. The second may take only its source's first features."""
    node, (source,), features = group.result, group.result.operands, group.result.shape[0]
    by_rows, by_features = (node, source) if node.operator == "ByRows" else (source, node)
    side = 1 if features % 4 else 4
    with kernel.loop(kernel.first, kernel.last) as block, kernel.loop(0, BLOCK, side) as lane:
        start = kernel.element(by_rows, [0, block])
        with kernel.loop(0, features, side) as feature:
            rows = [start.at((lane + n) * by_rows.shape[0] + feature) for n in range(side)]
            columns = [kernel.element(by_features, [feature + n, block]).at(lane) for n in range(side)]
            transpose(*((columns, rows) if by_rows is node else (rows, columns)))


class _Walk:
    """Through the sequences that start in the kernel's blocks: the rows from `begin` up to `end`."""

    def __init__(self, kernel: Kernel, places: Node, cell: Cell, units: int) -> None:
        self._kernel, self._places, self._units = kernel, places, units
        self._width = math.gcd(units, BLOCK)
        self.gates, self.carry = len(cell.from_input) * units, len(cell.state) * units
        self.begin, self.end = (self._next_start(block * BLOCK) for block in (kernel.first, kernel.last))

    def row(self, node: Node, row: Value) -> Value:
        """A pointer to a row's features, in a node that lies by rows."""
        return self._kernel.element(node, [0, row >> 4]).at((row & (BLOCK - 1)) * node.shape[0])

    def element(self, node: Node, feature: Value | int, row: Value) -> Value:
        """One float of a node that lies as usual."""
        return self._kernel.element(node, [feature, row >> 4]).at(row & (BLOCK - 1)).load("float")

    def continues(self, row: Value) -> Value:
        """Whether the row follows the one before it in a sequence."""
        last = self._kernel.rows - 1
        rows = ((row - 1).at_least(0).at_most(last), row.at_most(last))
        before, own = (self.element(self._places, 0, each) for each in rows)
        return (own - before).equals(1)

    def _next_start(self, row: Value) -> Value:
        found = Variable(row.at_most(self._kernel.rows))
        with self._kernel.as_long_as(lambda: self.continues(found.get())):
            found.set(found.get() + 1)
        return found.get()

    def copy(self, source: Value, target: Value, size: int) -> None:
        with self._kernel.loop(0, size, self._width) as n:
            target.at(n).store(source.at(n).load(floats(self._width)))

    def add(self, total: Value, vector: Value, matrix: Node) -> None:
        """total += vector @ matrix.

        The matrix is too large for the nearest cache, so it is read in the order that it lies.
        """
        kernel, kind = self._kernel, floats(self._width)
        for start, stop, size in tiles(matrix.shape[0], _ROWS_AT_ONCE):
            with kernel.loop(start, stop, size) as first:
                factors = [vector.at(first + n).broadcast(self._width) for n in range(size)]
                with kernel.loop(0, matrix.shape[1], self._width) as column:
                    value = total.at(column).load(kind)
                    for n, factor in enumerate(factors):
                        value = multiply_add(
                            kernel.element(matrix, [first + n, column]).load(kind), factor, value
                        )
                    total.at(column).store(value)

    def evaluate(self, given: Mapping[Value, Sequence[Node]], wanted: Mapping[Value, Sequence[Node]]) -> None:
        """Works out some of the cell's nodes for every unit.

        A vector has all the units of one node, then of the next.
        """
        kernel, results = self._kernel, list(itertools.chain(*wanted.values()))
        with kernel.loop(0, self._units, self._width) as unit:
            known = {
                node: vector.at(unit + n * self._units).load(floats(self._width))
                for vector, parts in given.items()
                for n, node in enumerate(parts)
            }
            for node in nodes.ordered(results):
                known[node] = kernel.evaluate(
                    [node] if node.operands else [], node, [], (0, self._width), known
                )
            for vector, parts in wanted.items():
                for n, node in enumerate(parts):
                    vector.at(unit + n * self._units).store(known[node])


def forwards(kernel: Kernel, group: Group) -> None:
    """The node `Scan`. For each row it keeps the output, the state before, and what that state gave the gates."""
    trace, cell = group.result, group.result.attributes["cell"]
    gate_inputs, transposed, bias, carries, places = trace.operands
    units, state = transposed.shape[0], kernel.scratch
    walk = _Walk(kernel, places, cell, units)
    with kernel.loop(walk.begin, walk.end) as row:
        assert isinstance(row, Value)
        with kernel.when(walk.continues(row).equals(0)), kernel.loop(0, walk.carry) as n:
            state.at(n).store(walk.element(carries, n, row))
        output = walk.row(trace, row)
        before, from_state = output.at(units), output.at(units + walk.carry)
        walk.copy(state, before, walk.carry)
        walk.copy(kernel.element(bias, [0, 0]), from_state, walk.gates)
        walk.add(from_state, state, transposed)
        given = {walk.row(gate_inputs, row): cell.from_input, from_state: cell.from_state, before: cell.state}
        walk.evaluate(given, {state: cell.next_state, output: cell.next_state[:1]})


def backwards(kernel: Kernel, group: Group) -> None:
    """The node `ScanBack`: for each row, the gradients of what the input and the state gave the gates."""
    result, cell = group.result, group.result.attributes["cell"]
    output_gradients, trace, gate_inputs, weights, places = result.operands
    units, of_state = weights.shape[1], kernel.scratch
    walk = _Walk(kernel, places, cell, units)
    with kernel.loop(0, walk.end - walk.begin) as done:
        row = walk.end - 1 - done
        with kernel.when(walk.continues(row + 1).equals(0)), kernel.loop(0, walk.carry) as n:
            of_state.at(n).store(kernel.constant("float", 0))
        before, of_gates = walk.row(trace, row).at(units), walk.row(result, row)
        given = {
            walk.row(gate_inputs, row): cell.from_input,
            before.at(walk.carry): cell.from_state,
            before: cell.state,
            walk.row(output_gradients, row): [cell.output_gradient],
            of_state: cell.next_state_gradients,
        }
        walk.evaluate(given, {of_gates: cell.gate_gradients, of_state: cell.state_gradients})
        walk.add(of_state, of_gates.at(walk.gates), weights)
