"""The few operations that every recorded tensor method comes down to.

A node is an array of float32, whatever it stands for: a flag is 0 or 1, and an index a whole number.
The rows of a minibatch are its last axis, since sums over a few features then run along the memory.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

Shape = tuple[int, ...]

ROWS = -1
"""The length of the axis that has an entry for each row. One program serves any number of them."""
UNWEIGHTED = -1
"""The phase of a node that depends on no weight."""


@attrs.frozen(eq=False, repr=False)
class Node:
    operator: str
    """ONNX's name for it, where ONNX has one."""
    operands: tuple["Node", ...]
    shape: Shape
    attributes: Mapping[str, Any] = attrs.field(factory=dict)
    phase: int = attrs.field()
    """How often the gradient step had moved weights when it read the last of those behind this node."""

    @phase.default
    def _latest_phase(self) -> int:
        return max((operand.phase for operand in self.operands), default=UNWEIGHTED)

    @property
    def number(self) -> float | None:
        """Its value, if it is one constant."""
        single = self.operator == "Constant" and self.attributes["array"].size == 1
        return float(self.attributes["array"].item()) if single else None


def placeholder(shape: Shape) -> Node:
    """An input whose value the compiler supplies."""
    return Node("Input", (), shape)


def watching(array: Any, shape: Shape, phase: int = 0) -> Node:
    """An input that is whatever the contiguous `array` holds when the program runs."""
    return Node("Input", (), shape, {"array": array}, phase)


ROW_COUNT, ONE_ROW = placeholder((1, 1)), placeholder((1, 1))
"""The minibatch's number of rows, and one over that."""
ONES = placeholder((1, ROWS))


def constant(value: ArrayLike) -> Node:
    array = np.array(value, np.float32, ndmin=2, order="C")
    return Node("Constant", (), array.shape, {"array": array})


def reshape(node: Node, shape: Shape) -> Node:
    if node.shape == shape:
        return node
    if math.prod(node.shape) != math.prod(shape):
        raise ValueError(f"{node.shape} cannot be reshaped to {shape}.")
    if node.operator == "Constant":
        return constant(node.attributes["array"].reshape(shape))
    return reshape(node.operands[0], shape) if node.operator == "Reshape" else Node("Reshape", (node,), shape)


def each(operator: str, *operands: Node | float, **attributes: Any) -> Node:
    """An operation on each element. The operands broadcast."""
    nodes = [operand if isinstance(operand, Node) else constant(operand) for operand in operands]
    rank = max(len(node.shape) for node in nodes)
    nodes = [reshape(node, (1,) * (rank - len(node.shape)) + node.shape) for node in nodes]
    lengths = [{node.shape[axis] for node in nodes} - {1} or {1} for axis in range(rank)]
    if any(len(choices) > 1 for choices in lengths):
        raise ValueError(f"Tensors of shapes {[node.shape for node in nodes]} do not broadcast.")
    return Node(operator, tuple(nodes), tuple(choices.pop() for choices in lengths), attributes)


def expand(node: Node, shape: Shape) -> Node:
    """Repeats it along its axes of 1, up to `shape`."""
    node = reshape(node, (1,) * (len(shape) - len(node.shape)) + node.shape)
    missing = [
        wanted if wanted not in (own, ROWS) else 1 for own, wanted in zip(node.shape, shape, strict=True)
    ]
    if math.prod(missing) > 1:
        node = each("Mul", node, constant(np.ones(missing)))
    return node if node.shape == shape else each("Mul", node, ONES)


def reduce(operator: str, node: Node, axes: Iterable[int]) -> Node:
    """Leaves each of `axes` with length 1."""
    axes = sorted(axis for axis in axes if node.shape[axis] != 1)
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(node.shape))
    return Node(operator, (node,), shape, {"axes": axes}) if axes else node


def transpose(node: Node, order: Sequence[int] = (1, 0)) -> Node:
    shape = tuple(node.shape[axis] for axis in order)
    if list(order) == sorted(order):
        return node
    if node.operator == "Transpose" and len(order) == 2:
        return node.operands[0]
    return Node("Transpose", (node,), shape, {"perm": list(order)})


def product(left: Node, right: Node, plus: Node | None = None) -> Node:
    """`left @ right + plus`, of matrices."""
    if left.shape[1] != right.shape[0]:
        raise ValueError(f"Tensors of shapes {left.shape} and {right.shape} cannot be multiplied.")
    return Node(
        "Gemm", (left, right) if plus is None else (left, right, plus), (left.shape[0], right.shape[1])
    )


def resized(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def cut(node: Node, axis: int, start: int, stop: int) -> Node:
    if (start, stop) == (0, node.shape[axis]):
        return node
    return Node(
        "Slice",
        (node,),
        resized(node.shape, axis, stop - start),
        {"axis": axis, "start": start, "stop": stop},
    )


def join(parts: Sequence[Node], axis: int) -> Node:
    if len({resized(part.shape, axis, 0) for part in parts}) > 1:
        raise ValueError(f"Tensors of shapes {[part.shape for part in parts]} cannot be joined.")
    shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return parts[0] if len(parts) == 1 else Node("Concat", tuple(parts), shape, {"axis": axis})


def ordered(results: Iterable[Node], given: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """All that `results` need, each after its operands. What is `given` needs nothing."""
    done: dict[Node, None] = {}
    waiting = list(results)[::-1]
    while waiting:
        operands = () if given(waiting[-1]) else waiting[-1].operands
        if missing := [operand for operand in operands if operand not in done]:
            waiting += missing[::-1]
        else:
            done[waiting.pop()] = None
    return list(done)
