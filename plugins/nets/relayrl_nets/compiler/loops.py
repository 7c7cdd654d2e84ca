"""Kernels that visit each element once: elementwise work, joining, reducing, and moving rows in and out."""

import contextlib
import functools
import math
from collections.abc import Collection, Iterator

from relayrl_nets.compiler.arithmetic import OPERATORS
from relayrl_nets.compiler.code import INTEGER, Value, Variable, floats
from relayrl_nets.compiler.kernel import Index, Kernel
from relayrl_nets.compiler.plan import BLOCK, Group
from relayrl_nets.compiler.products import transpose
from relayrl_nets.tensors import nodes
from relayrl_nets.tensors.nodes import ROWS, Node, Shape

TABLE, PICKED = "table", "picked"
"""A program's arrays: its columns side by side, [any rows, features], and which of those rows to take."""
_REDUCTIONS = {"ReduceSum": ("Add", 0.0), "ReduceMax": ("Max", -math.inf), "ReduceMin": ("Min", math.inf)}


@contextlib.contextmanager
def _over(kernel: Kernel, shape: Shape, lanes: tuple[int, int]) -> Iterator[list[Value | int]]:
    """Loops over the kernel's blocks, and within each over the other axes."""
    index: list[Value | int] = [0] * len(shape)
    with contextlib.ExitStack() as loops:
        if shape[-1] == ROWS:
            index[-1] = loops.enter_context(kernel.loop(kernel.first, kernel.last))
        for axis, length in enumerate(shape):
            if length != ROWS:
                index[axis] = loops.enter_context(kernel.loop(0, length, lanes[1] if axis == lanes[0] else 1))
        yield index


def _choose_lanes(kernel: Kernel, group: Group) -> tuple[int, int]:
    """Vectors run along the rows. Without rows they run along the last axis, if every input lies that way."""
    shape = group.result.shape
    if shape[-1] == ROWS:
        return len(shape) - 1, BLOCK
    axis = max((axis for axis, length in enumerate(shape) if length > 1), default=0)
    fits = all(node.shape[axis] == 1 or kernel.views[node].strides[axis] == 1 for node in group.inputs)
    return axis, math.gcd(shape[axis], BLOCK) if fits and group.result.operator in OPERATORS else 1


def elementwise(kernel: Kernel, group: Group) -> None:
    node, lanes = group.result, _choose_lanes(kernel, group)
    with _over(kernel, node.shape, lanes) as index:
        kernel.element(node, index).store(kernel.evaluate(group.members, node, index, lanes))


def join(kernel: Kernel, group: Group) -> None:
    node, lanes, inside = group.result, _choose_lanes(kernel, group), set(group.members)
    axis, start = node.attributes["axis"], 0
    for part in node.operands:
        members = [each for each in nodes.ordered([part], lambda each: each not in inside) if each in inside]
        with _over(kernel, part.shape, lanes) as index:
            target = kernel.element(node, [*index[:axis], index[axis] + start, *index[axis + 1 :]])
            target.store(kernel.evaluate(members, part, index, lanes))
        start += part.shape[axis]


def reduce(kernel: Kernel, group: Group) -> None:
    """Over the rows, each lane has its own total until the end, and the items are the result's elements."""
    node, (source,), axes = group.result, group.result.operands, group.result.attributes["axes"]
    operator, neutral = _REDUCTIONS[node.operator]
    lanes = (len(source.shape) - 1, BLOCK if ROWS in source.shape else 1)
    over_rows = ROWS in source.shape and ROWS not in node.shape
    with _items(kernel, node.shape) if over_rows else _over(kernel, node.shape, lanes) as outer:
        total = Variable(kernel.constant(floats(lanes[1]), neutral))
        with _along(kernel, source, axes, outer) as index:
            value = kernel.evaluate(group.members[:-1], source, index, lanes)
            if over_rows:
                value = _is_row(kernel, index[-1]).choose(value, neutral)
            total.set(OPERATORS[operator](total.get(), value))
        result = total.get()
        while over_rows and (half := result.width // 2):
            halves = (result.shuffle(result, range(start, start + half)) for start in (0, half))
            result = OPERATORS[operator](*halves)
        kernel.element(node, outer).store(result)


@contextlib.contextmanager
def _items(kernel: Kernel, shape: Shape) -> Iterator[list[Value | int]]:
    """As `_over`, but only for the kernel's share of the first axis."""
    kernel.items = shape[0]
    with (
        kernel.loop(kernel.first, kernel.last.at_most(shape[0])) as item,
        _over(kernel, shape[1:], (0, 1)) as rest,
    ):
        yield [item, *rest]


@contextlib.contextmanager
def _along(kernel: Kernel, node: Node, axes: Collection[int], outer: Index) -> Iterator[list[Value | int]]:
    index = list(outer)
    with contextlib.ExitStack() as loops:
        for axis in sorted(axes, key=lambda axis: node.shape[axis] != ROWS):
            length = (kernel.rows + (BLOCK - 1)) >> 4 if node.shape[axis] == ROWS else node.shape[axis]
            index[axis] = loops.enter_context(kernel.loop(0, length))
        yield index


def _is_row(kernel: Kernel, block: Value | int) -> Value:
    """False for the lanes that only fill the last block."""
    lanes = Value(kernel, floats(BLOCK), f"<{', '.join(f'float {lane}.0' for lane in range(BLOCK))}>")
    left = kernel.emit(
        floats(1), f"bitcast {(kernel.rows - block * BLOCK).cast('sitofp', 'float')} to <1 x float>"
    )
    return lanes < left.shuffle(left, [0] * BLOCK)


@functools.cache
def merge(reduction: str) -> Kernel:
    """Reduces its first array's `last` floats with as many in its second, `rows` times over, each `pitch`
    further on.
    """
    kernel, operator = Kernel(), OPERATORS[_REDUCTIONS[reduction][0]]
    totals, others, whole = kernel.pointer("totals"), kernel.pointer("others"), kernel.last & -BLOCK
    with kernel.loop(0, kernel.rows) as part:
        for start, stop, width in ((kernel.first, whole, BLOCK), (whole, kernel.last, 1)):
            with kernel.loop(start, stop, width) as place:
                both = (
                    each.load(floats(width))
                    for each in (totals.at(place), others.at(part * kernel.pitch + place))
                )
                totals.at(place).store(operator(*both))
    return kernel


def take_rows(kernel: Kernel, group: Group) -> None:
    """Gathers the minibatch from the table. The last block is filled up with copies of the last row."""
    table, picked, features = kernel.pointer(TABLE), kernel.pointer(PICKED), group.result.shape[0]
    side = 4 if features >= 4 else 1  # Of the squares that are moved at once. The last may overlap another.

    def row(place: Value | int) -> Value:
        number = picked.at(kernel.integer(place).at_most(kernel.rows - 1), INTEGER).load(INTEGER)
        return table.at(number * features)

    with kernel.loop(kernel.first, kernel.last) as block, kernel.loop(0, BLOCK, side) as lane:
        places = [block * BLOCK + lane + n for n in range(side)]
        # The rows are shuffled, so the CPU cannot guess which it will need for the next block.
        rows, coming = [row(place) for place in places], [row(place + BLOCK) for place in places]
        with kernel.loop(0, features + BLOCK - 1, BLOCK) as feature:
            for each in coming:
                kernel.prefetch(each.at(feature))
        with kernel.loop(0, features, side) as feature:
            first = kernel.integer(feature).at_most(features - side)
            targets = [kernel.element(group.result, [first + n, block]).at(lane) for n in range(side)]
            transpose([each.at(first) for each in rows], targets)


def give_rows(kernel: Kernel, group: Group) -> None:
    """Writes a result to the program's array of that name, [rows, features]."""
    (source,), target = group.result.operands, kernel.pointer(group.result.attributes["name"])
    with (
        kernel.loop(kernel.first, kernel.last) as block,
        kernel.loop(0, (kernel.rows - block * BLOCK).at_most(BLOCK)) as lane,
    ):
        row = target.at((block * BLOCK + lane) * source.shape[0])
        with kernel.loop(0, source.shape[0]) as feature:
            row.at(feature).store(kernel.element(source, [feature, block]).at(lane).load("float"))
