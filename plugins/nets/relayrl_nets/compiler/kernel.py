"""A kernel: a function that does a range of independent items, such as blocks of rows, on arrays that it is given."""

from collections.abc import Iterable, Mapping, Sequence

from relayrl_nets.arrays import Array
from relayrl_nets.compiler.arithmetic import as_number, operate
from relayrl_nets.compiler.code import INTEGER, POINTER, Code, Value, floats
from relayrl_nets.compiler.plan import View
from relayrl_nets.tensors.nodes import ONES, ROWS, Node

Index = Sequence[Value | int]
"""An entry for each axis. That of the rows is a block's number."""
Given = View | Array | str
"""What a kernel is given the address of: a stored node, a fixed array, or by its name a program's array that grows."""
SCRATCH_FLOATS = 1 << 13
"""Each thread's room for a packed panel of a product, or for the largest carry."""


class Kernel(Code):
    """It does the items from `first` up to `last`. A block lies `pitch` floats after the one before.

    Addresses are arguments, so kernels that differ only in their arrays, as twin critics' do, are compiled once.
    """

    result: View
    merge: "Kernel"
    """For a sum over the rows, what merges the results for several parts of them."""

    def __init__(self, views: Mapping[Node, View] = {}, items: int = 1, cost: int = 0) -> None:
        super().__init__(POINTER, INTEGER, INTEGER, INTEGER, INTEGER, POINTER)
        self._addresses, self.first, self.last, self.rows, self.pitch, self.scratch = self.parameters
        self.views, self.items = views, items
        self.cost = cost
        """Roughly its multiplications: for each row, if it works on rows."""
        self.arrays: list[Given] = []
        self._pointers: dict[Node, Value] = {}

    def pointer(self, array: Given) -> Value:
        body, self.lines = self.lines, self.prologue
        pointer = self._addresses.at(len(self.arrays), POINTER).load(POINTER)
        self.lines = body
        self.arrays.append(array)
        return pointer

    def prefetch(self, pointer: Value) -> None:
        """Any address will do. The numbers ask for a read, into the nearest cache, of data."""
        self.call("void", "llvm.prefetch.p0", pointer, *(self.constant("i32", n) for n in (0, 3, 1)))

    def element(self, node: Node, index: Index) -> Value:
        """A pointer to that element of a stored node. An axis of length 1 is broadcast."""
        view = self.views[node]
        if node not in self._pointers:
            self._pointers[node] = self.pointer(view)
        pointer = self._pointers[node]
        for place, length, stride in zip(index, view.shape, view.strides, strict=True):
            if length != 1:
                pointer = pointer.at(place * (self.pitch if length == ROWS else stride))
        return pointer

    def evaluate(
        self,
        members: Iterable[Node],
        result: Node,
        index: Index,
        lanes: tuple[int, int],
        known: Mapping[Node, Value] = {},
    ) -> Value:
        """The vector of `result` at `index`. The elementwise `members` are worked out, and other nodes are read.

        `lanes` are the axis along which a vector runs, and its width.
        """
        (axis, width), values = lanes, dict(known)

        def value(node: Node) -> Value:
            if node not in values:
                if node.number is not None or self.views[node].owner is ONES:
                    values[node] = self.constant(floats(width), 1 if node.number is None else node.number)
                elif node.shape[axis] == 1:
                    values[node] = self.element(node, index).broadcast(width)
                else:
                    values[node] = self.element(node, index).load(floats(width))
            return values[node]

        for node in members:
            if node not in values:
                values[node] = operate(node.operator, [value(each) for each in node.operands])
        return as_number(value(result))
