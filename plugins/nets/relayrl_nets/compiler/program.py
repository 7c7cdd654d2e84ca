"""Recorded nodes and updates as machine code, with the memory that it works in."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from relayrl_nets.arrays import Array, Floats, aligned_zeros
from relayrl_nets.compiler import loops, machine, products, recurrence
from relayrl_nets.compiler.calls import Calls, Stage
from relayrl_nets.compiler.kernel import SCRATCH_FLOATS, Given, Kernel
from relayrl_nets.compiler.plan import BLOCK, LEAVES, VIEWS, Group, Plan, View, Work, size
from relayrl_nets.compiler.schedule import Schedule
from relayrl_nets.compiler.simplify import simplify
from relayrl_nets.compiler.threads import Threads
from relayrl_nets.compiler.updates import Update
from relayrl_nets.tensors import nodes
from relayrl_nets.tensors.nodes import ONE_ROW, ROW_COUNT, ROWS, Node

FEW_ROWS = BLOCK // 2
_KEPT_SCHEDULES = 64
_ELEMENT_COST = 6  # Of an operator on one element, in multiplications within a product.
_WRITERS: dict[str, Callable[[Kernel, Group], None]] = {
    "Table": loops.take_rows,
    "Output": loops.give_rows,
    "Concat": loops.join,
    "ByRows": recurrence.turn,
    "ByFeatures": recurrence.turn,
    "Scan": recurrence.forwards,
    "ScanBack": recurrence.backwards,
    **dict.fromkeys(("ReduceSum", "ReduceMax", "ReduceMin"), loops.reduce),
}


def _lower(group: Group, plan: Plan, work: Work, cpu: machine.Cpu, few_rows: bool) -> Kernel:
    kernel, operator = Kernel(plan.views, cost=sum(map(_cost, group.members))), group.result.operator
    kernel.result = plan.views[group.result]
    if work == Work.SUMS:
        kernel.merge = loops.merge("ReduceSum" if operator == "Gemm" else operator)
    if not any(node.operator == "Gemm" for node in group.members):
        _WRITERS.get(operator, loops.elementwise)(kernel, group)
    elif work == Work.SUMS:
        products.weight_gradient(kernel, group, cpu.tile)
    elif few_rows:
        products.layer(kernel, group, (8, 1), FEW_ROWS)
    else:
        products.layer(kernel, group, cpu.tile, BLOCK)
    return kernel


def _cost(node: Node) -> int:
    if node.operator == "Gemm":
        return abs(math.prod(node.shape) * node.operands[0].shape[1])
    return _ELEMENT_COST * max(abs(math.prod(each.shape)) for each in (node, *node.operands))


class Program:
    """Works out `outputs`, which have rows, and `placed`, which go into the given arrays, and makes the `updates`.

    Its columns are the node `Table`. Put rows into `table`, and `prepare` to run on some of them.
    With `few_rows` it is quicker, but takes no more than `FEW_ROWS`. It is for one thread at a time.
    """

    def __init__(
        self,
        threads: Threads,
        features: int,
        outputs: Sequence[Node] = (),
        placed: Sequence[tuple[Node, Floats]] = (),
        updates: Sequence[Update] = (),
        few_rows: bool = False,
    ) -> None:
        self._threads, self._most_rows, cpu = threads, FEW_ROWS if few_rows else math.inf, machine.this_cpu()
        placed = [*(each for update in updates for each in update.inputs), *placed]
        self._heights = [-math.prod(node.shape) for node in outputs]
        leaving = [
            Node("Output", (nodes.reshape(node, (height, ROWS)),), (height, ROWS), {"name": str(number)})
            for number, (node, height) in enumerate(zip(outputs, self._heights, strict=True))
        ]
        results = simplify([*(node for node, _ in placed), *leaving])
        self._counts = aligned_zeros(2)
        self._homes = {ROW_COUNT: self._counts[:1], ONE_ROW: self._counts[1:]}
        stored = [self._place(node, array) for node, (_, array) in zip(results, placed, strict=False)]
        self._plan = plan = Plan([*stored, *results[len(placed) :]])

        timed = [
            (
                each.phase,
                Stage(each.work, [_lower(group, plan, each.work, cpu, few_rows) for group in each.groups]),
            )
            for each in plan.stages
        ]
        timed += [(update.phase, Stage(None, kernels)) for update in updates for kernels in update.stages]
        self._stages = [stage for _, stage in sorted(timed, key=lambda pair: pair[0])]
        kernels = [kernel for stage in self._stages for kernel in stage.kernels]
        kernels += [
            kernel.merge for stage in self._stages if stage.work == Work.SUMS for kernel in stage.kernels
        ]
        self._functions = dict(
            zip(kernels, machine.load(cpu, [each.text() for each in kernels]), strict=True)
        )
        self.table: Floats = np.zeros((0, features), np.float32)
        self._capacity = self.rows = 0
        self._scratch = aligned_zeros(SCRATCH_FLOATS)
        self._schedules: dict[int, tuple[Callable[[], None], Schedule]] = {}

    def _place(self, node: Node, array: Floats) -> Node:
        """The node that is to be stored in `array`: this one, or else a copy of it."""
        if size(node.shape) != array.size or not array.flags.c_contiguous:
            raise ValueError(f"A result of shape {node.shape} does not fit its array of shape {array.shape}.")
        source = node.operands[0] if node.operator == "Reshape" else node
        if source.operator in (*LEAVES, *VIEWS) or source in self._homes:
            source = nodes.each("Copy", node)
        self._homes[source] = array
        return source

    def reserve(self, table_rows: int, rows: int) -> None:
        """Makes room for so many rows in `table`, and for a minibatch of so many. A table that grows is emptied."""
        if table_rows <= len(self.table) and rows <= self._capacity:
            return
        if table_rows > len(self.table):  # Rollouts are ragged, so there is some room to spare.
            self.table = np.zeros((table_rows + table_rows // 8, self.table.shape[1]), np.float32)
        blocks = -(-max(rows, self._capacity) // BLOCK)
        self._capacity, self._blocks = blocks * BLOCK, aligned_zeros(blocks * self._plan.pitch)
        self._picked, self._numbered = np.zeros(self._capacity, np.int64), np.arange(len(self.table))
        self.outputs = [np.zeros((self._capacity, height), np.float32) for height in self._heights]
        self._named: dict[str, Array] = {loops.TABLE: self.table, loops.PICKED: self._picked}
        self._named |= {str(number): array for number, array in enumerate(self.outputs)}
        self._addresses: dict[int, int] = {}
        self._calls = [Calls(stage, self._functions, self._address) for stage in self._stages]
        self._schedules.clear()
        self.rows = 0

    def _address(self, given: Given) -> int:
        if id(given) not in self._addresses:
            if not isinstance(given, View):
                array, offset = self._named[given] if isinstance(given, str) else given, 0
            elif (node := given.owner) in self._plan.offsets:
                array, offset = self._blocks, self._plan.offsets[node] + given.offset
            else:
                if node not in self._homes:
                    self._homes[node] = (
                        node.attributes["array"]
                        if node.operator in LEAVES
                        else aligned_zeros(size(node.shape))
                    )
                array, offset = self._homes[node], given.offset
            self._addresses[id(given)] = array.ctypes.data + 4 * offset
        return self._addresses[id(given)]

    def prepare(self, rows: int, picked: Array | slice | None = None) -> Callable[[], None]:
        """A function that runs the program, until this is called again. `self.rows` is how many it takes.

        Those are the table's first `rows`, or the `picked` ones of them, which is an index as NumPy takes one.
        """
        taken = (
            self._numbered[:rows] if picked is None else self._numbered[:rows][picked]
        )  # NumPy checks the range.
        if (count := len(taken)) != self.rows or not count:
            self._resize(count)
        self._picked[:count] = taken
        return self._schedules[count][0]

    def _resize(self, rows: int) -> None:
        if not 0 < rows <= self._most_rows:
            raise ValueError(f"A minibatch cannot have {rows} rows.")
        self.reserve(0, rows)
        if rows not in self._schedules:
            if len(self._schedules) >= _KEPT_SCHEDULES:
                self._schedules.clear()
            threads = self._threads
            schedule = Schedule(self._calls, rows, self._plan.pitch, threads.count)
            self._schedules[rows] = threads.bind(schedule.words, self._scratch, schedule.is_shared), schedule
        self._counts[:], self.rows = (rows, 1 / rows), rows
