"""Decides which nodes share a kernel, where the others' values lie, and which kernels can run side by side.

A minibatch is cut into blocks of 16 rows. Each block has a stretch of memory of its own, in which every stored
node with rows lies as [features, 16]. So a row is a lane of a vector, a layer's input is already packed for its
product, and a thread can take some blocks through a whole network without waiting for another.
"""

import collections
import enum
import math
from collections.abc import Collection, Mapping

import attrs

from relayrl_nets.compiler.arithmetic import OPERATORS
from relayrl_nets.tensors import nodes
from relayrl_nets.tensors.nodes import ROWS, Node, Shape

BLOCK = 16
VIEWS = ("Reshape", "Slice", "Transpose")
LEAVES = ("Input", "Constant")


class Work(enum.IntEnum):
    """How the kernels of a stage are shared between threads.

    Within a phase, stages come in this order, again and again.
    """

    SMALL = 0
    """It has no rows, and one thread does it."""
    BLOCKS = 1
    """A thread takes some blocks through all the kernels."""
    SEQUENCES = 2
    """A thread takes the sequences that start in some blocks."""
    SUMS = 3
    """Sums over all the rows. A thread takes some of the results, so no sum depends on how many threads there are."""


@attrs.frozen
class View:
    """Where a node's elements lie, counted in floats from the start of a stored node."""

    owner: Node
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0


@attrs.frozen(eq=False)
class Group:
    """The nodes that one kernel works out, of which it stores only the last."""

    members: list[Node]

    @property
    def result(self) -> Node:
        return self.members[-1]

    @property
    def inputs(self) -> list[Node]:
        inside = set(self.members)
        return list(
            dict.fromkeys(each for node in self.members for each in node.operands if each not in inside)
        )


@attrs.frozen(eq=False)
class Stage:
    phase: int
    work: Work
    groups: list[Group]


def size(shape: Shape) -> int:
    """In floats: of one block, if it has rows."""
    return math.prod(BLOCK if length == ROWS else length for length in shape)


def _view(node: Node, views: Mapping[Node, View]) -> View:
    in_order = tuple(size(node.shape[axis + 1 :]) for axis in range(len(node.shape)))
    if node.operator not in VIEWS:
        return View(node, node.shape, in_order)
    whole = views[node.operands[0]]
    strides, offset = whole.strides, whole.offset
    if node.operator == "Slice":
        offset += node.attributes["start"] * strides[node.attributes["axis"]]
    elif node.operator == "Transpose":
        strides = tuple(strides[axis] for axis in node.attributes["perm"])
    elif [n for n in whole.shape if n != 1] == [n for n in node.shape if n != 1]:
        kept = (stride for stride, length in zip(strides, whole.shape, strict=True) if length != 1)
        strides = tuple(0 if length == 1 else next(kept) for length in node.shape)
    else:
        strides = in_order
    return View(whole.owner, node.shape, strides, offset)


def _work(node: Node) -> Work:
    if node.operator in ("Scan", "ScanBack"):
        return Work.SEQUENCES
    if ROWS in node.shape:
        return Work.BLOCKS
    return Work.SUMS if any(ROWS in each.shape for each in node.operands) else Work.SMALL


def _is_layer(node: Node) -> bool:
    return node.operator == "Gemm" and ROWS in node.shape


def _fuse(order: list[Node], stored: Collection[Node]) -> dict[Node, Node]:
    """For each node, the stored one in whose kernel it is worked out. A node with one user need not be stored."""
    users = collections.defaultdict(set)
    for node in order:
        for operand in node.operands:
            users[operand].add(node)
    roots: dict[Node, Node] = {}
    with_product: set[Node] = set()
    for node in reversed(order):
        roots[node] = node
        if node in stored or len(users[node]) != 1:
            continue
        (user,) = users[node]
        root = roots[user]
        if 0 <= node.phase < root.phase:  # By then the weights have moved.
            continue
        # Under a broadcast it would be worked out many times.
        elementwise = user.operator in OPERATORS and user.shape == node.shape
        if node.operator in OPERATORS:
            if elementwise or user.operator.startswith("Reduce") or user.operator == "Concat":
                roots[node] = root
        elif _is_layer(node) and elementwise and root.operator in OPERATORS and root not in with_product:
            roots[node] = root
            with_product.add(root)
    return roots


class Plan:
    """`stages` work out `results`. In each block, a node with rows lies at its offset within `pitch` floats."""

    def __init__(self, results: Collection[Node]) -> None:
        order = nodes.ordered(results)
        self.views: dict[Node, View] = {}
        for node in order:
            self.views[node] = _view(node, self.views)
        roots, members = _fuse(order, set(results)), collections.defaultdict(list)
        for node in order:
            if node.operator not in (*LEAVES, *VIEWS):
                members[roots[node]].append(node)
        self.stages = self._schedule([Group(members[node]) for node in order if node in members])
        self.offsets: dict[Node, int] = {}
        # An odd number of cache lines, or the same node of every block would fight for one set of the cache.
        self.pitch = (self._allocate() // BLOCK | 1) * BLOCK

    def _sources(self, group: Group) -> list[Node]:
        return list(dict.fromkeys(self.views[node].owner for node in group.inputs))

    def _schedule(self, groups: list[Group]) -> list[Stage]:
        """Each kernel runs in the first stage of its kind that has its inputs, while the weights are as it read
        them.
        """
        turns: dict[Node, tuple[int, int]] = {}
        stages: dict[tuple[int, int], Stage] = {}
        for group in groups:
            work, phase = _work(group.result), max(group.result.phase, 0)
            earlier = [turns[node] for node in self._sources(group) if node in turns]
            _, turn = max([(phase, 0), *earlier])
            turn += (work - turn) % len(Work)
            turns[group.result] = phase, turn
            stages.setdefault((phase, turn), Stage(phase, work, [])).groups.append(group)
        return [stages[key] for key in sorted(stages)]

    def _allocate(self) -> int:
        """Gives a node the memory of one that is no longer needed, which is likely to be in the cache still."""
        groups = [group for stage in self.stages for group in stage.groups]
        last_use = {node: group for group in groups for node in self._sources(group)}
        free: dict[int, list[int]] = collections.defaultdict(list)
        used = 0
        for stage in self.stages:
            finished: list[Node] = []
            for group in stage.groups:
                if ROWS in (node := group.result).shape and node.operator != "Output":
                    if not free[size(node.shape)]:
                        free[size(node.shape)].append(used)
                        used += size(node.shape)
                    self.offsets[node] = free[size(node.shape)].pop()
                finished += [n for n in self._sources(group) if last_use[n] is group and n in self.offsets]
                # Only the kernels of a stage of blocks are sure to reach a block one after another.
                while finished and (stage.work == Work.BLOCKS or group is stage.groups[-1]):
                    free[size(finished[-1].shape)].append(self.offsets[finished.pop()])
        return used
