"""Decides what each program of a gradient step works out, and how two threads can share it.

A step has a *phase* for each time that it moves weights. A phase's work can be shared by its independent
branches, such as a policy and a value network, or else by the minibatch's rows.
"""

import math
from collections.abc import Callable, Sequence

import attrs

from relayrl_nets.tensors import nodes
from relayrl_nets.tensors.nodes import ROWS, UNWEIGHTED, Node

SHARE = nodes.placeholder((1, 1))
"""The share of the minibatch's rows that a program is working on."""

_LINEAR = {"Add", "Sub", "Neg", "Concat", "Reshape", "Slice", "Transpose", "ReduceSum", "Detach"}
_LEAST_BRANCH = 0.3


@attrs.frozen(eq=False)
class Phase:
    number: int
    results: list[Node]
    """What the step wants of it, and what later phases do."""

    def given(self, node: Node) -> bool:
        """Whether an earlier phase has worked `node` out. What depends on no weight is worked out again."""
        return UNWEIGHTED < node.phase < self.number and not _is_input(node)

    def work(self, results: Sequence[Node]) -> list[Node]:
        return [n for n in nodes.ordered(results, self.given) if n.operands and not self.given(n)]

    def cost(self, results: Sequence[Node]) -> int:
        """Multiplications for each row."""
        products = [node for node in self.work(results) if node.operator == "Gemm"]
        sizes = [math.prod(node.shape) * node.operands[0].shape[1] for node in products]
        return -sum(size for size in sizes if size < 0)  # ROWS is -1.

    def branches(self) -> list[list[Node]]:
        """The results in two groups that share no work and cost about the same, the dearer first, or in one."""
        groups: list[tuple[list[Node], set[Node]]] = []
        for result in self.results:
            members, work = [result], {node for node in self.work([result]) if node.phase != UNWEIGHTED}
            for group in [group for group in groups if not work.isdisjoint(group[1])]:
                groups = [other for other in groups if other is not group]
                members, work = group[0] + members, group[1] | work
            groups.append((members, work))
        halves: list[list[Node]] = [[], []]
        for members, _ in sorted(groups, key=lambda group: -self.cost(group[0])):
            min(halves, key=self.cost).extend(members)
        halves.sort(key=self.cost, reverse=True)
        return halves if self.cost(halves[1]) > _LEAST_BRANCH * self.cost(self.results) else [self.results]


def _is_input(node: Node) -> bool:
    return (node.operands[0] if node.operator == "Reshape" else node).operator == "Input"


def find_phases(results: Sequence[Node]) -> list[Phase]:
    """Each node is worked out while the weights are as they were when the step read them."""
    phases: dict[int, Phase] = {}

    def want(node: Node) -> None:
        number = max(node.phase, 0)
        if node not in (wanted := phases.setdefault(number, Phase(number, [])).results):
            wanted.append(node)

    for result in results:
        want(result)
    for node in nodes.ordered(results):
        for operand in node.operands:
            if Phase(node.phase, []).given(operand):
                want(operand)
    return [phases[number] for number in sorted(phases)]


def by_parts(results: Sequence[Node], given: Callable[[Node], bool]) -> list[Node] | None:
    """The results as they must be worked out on a part of the rows. None if rows depend on one another.

    A result without rows is then the sum of the parts' results.
    """
    sums: dict[Node, Node] = {}

    def addend(node: Node) -> Node:
        return sums.get(node) or nodes.each("Mul", node, SHARE)

    for node in nodes.ordered(results, given):
        summed = [operand in sums for operand in node.operands]
        if given(node) or (ROWS in node.shape and not any(summed)):
            continue
        if any(ROWS in operand.shape for operand in node.operands):
            if any(summed) or node.operator not in ("ReduceSum", "Gemm") or len(node.operands) > 2:
                return None
            sums[node] = node
        elif not any(summed):
            continue
        elif node.operator in _LINEAR:
            sums[node] = attrs.evolve(node, operands=tuple(map(addend, node.operands)))
        elif (node.operator == "Mul" and not all(summed)) or (node.operator == "Div" and not summed[1]):
            sums[node] = attrs.evolve(node, operands=tuple(sums.get(each, each) for each in node.operands))
        else:
            return None
    return [result if ROWS in result.shape else addend(result) for result in results]
