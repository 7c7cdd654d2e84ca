"""What a step does besides arithmetic: Adam, the targets' move, and halting. Once it has halted, nothing moves."""

import enum
import math
from collections.abc import Iterator, Sequence

import attrs

from relayrl_nets.arrays import Array, Floats, aligned_zeros
from relayrl_nets.compiler.arithmetic import multiply_add
from relayrl_nets.compiler.code import INTEGER, Value, Variable, floats
from relayrl_nets.compiler.kernel import Kernel
from relayrl_nets.compiler.plan import BLOCK
from relayrl_nets.compiler.products import tiles
from relayrl_nets.tensors.nodes import Node
from relayrl_nets.weights.adam import BETA1, BETA2, SMALLEST_MOMENT

_CHUNK = 1024  # An item is so many weights.


class Halt(enum.IntEnum):
    """Why a step has halted. Its status is two integers: this or 0, and how many optimisers have moved."""

    ASKED = 1
    NOT_FINITE = 2
    BAD_INDEX = 3


@attrs.frozen(eq=False)
class Update:
    """Once a phase's nodes are worked out, and `inputs` are in their arrays, the `stages` of kernels run in turn."""

    phase: int
    inputs: Sequence[tuple[Node, Floats]]
    stages: Sequence[Sequence[Kernel]]


def _is_going(status: Value) -> Value:
    return status.load(INTEGER).equals(0)


def _vectors(kernel: Kernel, size: int, first: Value, last: Value) -> Iterator[tuple[Value | int, int]]:
    """Loops over these chunks of a vector of `size`. Yields a place and a width, and again for a narrower last one."""
    for start, stop, width in tiles(size, BLOCK):
        with kernel.loop((first * _CHUNK).at_least(start), (last * _CHUNK).at_most(stop), BLOCK) as place:
            yield place, width


def _over_chunks(size: int, cost: int) -> Kernel:
    return Kernel(items=-(-size // _CHUNK), cost=cost * size)


def halt_above(phase: int, status: Array, value: Node, limit: Node, reason: Halt) -> Update:
    kernel, numbers = Kernel(), aligned_zeros(2)
    state, given = kernel.pointer(status), kernel.pointer(numbers)
    with kernel.when(_is_going(state)), kernel.when(given.load("float") > given.at(1).load("float")):
        state.store(kernel.integer(reason.value))
    return Update(phase, [(value, numbers[:1]), (limit, numbers[1:])], [[kernel]])


def follow(phase: int, status: Array, targets: Floats, source: Floats, tau: Node) -> Update:
    kernel, share = _over_chunks(len(targets), 8), aligned_zeros(1)
    old, new, given = map(kernel.pointer, (targets, source, share))
    with kernel.when(_is_going(kernel.pointer(status))):
        for place, width in _vectors(kernel, len(targets), kernel.first, kernel.last):
            own, goal = (each.at(place).load(floats(width)) for each in (old, new))
            old.at(place).store(multiply_add(own - goal, 1 - given.broadcast(width), goal))
    return Update(phase, [(tau, share)], [[kernel]])


def adam(
    phase: int,
    status: Array,
    vectors: Sequence[Floats],
    gradients: Sequence[tuple[Node, slice]],
    rates: Sequence[tuple[Node, slice]],
    floor: Node,
    max_norm: float | None,
) -> Update:
    """`vectors` are the weights and their two moments. The `rates` and the `floor` have `Adam.corrections` in them."""
    flat = aligned_zeros(len(vectors[0]))
    inputs = [(node, flat[span]) for node, span in gradients]
    squares, scale = aligned_zeros(-(-len(flat) // _CHUNK)), aligned_zeros(1)
    moves = []
    for rate, span in rates:
        numbers = aligned_zeros(2)
        inputs += [(rate, numbers[:1]), (floor, numbers[1:])]
        moves.append(_move(status, [each[span] for each in (flat, *vectors)], numbers, scale))
    return Update(
        phase, inputs, [[_add_squares(flat, squares)], [_judge(status, squares, max_norm, scale)], moves]
    )


def _add_squares(gradients: Floats, squares: Floats) -> Kernel:
    kernel = _over_chunks(len(gradients), 2)
    source, target = kernel.pointer(gradients), kernel.pointer(squares)
    with kernel.loop(kernel.first, kernel.last) as chunk:
        assert isinstance(chunk, Value)
        total = Variable(kernel.constant(floats(BLOCK), 0))
        for place, width in _vectors(kernel, len(gradients), chunk, chunk + 1):
            part = source.at(place).load(floats(width))
            padded = part.shuffle(part.like(0), [min(lane, width) for lane in range(BLOCK)])
            total.set(multiply_add(padded, padded, total.get()))
        name = f"llvm.vector.reduce.fadd.v{BLOCK}f32"
        target.at(chunk).store(kernel.call("float", name, kernel.constant("float", 0), total.get()))
    return kernel


def _judge(status: Array, squares: Floats, max_norm: float | None, scale: Floats) -> Kernel:
    """Halts if the gradient's norm is not finite.

    Otherwise it counts the move, and works out what clips the gradient.
    """
    kernel = Kernel()
    state, source = kernel.pointer(status), kernel.pointer(squares)
    total = Variable(kernel.constant(floats(1), 0))
    with kernel.loop(0, len(squares)) as chunk:
        total.set(total.get() + source.at(chunk).load(floats(1)))
    norm = total.get().apply("sqrt")
    limit = norm.like(math.inf if max_norm is None else max_norm)
    kernel.pointer(scale).store((norm > limit).choose(limit / (norm + 1e-6), 1))
    is_finite = kernel.emit("i1", f"extractelement {norm < math.inf}, i32 0")
    with kernel.when(_is_going(state)):
        state.store(is_finite.choose(kernel.integer(0), Halt.NOT_FINITE.value))
        moved = state.at(1, INTEGER)
        moved.store(moved.load(INTEGER) + is_finite.cast("zext", INTEGER))
    return kernel


def _move(status: Array, vectors: Sequence[Floats], numbers: Floats, scale: Floats) -> Kernel:
    kernel = _over_chunks(len(vectors[0]), 24)
    arrays, given, clipping = [*map(kernel.pointer, vectors)], kernel.pointer(numbers), kernel.pointer(scale)
    with kernel.when(_is_going(kernel.pointer(status))):
        for place, width in _vectors(kernel, len(vectors[0]), kernel.first, kernel.last):
            gradient, weight, first, second = (each.at(place).load(floats(width)) for each in arrays)
            gradient = gradient * clipping.broadcast(width)
            first = multiply_add(first, BETA1, gradient)
            first = (first.apply("fabs") < SMALLEST_MOMENT).choose(0, first)
            second = multiply_add(second, BETA2, gradient * gradient).at_least(SMALLEST_MOMENT)
            rate, floor = given.broadcast(width), given.at(1).broadcast(width)
            weight = weight - rate * (first / (second.apply("sqrt") + floor))
            for array, value in zip(arrays[1:], (weight, first, second), strict=True):
                array.at(place).store(value)
    return kernel
