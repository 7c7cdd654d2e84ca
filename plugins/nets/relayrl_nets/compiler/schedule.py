"""Cuts a program's stages into tasks, for a certain number of rows.

Where a sum over the rows is cut depends on shapes alone. So any number of threads gives the same bits.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relayrl_nets.arrays import Array, aligned_zeros
from relayrl_nets.compiler.calls import Calls
from relayrl_nets.compiler.plan import BLOCK, Work

# In multiplications: the least that is worth waking the helpers for, and worth sharing once they are awake.
_WORTH_WAKING, _WORTH_SHARING = 3_000_000, 400_000
_MOST_BLOCKS_IN_A_TASK, _TASKS_FOR_A_THREAD = 4, 2
# Moving data between cores is slow. Where the sums are small beside the rows, each part of the rows gets sums
# of its own.
_MOST_SUMS_FOR_A_ROW, _BLOCKS_IN_A_PART, _MOST_PARTS = 256, 16, 16
_MOST_SMALL_PARTS = 64  # If the sums of so many fit in the cache.
_CACHED_FLOATS = 1 << 21
_ALL_ITEMS = 1 << 40
_FLOAT_BYTES, _WORD_BYTES = 4, 8


def _edges(items: int | Array, count: int) -> Array:
    """Of `count` near-equal ranges. Several numbers of `items` give a row each."""
    return -(-np.multiply.outer(items, np.arange(count + 1)) // count)


def _split(items: int, count: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise(_edges(items, min(count, items)).tolist()))


def _side_by_side(*columns: Any) -> Array:
    """Words with a last axis that has an entry from each of `columns`, which are broadcast."""
    words = np.empty((*np.broadcast(*columns).shape, len(columns)), np.int64)
    for number, column in enumerate(columns):
        words[..., number] = column
    return words


class Schedule:
    """`words` is the list of stages that `threads` describes. It is valid while this object lives."""

    def __init__(self, stages: Sequence[Calls], rows: int, pitch: int, threads: int) -> None:
        self._stages, self._rows, self._pitch = stages, rows, pitch
        self._blocks, self._kept = -(-rows // BLOCK), list[Array]()
        costs = [stage.cost * (rows if stage.work else 1) for stage in stages]
        self._is_large = sum(costs) >= _WORTH_WAKING and self._blocks > 1
        self.is_shared = self._is_large and threads > 1
        self.words: list[int] = []
        waiting = self._find_stage_for_rounds()
        for stage, cost in zip(stages, costs, strict=True):
            if stage is waiting:
                continue
            self._threads = threads if self.is_shared and cost >= _WORTH_SHARING else 1
            if stage.work == Work.SMALL:
                self._add([[stage.starts[0], len(stage.kernels), 0, 1, rows, pitch]])
            elif stage.work in (Work.BLOCKS, Work.SEQUENCES):
                self._add(self._tasks_by_blocks(stage, stage.starts[0], self._blocks, rows))
            elif stage.work == Work.SUMS and self._suits_parts(stage):
                self._add_by_parts(stage, waiting)
            else:
                self._add_by_items(stage)

    def _keep(self, words: Sequence[object] | Array) -> int:
        self._kept.append(np.array(words, np.int64))
        return self._kept[-1].ctypes.data

    def _keep_rows(self, words: Array) -> Array:
        """The address of each row."""
        return self._keep(words) + np.arange(0, words.nbytes, words[0].nbytes)

    def _add(self, tasks: Sequence[Sequence[int]] | Array) -> None:
        self.words += [self._keep(tasks), len(tasks), self._threads > 1 and len(tasks) > 1]

    def _tasks_by_blocks(self, stage: Calls, calls: Any, blocks: Any, rows: Any) -> Array:
        """[tasks, words]. A large minibatch has thousands of tasks, which differ only in their first and last blocks.

        With `calls`, `blocks` and `rows` for each of several rounds, the result is [rounds, tasks, words].
        """
        most, longest = _MOST_BLOCKS_IN_A_TASK if stage.work == Work.BLOCKS else 1, np.asarray(blocks).max()
        edges = _edges(blocks, min(self._threads * math.ceil(longest / (self._threads * most)), longest))
        calls, rows = np.asarray(calls)[..., None], np.asarray(rows)[..., None]
        return _side_by_side(calls, len(stage.kernels), edges[..., :-1], edges[..., 1:], rows, self._pitch)

    def _add_by_items(self, stage: Calls) -> None:
        share, tasks = stage.cost / (self._threads * _TASKS_FOR_A_THREAD) + 1, []
        for kernel, call in zip(stage.kernels, stage.starts, strict=True):
            spans = _split(kernel.items, 1 if self._threads == 1 else int(kernel.cost / share) + 1)
            tasks += [[call, 1, *span, self._rows, self._pitch] for span in spans]
        self._add(tasks)

    def _suits_parts(self, stage: Calls) -> bool:
        return self._is_large and stage.sums <= _MOST_SUMS_FOR_A_ROW * self._rows

    def _find_stage_for_rounds(self) -> Calls | None:
        """The stage of blocks, if the minibatch is too large for the cache and only sums are taken of its results."""
        works = [stage.work if stage.work != Work.SMALL else None for stage in self._stages]
        if [*filter(None, works)] != [Work.BLOCKS, Work.SUMS] or self._blocks * self._pitch < _CACHED_FLOATS:
            return None
        first, second = self._stages[works.index(Work.BLOCKS) :][:2]
        fits = second.work == Work.SUMS and not first.gives_rows and self._suits_parts(second)
        return first if fits else None

    def _rows_between(self, edges: Array) -> Array:
        rows: Array = np.minimum(edges * BLOCK, self._rows)
        return rows[1:] - rows[:-1]

    def _add_by_parts(self, stage: Calls, before: Calls | None) -> None:
        """Each part of the rows is given to the kernels as if it were all. The first part's sums take in the others.

        `before` is the stage of blocks, if that has yet to run. The work is then done in rounds of one part for each
        thread, which all reuse the same memory, so that it stays in the cache.
        """
        most = _MOST_SMALL_PARTS if stage.sums * _MOST_SMALL_PARTS <= _CACHED_FLOATS else _MOST_PARTS
        parts = min(2 * max(self._blocks // (2 * _BLOCKS_IN_A_PART), 1), most)
        edges, numbers = _edges(self._blocks, parts), np.arange(parts)
        self._kept.append(aligned_zeros(stage.room * (parts - 1)))
        spare, (is_result, places) = self._kept[-1].ctypes.data, stage.results
        rooms = spare + _FLOAT_BYTES * (stage.room * (numbers[:, None] - 1) + places)
        calls = np.where(is_result * numbers[:, None], rooms, stage.words)
        # Each round's blocks lie at the start of the memory.
        first_blocks = edges[:-1] - (edges[numbers - numbers % self._threads] if before else 0)
        calls += _FLOAT_BYTES * self._pitch * first_blocks[:, None] * stage.in_blocks
        tasks = _side_by_side(
            self._keep_rows(calls), len(stage.kernels), 0, _ALL_ITEMS, self._rows_between(edges), self._pitch
        )
        if before:
            self._add_rounds(before, tasks, edges)
        else:
            self._add(tasks)
        self._threads, (functions, results, places, sizes) = 1, stage.merges
        merges = self._keep_rows(_side_by_side(functions, 2, results, spare + _FLOAT_BYTES * places))
        self._add(_side_by_side(merges, 1, 0, sizes, parts - 1, stage.room))

    def _add_rounds(self, stage: Calls, sums: Array, edges: Array) -> None:
        """A round takes its blocks through `stage`, and then does their tasks of `sums`. `edges` are the parts'."""
        firsts = np.arange(0, len(sums), self._threads)
        edges = np.concatenate([edges[firsts], edges[-1:]])
        calls = self._keep_rows(stage.words + _WORD_BYTES * BLOCK * edges[:-1, None] * stage.picked)
        blocks = self._tasks_by_blocks(stage, calls, edges[1:] - edges[:-1], self._rows_between(edges))
        shared, counts = self._threads > 1, np.minimum(len(sums) - firsts, self._threads)
        of_blocks = self._keep_rows(blocks), blocks.shape[1], shared
        self.words += (
            _side_by_side(*of_blocks, self._keep_rows(sums)[firsts], counts, shared).ravel().tolist()
        )
