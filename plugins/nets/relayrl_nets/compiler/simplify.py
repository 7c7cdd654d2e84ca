"""Rewrites recorded nodes so that equal work is done once, and few kinds of kernel are needed.

Picking and sorting become comparisons and sums. So no address ever depends on a value, and none can be wrong.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np

from relayrl_nets.tensors import nodes
from relayrl_nets.tensors.nodes import ROWS, Node, constant, each


def _places(node: Node, axis: int) -> Node:
    """0, 1, 2 and so on along that axis."""
    return constant(np.arange(node.shape[axis]).reshape(nodes.resized((1,) * len(node.shape), axis, -1)))


def _with_axis(node: Node, axis: int) -> Node:
    return nodes.reshape(node, (*node.shape[:axis], 1, *node.shape[axis:]))


def _sum_where_equal(wanted: Node, labels: Node, values: Node, axis: int) -> Node:
    """For each of `wanted` along the axis, the sum of the `values` that have that label."""
    matches = each("Equal", _with_axis(wanted, axis + 1), _with_axis(labels, axis))
    total = nodes.reduce("ReduceSum", each("Where", matches, _with_axis(values, axis), 0.0), [axis + 1])
    return nodes.reshape(total, (*total.shape[: axis + 1], *total.shape[axis + 2 :]))


def _gather(node: Node, values: Node, index: Node) -> Node:
    axis = node.attributes["axis"]
    return _sum_where_equal(index, _places(values, axis), values, axis)


def _scatter(node: Node, index: Node, values: Node) -> Node:
    axis = node.attributes["axis"]
    return _sum_where_equal(_places(node, axis), index, values, axis)


def _place_of_extreme(node: Node, x: Node) -> Node:
    """The first place that holds the extreme. As in torch, a NaN beats every number."""
    axis = node.attributes["axis"]
    extreme = nodes.reduce(node.operator.replace("Arg", "Reduce"), x, [axis])
    hits = each("Where", each("Equal", x, x), each("Equal", x, extreme), 1.0)
    return nodes.reduce("ReduceMin", each("Where", hits, _places(x, axis), math.inf), [axis])


def _sorting_order(node: Node, x: Node) -> Node:
    """Counts how many elements precede each one. NaN is the largest, and ties keep their order."""
    axis, places = node.attributes["axis"], _places(x, node.attributes["axis"])
    own, other = _with_axis(x, axis + 1), _with_axis(x, axis)
    low, high = (own, other) if node.attributes["largest"] else (other, own)

    def below(a: Node, b: Node) -> Node:
        return each("Where", each("Equal", b, b), each("Less", a, b), each("Equal", a, a))

    earlier = each("Less", _with_axis(places, axis), _with_axis(places, axis + 1))
    precedes = each("Where", below(low, high), 1.0, each("Where", below(high, low), 0.0, earlier))
    ranks = nodes.reshape(nodes.reduce("ReduceSum", precedes, [axis + 1]), x.shape)
    return _sum_where_equal(places, ranks, places, axis)


def _power(node: Node, x: Node, power: Node) -> Node:
    if not (exponent := power.number):
        return nodes.expand(constant(1), node.shape)
    if not exponent.is_integer():
        return each("Exp", each("Mul", each("Log", x), exponent))
    result = x
    for digit in f"{int(abs(exponent)):b}"[1:]:  # By repeated squaring, which also serves a negative x.
        result = each("Mul", each("Square", result), x) if digit == "1" else each("Square", result)
    return result if exponent > 0 else each("Div", 1.0, result)


def _product(node: Node, left: Node, right: Node, *bias: Node) -> Node:
    if ROWS in right.shape:
        result = nodes.product(left, right)
    else:  # A product of weights alone is rare.
        terms = each("Mul", nodes.reshape(left, (*left.shape, 1)), _with_axis(right, 0))
        result = nodes.reshape(nodes.reduce("ReduceSum", terms, [1]), node.shape)
    return each("Add", result, *bias) if bias else result


def _reshape(node: Node, x: Node) -> Node:
    """A reshape is a view, so it needs its elements in order, unless it only adds or drops axes of 1."""
    same_axes = [n for n in x.shape if n != 1] == [n for n in node.shape if n != 1]
    return nodes.reshape(x if same_axes or _is_in_order(x) else each("Copy", x), node.shape)


def _is_in_order(node: Node) -> bool:
    while node.operator == "Reshape" or (node.operator == "Slice" and not node.attributes["axis"]):
        node = node.operands[0]
    return node.operator not in ("Slice", "Transpose")


_RULES: dict[str, Callable[..., Node]] = {
    "Detach": lambda node, x: x,
    "GatherElements": _gather,
    "ScatterElements": _scatter,
    "ArgMax": _place_of_extreme,
    "ArgMin": _place_of_extreme,
    "TopK": _sorting_order,
    "Pow": _power,
    "Gemm": _product,
    "Recurrent": lambda node, *operands: nodes.cut(operands[-1], 0, 0, node.shape[0]),
}


def _rebuilt(node: Node, operands: tuple[Node, ...]) -> Node:
    return Node(node.operator, operands, node.shape, node.attributes) if operands else node


def simplify(results: Iterable[Node]) -> list[Node]:
    """A node for each of `results`, with the same value."""
    results, rewritten = list(results), dict[Node, Node]()
    for node in nodes.ordered(results):
        operands, rule = tuple(rewritten[each] for each in node.operands), _RULES.get(node.operator)
        rewritten[node] = rule(node, *operands) if rule else _rebuilt(node, operands)
    results = [rewritten[node] for node in results]

    same: dict[Node, Node] = {}
    known: dict[object, Node] = {}
    for node in nodes.ordered(results):
        operands = tuple(same[each] for each in node.operands)
        details = (
            node.attributes["array"].tobytes()
            if node.operator == "Constant"
            else repr(node.attributes)
            if operands
            else node
        )
        if (key := (node.operator, operands, node.shape, details)) not in known:
            known[key] = _reshape(node, *operands) if node.operator == "Reshape" else _rebuilt(node, operands)
        same[node] = known[key]
    return [same[node] for node in results]


def index_checks(results: Iterable[Node]) -> list[Node]:
    """For each gather behind `results`, a number that is 1 if it is given an index out of range, and else 0."""
    checks = []
    for node in nodes.ordered(results):
        if node.operator == "GatherElements":
            values, index = node.operands
            inside = each(
                "Equal", each("Clip", index, 0.0, values.shape[node.attributes["axis"]] - 1.0), index
            )
            checks.append(
                nodes.reshape(nodes.reduce("ReduceMax", each("Not", inside), range(len(index.shape))), (1, 1))
            )
    return checks
