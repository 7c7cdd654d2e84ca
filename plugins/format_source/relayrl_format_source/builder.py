"""Collects kernel calls and weights, and gives every value its place in memory."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs
import numpy as np

from relayrl_core import Array, Integers, ModelError
from relayrl_format_source.program import CHECKS, Address, Instruction, Program, Span

LARGEST = float(np.finfo(np.float32).max)
_OFFSET_BITS, _WEIGHTS = 32, 0
"""Until memory is planned, an address is a buffer's number above so many bits of offset. Buffer 0 is the weights."""


@attrs.frozen(eq=False)
class Computed:
    """A tensor that depends on the observation, for a batch of one, as the address of each element.

    Reshaping, slicing, joining and transposing only rearrange the addresses, so they cost the program nothing.
    """

    addresses: Integers
    whole: bool = False
    """Whether it is known to hold whole numbers."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.addresses.shape

    @property
    def size(self) -> int:
        return self.addresses.size


Value = Computed | Array
"""An array is a constant."""


def is_whole(value: Value) -> bool:
    return value.whole if isinstance(value, Computed) else value.dtype.kind in "biu"


def rearranged(value: Value, change: Callable[[Array], Array]) -> Value:
    return Computed(change(value.addresses), value.whole) if isinstance(value, Computed) else change(value)


def _runs(addresses: Integers) -> Iterator[tuple[int, int, int]]:
    """Cuts addresses into runs with one stride within one buffer. Yields each one's index, stride and length."""
    strides, start = np.diff(addresses), 0
    jumps = np.diff(addresses >> _OFFSET_BITS) != 0
    changes = np.append(np.flatnonzero(strides[1:] != strides[:-1]) + 1, len(strides))
    while start < len(addresses):
        if start == len(strides) or jumps[start]:
            stride, length = 1, 1
        else:
            stride, length = (
                int(strides[start]),
                int(changes[changes.searchsorted(start, "right")]) - start + 1,
            )
        yield start, stride, length
        start += length


class Builder:
    def __init__(self) -> None:
        self._sizes = [0]
        """Of each buffer."""
        self._weights: dict[bytes, int] = {}
        """Each distinct constant's offset."""
        self._instructions: list[Instruction] = []

    def allocate(self, shape: Sequence[int], whole: bool = False) -> Computed:
        self._sizes.append(size := math.prod(shape))
        first = (len(self._sizes) - 1) << _OFFSET_BITS
        return Computed(np.arange(first, first + size, dtype=np.int64).reshape(shape), whole)

    def place(self, value: Value) -> Computed:
        """Gives a constant its addresses among the weights."""
        if isinstance(value, Computed):
            return value
        if np.isnan(value).any():
            raise ModelError("The model has a weight that is a NaN. Use an earlier model.")
        # An infinity becomes the largest float, since a compiler with -ffast-math assumes that there are none.
        data = value.astype(np.float64).clip(-LARGEST, LARGEST).astype(np.float32).tobytes()
        if data not in self._weights:
            self._weights[data] = self._sizes[_WEIGHTS]
            self._sizes[_WEIGHTS] += value.size
        return Computed(self._weights[data] + np.arange(value.size).reshape(value.shape), is_whole(value))

    def broadcast(self, value: Value, shape: Sequence[int]) -> Computed:
        return Computed(np.broadcast_to(self.place(value).addresses, shape), is_whole(value))

    def join(self, values: Sequence[Value], axis: int = 0) -> Computed:
        addresses = np.concatenate([self.place(value).addresses for value in values], axis)
        return Computed(addresses, all(map(is_whole, values)))

    def strided(self, value: Value) -> tuple[Address, int]:
        """The first element's address, and the stride to each next one."""
        addresses = self.place(value).addresses.ravel()
        _, stride, length = next(_runs(addresses))
        return (Address(addresses[0]), stride) if length == len(addresses) else (self.contiguous(value), 1)

    def contiguous(self, value: Value) -> Address:
        """The address from which its elements lie in order. If they lie otherwise, the program copies them."""
        addresses = self.place(value).addresses.ravel()
        if (np.diff(addresses) == 1).all():
            return Address(addresses[0])
        if not (addresses >> _OFFSET_BITS).any():
            return self.contiguous(self._stored_weights()[addresses])
        out = self.allocate(addresses.shape).addresses
        for index, stride, length in _runs(addresses):
            self.call(
                "copy", out=Address(out[index]), x=Address(addresses[index]), stride=stride, count=length
            )
        return Address(out[0])

    def call(self, kernel: str, **arguments: int) -> None:
        self._instructions.append(Instruction(kernel, arguments))

    def compute(self, kernel: str, shape: Sequence[int], whole: bool = False, **arguments: int) -> Computed:
        """Calls a kernel whose first parameter is where its result goes."""
        out = self.allocate(shape, whole)
        self.call(kernel, out=self.contiguous(out), **arguments)
        return out

    def by_rows(self, kernel: str, x: Value, width: int, out_width: int, /, **arguments: int) -> Computed:
        """Calls a kernel for each `width` numbers of `x`, such as a candidate's. Returns [rows, out_width]."""
        first = self.contiguous(x)
        out = self.allocate((x.size // width, out_width))
        for row, start in enumerate(out.addresses[:, 0].tolist()):
            self.call(kernel, out=Address(start), x=Address(first + row * width), **arguments)
        return out

    def check(self, kernel: str, value: Value, refusal: str | None = None, **further: int) -> None:
        arguments = {"x": self.contiguous(value), **further, "count": value.size}
        if (check := Instruction(kernel, arguments, refusal or CHECKS[kernel])) not in self._instructions[
            -1:
        ]:
            self._instructions.append(check)

    def _stored_weights(self) -> Array:
        return np.frombuffer(b"".join(self._weights), np.float32)

    def finish(self, inputs: Mapping[str, Computed], outputs: Mapping[str, Computed]) -> Program:
        """`inputs` are as `allocate` gave them."""
        ports = {**inputs, **outputs}
        firsts = {name: self.contiguous(value) for name, value in ports.items() if value.size}
        uses = [
            [firsts[name] for name in inputs if name in firsts],
            *([n for n in each.arguments.values() if isinstance(n, Address)] for each in self._instructions),
            [firsts[name] for name in outputs if name in firsts],
        ]
        starts, work_size = _plan_memory([[n >> _OFFSET_BITS for n in each] for each in uses], self._sizes)

        def settle(number: int) -> int:
            if not isinstance(number, Address):
                return number
            buffer, offset = divmod(number, 1 << _OFFSET_BITS)
            return Address(offset if buffer == _WEIGHTS else self._sizes[_WEIGHTS] + starts[buffer] + offset)

        instructions = [
            attrs.evolve(each, arguments={name: settle(n) for name, n in each.arguments.items()})
            for each in self._instructions
        ]
        spans = {name: Span(settle(firsts.get(name, 0)), value.size) for name, value in ports.items()}
        return Program(self._stored_weights(), work_size, instructions, spans)


def _plan_memory(uses: Sequence[Sequence[int]], sizes: Sequence[int]) -> tuple[dict[int, int], int]:
    """Each buffer's start in working memory, and the total. `uses` lists the buffers that each step touches.

    A buffer takes the first gap that fits it, and gives that back after its last use.
    """
    last_use = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    starts: dict[int, int] = {}
    live: list[int] = []
    for step, buffers in enumerate(uses):
        live = [buffer for buffer in live if last_use[buffer] >= step]
        for buffer in buffers:
            if buffer == _WEIGHTS or buffer in starts:
                continue
            edges = sorted(edge for each in live for edge in (starts[each], starts[each] + sizes[each]))
            gaps = itertools.islice(itertools.pairwise([0, *edges, math.inf]), 0, None, 2)
            starts[buffer] = next(int(start) for start, stop in gaps if stop - start >= sizes[buffer])
            live.append(buffer)
    return starts, max(start + sizes[buffer] for buffer, start in starts.items())
