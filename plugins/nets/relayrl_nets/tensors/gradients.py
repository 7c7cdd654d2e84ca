"""Reverse-mode differentiation of recorded nodes. At kinks and ties it does what torch's autograd does."""

import functools
import math
from collections.abc import Callable, Collection, Sequence

import attrs
import numpy as np

from relayrl_nets.tensors import nodes
from relayrl_nets.tensors.nodes import ROW_COUNT, ROWS, Node, Shape, constant, each


@attrs.frozen
class _Gradient:
    """`node` times `factor`. An axis of 1 stands for any length.

    Signs, coefficients and broadcasts would each cost a pass over memory, so they wait here.
    """

    node: Node
    factor: float = 1.0

    def times(self, other: Node | float) -> "_Gradient":
        number = other.number if isinstance(other, Node) else other
        if number is not None:
            return _Gradient(self.node, self.factor * number)
        assert isinstance(other, Node)
        if self.node.number == 1 and len(self.node.shape) <= len(other.shape):
            return _Gradient(other, self.factor)
        return _Gradient(each("Mul", self.node, other), self.factor)

    def over(self, other: Node) -> "_Gradient":
        return self.through(each("Div", self.node, other))

    def only(self, flags: Node) -> "_Gradient":
        """Zero elsewhere, even where it is infinite, which multiplying by the flags would turn to NaN."""
        return self.through(each("Where", flags, self.node, 0.0))

    def unless(self, flags: Node) -> "_Gradient":
        return self.through(each("Where", flags, 0.0, self.node))

    def through(self, node: Node) -> "_Gradient":
        return _Gradient(node, self.factor)

    def plus(self, other: "_Gradient") -> "_Gradient":
        large, small = sorted((self, other), key=lambda g: (not g.factor, ROWS not in g.node.shape))
        if abs(large.factor) == abs(small.factor):
            return large.through(
                each("Add" if large.factor == small.factor else "Sub", large.node, small.node)
            )
        return large.through(each("Add", large.node, each("Mul", small.node, small.factor / large.factor)))

    def whole(self, shape: Shape) -> Node:
        return nodes.expand(self.node if self.factor == 1 else each("Mul", self.node, self.factor), shape)

    def summed(self, outer: Shape, shape: Shape) -> "_Gradient":
        """The gradient of an operand of `shape` that was broadcast to `outer`."""
        axes = [axis for axis, length in enumerate(shape) if length != outer[axis]]
        gradient = self.through(nodes.reduce("ReduceSum", self.node, axes))
        for axis in axes:
            if self.node.shape[axis] == 1:
                gradient = gradient.times(ROW_COUNT if outer[axis] == ROWS else outer[axis])
        return gradient


def _extreme(g: _Gradient, y: Node, index: int) -> _Gradient:
    own, other = y.operands[index], y.operands[1 - index]
    loses = each("Less", own, other) if y.operator == "Max" else each("Less", other, own)
    return g.times(each("Where", each("Equal", own, other), 0.5, 1.0)).unless(
        loses
    )  # A tie gives half to each.


def _clip(g: _Gradient, y: Node, index: int) -> _Gradient:
    x, low, high = y.operands
    return g.only([each("Equal", x, y), each("Less", x, low), each("Less", high, x)][index])


def _reduced_extreme(g: _Gradient, y: Node, _: int) -> _Gradient:
    hits = each("Equal", y.operands[0], y)
    return g.over(nodes.reduce("ReduceSum", hits, y.attributes["axes"])).times(hits)


def _product(g: _Gradient, y: Node, index: int) -> _Gradient:
    left, right = y.operands[:2]
    if index == 2:
        return g.summed(y.shape, y.operands[2].shape)
    if index == 1:
        return _Gradient(nodes.product(nodes.transpose(left), g.node))
    if left.operator == "Transpose":
        return _Gradient(nodes.transpose(nodes.product(right, nodes.transpose(g.node))))
    return _Gradient(nodes.product(g.node, nodes.transpose(right)))


def _reshape(g: _Gradient, y: Node, _: int) -> _Gradient:
    shape = y.operands[0].shape
    if set(g.node.shape) <= {1, ROWS}:
        return g.through(nodes.reshape(g.node, (*[1] * (len(shape) - 1), g.node.shape[-1])))
    return g.through(nodes.reshape(nodes.expand(g.node, y.shape), shape))


def _concat(g: _Gradient, y: Node, index: int) -> _Gradient:
    axis = y.attributes["axis"]
    if g.node.shape[axis] == 1:
        return g
    start = sum(part.shape[axis] for part in y.operands[:index])
    return g.through(nodes.cut(g.node, axis, start, start + y.operands[index].shape[axis]))


def _gather(g: _Gradient, y: Node, _: int) -> _Gradient:
    operands = (y.operands[1], nodes.expand(g.node, y.shape))
    return g.through(Node("ScatterElements", operands, y.operands[0].shape, y.attributes))


def _recurrent(g: _Gradient, y: Node, index: int) -> _Gradient:
    """See `tensors.recurrent`. `ScanBack` has the gradients of what the input and the last output gave the gates."""
    (_, matrix, bias, outputs), units = y.operands, y.shape[0]
    (trace,), gates = outputs.operands, matrix.shape[0]
    operands = (
        Node("ByRows", (g.whole(y.shape),), y.shape),
        trace,
        trace.operands[0],
        matrix,
        trace.operands[-1],
    )
    back = Node(
        "ByFeatures", (Node("ScanBack", operands, (2 * gates, ROWS), trace.attributes),), (2 * gates, ROWS)
    )
    if index == 0:
        return _Gradient(nodes.cut(back, 0, 0, gates))
    from_state = nodes.cut(back, 0, gates, 2 * gates)
    if index == 1:
        return _Gradient(nodes.product(from_state, nodes.transpose(nodes.cut(outputs, 0, units, 2 * units))))
    return _Gradient(from_state).summed(from_state.shape, bias.shape)


def _power(g: _Gradient, y: Node, _: int) -> _Gradient:
    x, exponent = y.operands[0], y.operands[1].number
    assert exponent is not None
    return g.times(each("Pow", x, exponent - 1)).times(exponent)


def _erf_slope(x: Node) -> Node:
    return each("Exp", each("Neg", each("Mul", x, x)))


Rule = Callable[[_Gradient, Node, int], _Gradient]
"""From the gradient of a node, the node and an operand's place, that operand's gradient."""

_ELEMENTWISE: dict[str, Rule] = {
    "Add": lambda g, y, i: g,
    "Sub": lambda g, y, i: g.times(-1) if i else g,
    "Mul": lambda g, y, i: g.times(y.operands[1 - i]),
    "Div": lambda g, y, i: (g.times(y).times(-1) if i else g).over(y.operands[1]),
    "Neg": lambda g, y, i: g.times(-1),
    "Square": lambda g, y, i: g.times(y.operands[0]).times(2),
    "Pow": _power,
    "Sqrt": lambda g, y, i: g.over(y).times(0.5),
    "Exp": lambda g, y, i: g.times(y),
    "Log": lambda g, y, i: g.over(y.operands[0]),
    "Abs": lambda g, y, i: g.times(each("Sign", y.operands[0])),
    "Erf": lambda g, y, i: g.times(_erf_slope(y.operands[0])).times(2 / math.sqrt(math.pi)),
    "Tanh": lambda g, y, i: g.times(each("Sub", 1.0, each("Mul", y, y))),
    "Sigmoid": lambda g, y, i: g.times(each("Mul", y, each("Sub", 1.0, y))),
    "Softplus": lambda g, y, i: g.times(each("Sigmoid", y.operands[0])),
    "Relu": lambda g, y, i: g.unless(each("LessOrEqual", y, 0.0)),
    "Elu": lambda g, y, i: g.times(each("Where", each("Less", y, 0.0), each("Add", y, 1.0), 1.0)),
    "Min": _extreme,
    "Max": _extreme,
    "Clip": _clip,
    "Where": lambda g, y, i: (g.only if i == 1 else g.unless)(y.operands[0]),
}
_STRUCTURAL: dict[str, Rule] = {
    "ReduceSum": lambda g, y, i: g,
    "ReduceMax": _reduced_extreme,
    "ReduceMin": _reduced_extreme,
    "Gemm": _product,
    "Reshape": _reshape,
    "Transpose": lambda g, y, i: g.through(
        nodes.transpose(g.node, np.argsort(y.attributes["perm"]).tolist())
    ),
    "Concat": _concat,
    "GatherElements": _gather,
    "Recurrent": _recurrent,
}
_DIFFERENTIABLE = {*_ELEMENTWISE, *_STRUCTURAL, "Slice"}


def _rejoin(shape: Shape, slices: Sequence[tuple[Node, _Gradient]]) -> list[_Gradient]:
    """The gradient of what was cut into `slices`. Those that do not overlap are joined in one pass."""
    groups: list[list[tuple[Node, _Gradient]]] = []
    for piece, gradient in sorted(
        slices, key=lambda pair: (pair[0].attributes["axis"], pair[0].attributes["start"])
    ):
        last = groups[-1][-1][0].attributes if groups else None
        if not last or last["axis"] != piece.attributes["axis"] or last["stop"] > piece.attributes["start"]:
            groups.append([])
        groups[-1].append((piece, gradient))
    joined = []
    for group in groups:
        axis, parts, stop = group[0][0].attributes["axis"], [], 0

        def zeros(length: int, axis: int = axis) -> list[Node]:
            return [nodes.expand(constant(0), nodes.resized(shape, axis, length))] if length else []

        for piece, gradient in group:
            parts += [*zeros(piece.attributes["start"] - stop), gradient.whole(piece.shape)]
            stop = piece.attributes["stop"]
        joined.append(_Gradient(nodes.join([*parts, *zeros(shape[axis] - stop)], axis)))
    return joined


def gradients(result: Node, wanted: Collection[Node]) -> dict[Node, Node]:
    """The gradient of the sum of `result` by each of `wanted` that it depends on."""
    order, live = nodes.ordered([result], wanted.__contains__), set(wanted)
    for node in order:
        if node.operator in _DIFFERENTIABLE and not live.isdisjoint(node.operands):
            live.add(node)
    arriving = {result: [_Gradient(constant(np.ones([1] * len(result.shape))))]}
    slices: dict[Node, list[tuple[Node, _Gradient]]] = {}
    found = {}
    for node in reversed(order):
        parts = arriving.pop(node, []) + _rejoin(node.shape, slices.pop(node, []))
        if node not in live or not parts:
            continue
        gradient = functools.reduce(_Gradient.plus, parts)
        if node in wanted:
            found[node] = gradient.whole(node.shape)
        elif node.operator == "Slice":
            slices.setdefault(node.operands[0], []).append((node, gradient))
        else:
            if node.operator == "Gemm":
                gradient = _Gradient(gradient.whole(node.shape))
            for index, operand in enumerate(node.operands):
                if operand not in live:
                    continue
                if rule := _ELEMENTWISE.get(node.operator):
                    part = rule(gradient, node, index).summed(node.shape, operand.shape)
                else:
                    part = _STRUCTURAL[node.operator](gradient, node, index)
                arriving.setdefault(operand, []).append(part)
    return found
