"""Runs recorded nodes on a minibatch: in parts that fit the cache, and on two cores if that pays."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from relayrl_nets.arrays import Floats, aligned_zeros
from relayrl_nets.engines.program import Program
from relayrl_nets.engines.schedule import SHARE, Phase, by_parts, find_phases
from relayrl_nets.tensors.nodes import ONE_ROW, ONES, ROW_COUNT, ROWS, Node
from relayrl_nets.weights.compute import Compute
from relayrl_nets.weights.helper_thread import Job

_PART_ROWS, _MOST_PARTS, _KEPT_PLANS = 1088, 16, 64
# Multiplications in a phase. For fewer, waking a thread costs more than it saves.
_WORTH_A_THREAD = 4_000_000
# Each half of the rows reads every weight and writes every gradient, and between cores that is slow.
_ROWS_WORTH_HALVING = 128


@attrs.frozen(eq=False)
class Plan:
    """All that is done for a certain number of rows."""

    parts: list[slice]
    tables: list[Floats]
    """For each part, where the programs read its columns: [features, rows]."""
    phases: dict[int, Job]
    results: list[dict[Node, Floats]]
    """For each part, the results that have rows."""
    _views: list[tuple[Floats, int, slice | None]] = attrs.field(factory=list, init=False)

    def fill(self, table: Floats) -> None:
        """Takes the columns side by side: [rows, features]."""
        for part, target in zip(self.parts, self.tables, strict=True):
            target[...] = table[part].T

    def fill_each(self, arrays: Sequence[Any]) -> None:
        """Takes the columns as they are, which saves laying them side by side first."""
        if not self._views:
            for part, table in zip(self.parts, self.tables, strict=True):
                stop = 0
                for index, array in enumerate(arrays):
                    own = table[stop : (stop := stop + math.prod(array.shape[1:]))]
                    view = np.moveaxis(own.reshape(*array.shape[1:], table.shape[1]), -1, 0)
                    self._views.append((view, index, part if len(self.parts) > 1 else None))
        for view, index, rows in self._views:
            view[...] = arrays[index] if rows is None else arrays[index][rows]

    def rows_of(self, node: Node) -> Floats:
        """A copy of a result, [rows, features]."""
        return np.concatenate([results[node].T for results in self.results])


def _size(node: Node) -> int:
    return abs(math.prod(node.shape))


class Compiled:
    """Works out `results`, from `columns` that take the given features of a table, and from `numbers`.

    The results without rows lie in the vector `sums`, at their `places`. The caller may fix the first
    `reserved` elements' use with `placed`, which may name a node in several places.
    """

    def __init__(
        self,
        compute: Compute,
        columns: Mapping[Node, slice],
        numbers: Mapping[Node, Floats],
        results: Sequence[Node],
        placed: Sequence[tuple[Node, slice]] = (),
        reserved: int = 0,
    ) -> None:
        self._compute, self._columns, self._numbers = compute, columns, numbers
        self._features = max((span.stop for span in columns.values()), default=0)
        self._phases = find_phases([*(node for node, _ in placed), *results])
        wanted = [node for phase in self._phases for node in phase.results]
        self._with_rows = [node for node in wanted if ROWS in node.shape]
        self._spans: dict[Node, list[slice]] = {node: [] for node in wanted if ROWS not in node.shape}
        for node, span in placed:
            self._spans[node].append(span)
        for node, spans in self._spans.items():
            if not spans or node in results:
                spans.insert(0, slice(reserved, reserved := reserved + _size(node)))
        self.places = {node: spans[0] for node, spans in self._spans.items()}
        self.sums = aligned_zeros(reserved)
        self._part_sums = [self.sums]
        self._divisible = all(by_parts(phase.results, phase.given) for phase in self._phases)
        self._costs = [phase.cost(phase.results) for phase in self._phases]
        self._branches = [phase.branches() for phase in self._phases]
        self._programs: dict[tuple[object, ...], Program] = {}
        self._plans: dict[int, Plan] = {}
        self._memory = aligned_zeros(0)

    def plan(self, rows: int) -> Plan:
        """It serves until the next is asked for, since all plans share their memory."""
        if rows not in self._plans:
            plan = self._plan(rows)
            if len(self._plans) >= _KEPT_PLANS:
                del self._plans[next(iter(self._plans))]
            self._plans[rows] = plan
        return self._plans[rows]

    def _plan(self, rows: int) -> Plan:
        """How the rows are split depends on the shapes alone, so one core adds in the same order as two."""
        shared = [
            rows * cost >= _WORTH_A_THREAD and (len(branches) > 1 or rows >= _ROWS_WORTH_HALVING)
            for cost, branches in zip(self._costs, self._branches, strict=True)
        ]
        halves = 1 + any(s and len(b) == 1 for s, b in zip(shared, self._branches, strict=True))
        count = min(halves * -(-rows // (halves * _PART_ROWS)), _MOST_PARTS) if self._divisible else 1
        parts = _split(rows, count)
        self._part_sums += [aligned_zeros(len(self.sums)) for _ in parts[len(self._part_sums) :]]
        take = self._allocate(rows, count)
        tables = [take(self._features, part) for part in parts]
        results = [{node: take(_size(node), part) for node in self._with_rows} for part in parts]
        memories = [self._memory_of(rows, *each) for each in zip(tables, results, strict=True)]

        phases: dict[int, Job] = {}
        for phase, branches, worth in zip(self._phases, self._branches, shared, strict=True):
            threads: tuple[list[Job], list[Job]] = ([], [])
            for number, branch in enumerate(branches if worth else [phase.results]):
                program = self._program(phase, branch, count > 1)
                for index, sums in enumerate(self._part_sums[:count]):
                    targets = [
                        target
                        for node in branch
                        for target in (
                            [results[index][node]]
                            if ROWS in node.shape
                            else map(sums.__getitem__, self._spans[node])
                        )
                    ]
                    job = program.bind(tables[index].shape[1], memories[index], targets)
                    threads[worth and (number if len(branches) > 1 else index % 2)].append(job)
            spans = _merged([span for node in phase.results for span in self._spans.get(node, ())])
            pairs = [(self.sums[span], sums[span]) for sums in self._part_sums[1:count] for span in spans]
            alone = len(threads[0]) == 1 and not threads[1]
            phases[phase.number] = threads[0][0] if alone else functools.partial(self._share, threads, pairs)
        return Plan(parts, tables, phases, results)

    def _share(self, threads: tuple[list[Job], list[Job]], pairs: list[tuple[Floats, Floats]]) -> None:
        self._compute.helper.share(*threads)
        for total, addend in pairs:
            total += addend

    def _program(self, phase: Phase, branch: list[Node], divided: bool) -> Program:
        if (key := (divided, *branch)) not in self._programs:
            results = [node for node in branch for _ in self._spans.get(node, [node])]
            written = by_parts(results, phase.given) if divided else results
            assert written is not None
            self._programs[key] = Program(written, phase.given, self._compute.threads_per_half)
        return self._programs[key]

    def _memory_of(
        self, rows: int, table: Floats, results: Mapping[Node, Floats]
    ) -> Callable[[Node], Floats]:
        width = table.shape[1]
        numbers = {ROW_COUNT: rows, ONE_ROW: 1 / rows, SHARE: width / rows}
        memory = {node: np.full(1, number, np.float32) for node, number in numbers.items()}
        memory |= {node: self.sums[place] for node, place in self.places.items()} | dict(results)
        memory |= {node: table[span] for node, span in self._columns.items()} | dict(self._numbers)
        return lambda node: np.ones(width, np.float32) if node is ONES else memory[node]

    def _allocate(self, rows: int, parts: int) -> Callable[[int, slice], Floats]:
        """A function that cuts matrices from memory that all plans share, so ragged batches leave it level."""
        heights = [self._features, *map(_size, self._with_rows)]
        if (size := rows * sum(heights) + 16 * parts * len(heights)) > len(self._memory):
            self._memory = aligned_zeros(size + size // 8)
            self._plans.clear()
        used = 0

        def take(height: int, part: slice) -> Floats:
            nonlocal used
            width = part.stop - part.start
            start, used = used, used - (-height * width // 16) * 16
            return self._memory[start : start + height * width].reshape(height, width)

        return take


def _split(rows: int, count: int) -> list[slice]:
    """Near-equal parts, which are whole vector registers wide but for the last."""
    edges = [16 * round(rows * n / (16 * count)) for n in range(count)]
    return [slice(*pair) for pair in itertools.pairwise([*edges, rows])]


def _merged(spans: Sequence[slice]) -> list[slice]:
    merged: list[slice] = []
    for span in sorted(spans, key=lambda span: span.start):
        touches = merged and merged[-1].stop == span.start
        merged.append(slice(merged.pop().start, span.stop) if touches else span)
    return merged
