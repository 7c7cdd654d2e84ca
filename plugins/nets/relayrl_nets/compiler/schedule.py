"""Cuts a program's stages into tasks, for a certain number of rows.

Where a sum over the rows is cut depends on shapes alone. So any number of threads gives the same bits.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from relayrl_nets.arrays import Array, aligned_zeros
from relayrl_nets.compiler.kernel import Given, Kernel
from relayrl_nets.compiler.loops import PICKED, TABLE
from relayrl_nets.compiler.plan import BLOCK, View, Work, size
from relayrl_nets.tensors.nodes import ROWS

# In multiplications: the least that is worth waking the helpers for, and worth sharing once they are awake.
_WORTH_WAKING, _WORTH_SHARING = 3_000_000, 400_000
_MOST_BLOCKS_IN_A_TASK, _TASKS_FOR_A_THREAD = 4, 2
# Moving data between cores is slow. Where the sums are small beside the rows, each part of the rows gets sums
# of its own.
_MOST_SUMS_FOR_A_ROW, _BLOCKS_IN_A_PART, _MOST_PARTS = 256, 16, 16
_CACHED_FLOATS = 1 << 21
_ALL_ITEMS = 1 << 40
Span = tuple[int, int]


class Stage(NamedTuple):
    work: Work | None
    """None for an update's."""
    kernels: Sequence[Kernel]


def _edges(items: int, count: int) -> Array:
    """Of near-equal ranges."""
    count = min(count, items)
    return -(-items * np.arange(count + 1) // count)


def _split(items: int, count: int) -> list[Span]:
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
        waiting = self._find_stage_for_rounds(stages)
        for stage, cost in zip(stages, costs, strict=True):
            if stage is waiting:
                continue
            work, kernels = stage
            self._threads = threads if self.is_shared and cost >= _WORTH_SHARING else 1
            if work == Work.SMALL:
                self._add([self._task(kernels, 0, 1)])
            elif work in (Work.BLOCKS, Work.SEQUENCES):
                most = _MOST_BLOCKS_IN_A_TASK if work == Work.BLOCKS else 1
                self._add_by_blocks(self._task(kernels, 0, 0), self._blocks, most)
            elif work == Work.SUMS and self._suits_parts(kernels):
                self._add_by_parts(kernels, waiting.kernels if waiting else ())
            else:
                self._add_by_items(kernels)

    def _keep(self, words: Sequence[object] | Array) -> int:
        self._kept.append(np.array(words, np.uint64))
        return self._kept[-1].ctypes.data

    def _add(self, tasks: Sequence[Sequence[int]] | Array) -> None:
        self.words += [self._keep(tasks), len(tasks), self._threads > 1 and len(tasks) > 1]

    def _calls(self, kernels: Sequence[Kernel], address: Callable[[Given], int] | None = None) -> Array:
        find = address or self._address
        calls = [[self._functions[each], len(each.arrays), *map(find, each.arrays)] for each in kernels]
        return np.array([*itertools.chain(*calls)], np.uint64)

    def _shifts(self, kernels: Sequence[Kernel], shift: Callable[[Given], int]) -> Array:
        """What to add to the words of `_calls`, to move each array by its `shift` in bytes."""
        return np.array([word for each in kernels for word in (0, 0, *map(shift, each.arrays))], np.uint64)

    def _task(
        self, kernels: Sequence[Kernel], first: int, last: int, calls: Array | None = None, rows: int = 0
    ) -> list[int]:
        start = self._keep(self._calls(kernels) if calls is None else calls)
        return [start, len(kernels), first, last, rows or self._rows, self._pitch]

    def _add_by_blocks(self, task: Sequence[int], blocks: int, most_blocks: int) -> None:
        """A large minibatch has thousands of tasks, which differ only in their first and last blocks."""
        edges = _edges(blocks, self._threads * math.ceil(blocks / (self._threads * most_blocks)))
        tasks = np.tile(np.array(task, np.uint64), (len(edges) - 1, 1))
        tasks[:, 2], tasks[:, 3] = edges[:-1], edges[1:]
        self._add(tasks)

    def _rows_in(self, span: Span) -> int:
        return min(span[1] * BLOCK, self._rows) - span[0] * BLOCK

    def _add_by_items(self, kernels: Sequence[Kernel]) -> None:
        share = sum(kernel.cost for kernel in kernels) / (self._threads * _TASKS_FOR_A_THREAD) + 1
        pieces = [(k, _split(k.items, 1 if self._threads == 1 else int(k.cost / share) + 1)) for k in kernels]
        self._add([self._task([kernel], *span) for kernel, spans in pieces for span in spans])

    def _suits_parts(self, kernels: Sequence[Kernel]) -> bool:
        sums = sum(size(kernel.result.shape) for kernel in kernels)
        return self._is_large and sums <= _MOST_SUMS_FOR_A_ROW * self._rows

    def _find_stage_for_rounds(self, stages: Sequence[Stage]) -> Stage | None:
        """The stage of blocks, if the minibatch is too large for the cache and only sums are taken of its results."""
        works = [stage.work if stage.work != Work.SMALL else None for stage in stages]
        if [*filter(None, works)] != [Work.BLOCKS, Work.SUMS] or self._blocks * self._pitch < _CACHED_FLOATS:
            return None
        first, second = stages[works.index(Work.BLOCKS) :][:2]
        named = {given for kernel in first.kernels for given in kernel.arrays if isinstance(given, str)}
        fits = second.work == Work.SUMS and named <= {TABLE, PICKED} and self._suits_parts(second.kernels)
        return first if fits else None

    def _add_by_parts(self, kernels: Sequence[Kernel], before: Sequence[Kernel]) -> None:
        """Each part of the rows is given to the kernels as if it were all. The first part's sums take in the others.

        `before` are kernels on blocks, if those have yet to run. The work is then done in rounds of one part for each
        thread, which all reuse the same memory, so that it stays in the cache.
        """
        parts = _split(self._blocks, min(2 * max(self._blocks // (2 * _BLOCKS_IN_A_PART), 1), _MOST_PARTS))
        sizes = {kernel.result.owner: size(kernel.result.shape) for kernel in kernels}
        spare = {node: aligned_zeros(length * (len(parts) - 1)) for node, length in sizes.items()}
        self._kept += spare.values()

        def owner(given: Given) -> Any:
            return given.owner if isinstance(given, View) else None

        homes = {node: array.ctypes.data for node, array in spare.items()}
        first_calls = self._calls(kernels)
        second_calls = self._calls(kernels, lambda given: homes.get(owner(given)) or self._address(given))
        next_sums = self._shifts(kernels, lambda given: 4 * sizes.get(owner(given), 0))
        next_block = self._shifts(
            kernels, lambda given: 4 * self._pitch * (ROWS in getattr(given, "shape", ()))
        )
        before_calls = self._calls(before)
        next_picked = self._shifts(
            before, lambda given: 8 * BLOCK * (isinstance(given, str) and given == PICKED)
        )
        at_once = self._threads if before else len(parts)
        for first in range(0, len(parts), at_once):
            own, tasks = parts[first : first + at_once], []
            start, stop = own[0][0], own[-1][1]
            if before:
                task = self._task(
                    before, 0, 0, before_calls + start * next_picked, self._rows_in((start, stop))
                )
                self._add_by_blocks(task, stop - start, _MOST_BLOCKS_IN_A_TASK)
            for number, part in enumerate(own, first):
                calls = second_calls + (number - 1) * next_sums if number else first_calls
                calls = calls + (part[0] - start) * next_block
                tasks.append(self._task(kernels, 0, _ALL_ITEMS, calls, self._rows_in(part)))
            self._add(tasks)
        self._threads, merges = 1, []
        for kernel in kernels:
            node = kernel.result.owner
            call = [self._functions[kernel.merge], 2, self._address(kernel.result), spare[node].ctypes.data]
            merges.append([self._keep(call), 1, 0, sizes[node], len(parts) - 1, sizes[node]])
        self._add(merges)
