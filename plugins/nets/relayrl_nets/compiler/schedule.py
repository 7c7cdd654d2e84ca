"""Cuts a program's stages into tasks, for a certain number of rows.

Where a sum over the rows is cut depends on shapes alone. So any number of threads gives the same bits.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from relayrl_nets.arrays import Array, aligned_zeros
from relayrl_nets.compiler.kernel import Given, Kernel
from relayrl_nets.compiler.plan import BLOCK, View, Work, size
from relayrl_nets.tensors.nodes import ROWS

# In multiplications: the least that is worth waking the helpers for, and worth sharing once they are awake.
_WORTH_WAKING, _WORTH_SHARING = 3_000_000, 400_000
_MOST_BLOCKS_IN_A_TASK, _TASKS_FOR_A_THREAD = 4, 2
# Moving data between cores is slow. Where the sums are small beside the rows, each part of the rows gets sums
# of its own.
_MOST_SUMS_FOR_A_ROW, _BLOCKS_IN_A_PART, _MOST_PARTS = 256, 16, 16
_ALL_ITEMS = 1 << 40


class Stage(NamedTuple):
    work: Work | None
    """None for an update's."""
    kernels: Sequence[Kernel]


def _edges(items: int, count: int) -> Array:
    """Of near-equal ranges."""
    count = min(count, items)
    return -(-items * np.arange(count + 1) // count)


def _split(items: int, count: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise(_edges(items, count).tolist()))


class Schedule:
    """`words` is the list of stages that `threads` describes. `address` finds a kernel's array."""

    def __init__(
        self,
        stages: Sequence[Stage],
        functions: Mapping[Kernel, int],
        address: Callable[[Given], int],
        rows: int,
        pitch: int,
        threads: int,
    ) -> None:
        self._functions, self._address, self._rows, self._pitch = functions, address, rows, pitch
        self._blocks, self._kept = -(-rows // BLOCK), list[Array]()
        costs = [sum(kernel.cost for kernel in kernels) * (rows if work else 1) for work, kernels in stages]
        self._is_large = sum(costs) >= _WORTH_WAKING and self._blocks > 1
        self.is_shared = self._is_large and threads > 1
        self.words: list[int] = []
        for (work, kernels), cost in zip(stages, costs, strict=True):
            self._threads = threads if self.is_shared and cost >= _WORTH_SHARING else 1
            if work == Work.SMALL:
                self._add([self._task(kernels, 0, 1)])
            elif work in (Work.BLOCKS, Work.SEQUENCES):
                self._add_by_blocks(kernels, _MOST_BLOCKS_IN_A_TASK if work == Work.BLOCKS else 1)
            elif work == Work.SUMS and self._suits_parts(kernels):
                self._add_by_parts(kernels)
            else:
                self._add_by_items(kernels)

    def _keep(self, words: Sequence[object] | Array) -> int:
        self._kept.append(np.array(words, np.uint64))
        return self._kept[-1].ctypes.data

    def _add(self, tasks: Sequence[Sequence[int]] | Array) -> None:
        self.words += [self._keep(tasks), len(tasks), self._threads > 1 and len(tasks) > 1]

    def _task(
        self,
        kernels: Sequence[Kernel],
        first: int,
        last: int,
        address: Callable[[Given], int] | None = None,
        rows: int = 0,
    ) -> list[int]:
        find = address or self._address
        calls = [[self._functions[each], len(each.arrays), *map(find, each.arrays)] for each in kernels]
        start = self._keep([*itertools.chain(*calls)])
        return [start, len(calls), first, last, rows or self._rows, self._pitch]

    def _add_by_blocks(self, kernels: Sequence[Kernel], most_blocks: int) -> None:
        rounds = math.ceil(self._blocks / (self._threads * most_blocks))
        # A large minibatch has thousands of tasks, which differ only in their first and last blocks.
        edges = _edges(self._blocks, self._threads * rounds)
        tasks = np.tile(np.array(self._task(kernels, 0, 0), np.uint64), (len(edges) - 1, 1))
        tasks[:, 2], tasks[:, 3] = edges[:-1], edges[1:]
        self._add(tasks)

    def _add_by_items(self, kernels: Sequence[Kernel]) -> None:
        share = sum(kernel.cost for kernel in kernels) / (self._threads * _TASKS_FOR_A_THREAD) + 1
        pieces = [(k, _split(k.items, 1 if self._threads == 1 else int(k.cost / share) + 1)) for k in kernels]
        self._add([self._task([kernel], *span) for kernel, spans in pieces for span in spans])

    def _suits_parts(self, kernels: Sequence[Kernel]) -> bool:
        sums = sum(size(kernel.result.shape) for kernel in kernels)
        return self._is_large and sums <= _MOST_SUMS_FOR_A_ROW * self._rows

    def _add_by_parts(self, kernels: Sequence[Kernel]) -> None:
        """Each part of the rows is given to the kernels as if it were all.

        The first part's sums then take in the others.
        """
        parts = _split(self._blocks, min(2 * max(self._blocks // (2 * _BLOCKS_IN_A_PART), 1), _MOST_PARTS))
        sizes = {kernel.result.owner: size(kernel.result.shape) for kernel in kernels}
        spare = {node: aligned_zeros(length * (len(parts) - 1)) for node, length in sizes.items()}
        self._kept += spare.values()

        def address(given: Given, number: int) -> int:
            assert isinstance(given, View)
            if number and given.owner in spare:
                return spare[given.owner][(number - 1) * sizes[given.owner] :].ctypes.data
            return self._address(given) + 4 * self._pitch * parts[number][0] * (ROWS in given.shape)

        tasks = []
        for number, (start, stop) in enumerate(parts):
            rows = min(stop * BLOCK, self._rows) - start * BLOCK
            tasks.append(self._task(kernels, 0, _ALL_ITEMS, functools.partial(address, number=number), rows))
        self._add(tasks)
        self._threads, merges = 1, []
        for kernel in kernels:
            node = kernel.result.owner
            call = [self._functions[kernel.merge], 2, self._address(kernel.result), spare[node].ctypes.data]
            merges.append([self._keep(call), 1, 0, sizes[node], len(parts) - 1, sizes[node]])
        self._add(merges)
