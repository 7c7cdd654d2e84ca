"""Matrix products. A tile of the result stays in registers while the whole depth is added to it."""

import itertools
from collections.abc import Iterator, Sequence

from relayrl_nets.compiler.arithmetic import multiply_add
from relayrl_nets.compiler.code import Value, Variable, floats
from relayrl_nets.compiler.kernel import Index, Kernel
from relayrl_nets.compiler.plan import BLOCK, Group
from relayrl_nets.tensors.nodes import Node

_CHAINS_AT_ONCE = 6
_PACKED_BLOCKS = 16  # So many blocks of one panel fit in the nearest cache.


def tiles(length: int, size: int) -> Iterator[tuple[int, int, int]]:
    """(start, stop, size) of the whole tiles, and then of the one that is left over."""
    whole = length // size * size
    return (
        (start, stop, min(size, stop - start))
        for start, stop in ((0, whole), (whole, length))
        if stop > start
    )


def _add_products(
    sums: Sequence[Sequence[Variable]], factors: Sequence[Value], vectors: Sequence[Value]
) -> None:
    """sums[i][j] += factors[i] * vectors[j], where each factor is a pointer to one float."""
    for row, pointer in zip(sums, factors, strict=True):
        factor = pointer.broadcast(vectors[0].width)
        for total, vector in zip(row, vectors, strict=True):
            total.set(multiply_add(factor, vector, total.get()))


def layer(kernel: Kernel, group: Group, tile: tuple[int, int], lanes: int) -> None:
    """weights @ inputs, [outputs, rows].

    What follows it, such as the bias and the activation, is done in the registers.
    """
    product = next(node for node in group.members if node.operator == "Gemm")
    (weights, inputs), zero = product.operands, kernel.constant(floats(lanes), 0)
    start = kernel.first
    # Blocks are taken two at a time, if the registers allow, and then singly.
    for wide in range(tile[1], 0, -1):
        stop = kernel.last - ((kernel.last - start) & (wide - 1))
        with kernel.loop(start, stop, wide) as first_block:
            blocks = [first_block + n for n in range(wide)]
            for top, bottom, high in tiles(product.shape[0], tile[0]):
                with kernel.loop(top, bottom, high) as first_output:
                    outputs = [first_output + n for n in range(high)]
                    sums = [[Variable(zero) for _ in blocks] for _ in outputs]
                    with kernel.loop(0, inputs.shape[0]) as k:
                        vectors = [kernel.element(inputs, [k, block]).load(zero.type) for block in blocks]
                        _add_products(sums, [kernel.element(weights, [each, k]) for each in outputs], vectors)
                    places = list(itertools.product(outputs, blocks))
                    _finish(kernel, group, product, places, list(itertools.chain(*sums)))
        start = stop


def _finish(
    kernel: Kernel, group: Group, product: Node, places: Sequence[Index], sums: Sequence[Variable]
) -> None:
    """Does what follows the product.

    An activation is a long chain, so a few take turns, and none waits for its own results.
    """
    body, chains = kernel.lines, []
    for index, total in zip(places, sums, strict=True):
        kernel.lines = []
        known = {product: total.get()}
        value = kernel.evaluate(group.members, group.result, index, (1, known[product].width), known)
        kernel.element(group.result, index).store(value)
        chains.append(kernel.lines)
    for start in range(0, len(chains), _CHAINS_AT_ONCE):
        body += filter(
            None, itertools.chain(*itertools.zip_longest(*chains[start : start + _CHAINS_AT_ONCE]))
        )
    kernel.lines = body


def weight_gradient(kernel: Kernel, group: Group, tile: tuple[int, int]) -> None:
    """errors @ inputs.T, [outputs, features], which sums over the rows. An item is a panel of the result's columns."""
    panel = BLOCK * tile[1]
    features = group.result.shape[1]
    kernel.items = -(-features // panel)
    for start, stop, width in tiles(features, panel):
        first, last = (kernel.first * panel).at_least(start), (kernel.last * panel).at_most(stop)
        with (
            kernel.loop(first, last, panel) as column,
            kernel.loop(0, kernel.rows, _PACKED_BLOCKS * BLOCK) as row,
        ):
            assert isinstance(row, Value)
            blocks = (row >> 4, ((kernel.rows + (BLOCK - 1)) >> 4).at_most((row >> 4) + _PACKED_BLOCKS))
            _pack(kernel, group.result.operands[1], column, _padded(width), panel, blocks)
            _multiply_packed(kernel, group.result, column, width, panel, blocks, tile[0])


def _padded(width: int) -> int:
    """A vector of 11 floats takes several registers and shuffles, so a narrow panel is worked on as a wider one."""
    return width if width <= 2 else 4 if width <= 4 else -(-width // 8) * 8


def _pack(
    kernel: Kernel, inputs: Node, column: Value | int, width: int, panel: int, blocks: tuple[Value, Value]
) -> None:
    """Copies `width` features of these blocks to the scratch memory as [rows, panel], a square at a time."""
    side = 8 if width >= 8 else 4
    with kernel.loop(*blocks) as block, kernel.loop(0, width, side) as offset:
        features = [kernel.integer(column + offset + n).at_most(inputs.shape[1] - 1) for n in range(side)]
        sources = [kernel.element(inputs, [block, feature]) for feature in features]
        target = kernel.scratch.at((block - blocks[0]) * (BLOCK * panel) + offset)
        for lane in range(0, BLOCK, side):
            transpose(
                [source.at(lane) for source in sources], [target.at((lane + n) * panel) for n in range(side)]
            )


def transpose(sources: Sequence[Value], targets: Sequence[Value]) -> None:
    """Of a square of floats whose side is 1, 4 or 8, given by pointers to its rows."""
    if (side := len(sources)) == 1:
        targets[0].store(sources[0].load(floats(1)))
        return
    for start in range(0, side, 4):
        rows = [source.at(start).load(floats(4)) for source in sources]
        if side == 8:  # Two squares of 4 by 4 lie side by side, and each shuffle works on both.
            rows = [upper.shuffle(lower, range(8)) for upper, lower in zip(rows[:4], rows[4:], strict=True)]
        a, b, c, d = (
            _mix(rows[n], rows[n + 1], lanes) for lanes in ([0, 4, 1, 5], [2, 6, 3, 7]) for n in (0, 2)
        )
        turned = [_mix(x, y, lanes) for x, y in ((a, b), (c, d)) for lanes in ([0, 1, 4, 5], [2, 3, 6, 7])]
        for target, row in zip(targets[start : start + 4], turned, strict=True):
            target.store(row)


def _mix(x: Value, y: Value, lanes: Sequence[int]) -> Value:
    """Shuffles each four lanes of `x` with the same four of `y`, which are numbered from 4."""
    return x.shuffle(y, [start + n % 4 + n // 4 * x.width for start in range(0, x.width, 4) for n in lanes])


def _multiply_packed(
    kernel: Kernel,
    result: Node,
    column: Value | int,
    width: int,
    panel: int,
    blocks: tuple[Value, Value],
    height: int,
) -> None:
    errors, vector = result.operands[0], floats(lanes := _padded(width))
    for top, bottom, high in tiles(result.shape[0], height):
        with kernel.loop(top, bottom, high) as first_output:
            outputs = [first_output + n for n in range(high)]
            targets = [kernel.element(result, [output, column]) for output in outputs]
            sums = [[Variable(kernel.constant(vector, 0))] for _ in outputs]
            with kernel.when(blocks[0] > 0):
                for (total,), target in zip(sums, targets, strict=True):
                    stored = target.load(floats(width))
                    total.set(stored.shuffle(stored, [min(lane, width - 1) for lane in range(lanes)]))
            with kernel.loop(*blocks) as block:
                factors = [kernel.element(errors, [output, block]) for output in outputs]
                for factor in factors:  # The CPU cannot guess a jump as long as that to the next block.
                    kernel.prefetch(factor.at(kernel.pitch))
                packed = kernel.scratch.at((block - blocks[0]) * (BLOCK * panel))
                with kernel.loop(0, (kernel.rows - block * BLOCK).at_most(BLOCK)) as lane:
                    _add_products(
                        sums, [each.at(lane) for each in factors], [packed.at(lane * panel).load(vector)]
                    )
            for (total,), target in zip(sums, targets, strict=True):
                target.store(total.get().shuffle(total.get(), range(width)))
