"""Matrices [features, rows] that record what is done with them, for a gradient that is written out."""

from collections.abc import Sequence

import attrs
import numpy as np

from relayrl_nets.arrays import Floats
from relayrl_nets.networks.distributions import MASKED
from relayrl_nets.tensors import nodes
from relayrl_nets.tensors.nodes import Node


@attrs.frozen(eq=False, repr=False)
class Symbol:
    """Stands for a float32 matrix, as a rule [features, rows]. Numbers and axes of 1 broadcast.

    Besides its methods it has `+ - * / @`, `<=` (which gives 1 or 0) and slices of its features.
    """

    node: Node

    __array_ufunc__ = None  # NumPy would otherwise make an array of symbols.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.node.shape

    @staticmethod
    def watching(array: Floats) -> "Symbol":
        """Whatever the contiguous `array` holds when the kernel runs. A vector becomes a column."""
        if not (isinstance(array, np.ndarray) and array.dtype == np.float32 and array.flags.c_contiguous):
            raise TypeError("A symbol watches a contiguous float32 array, such as a parameter on the CPU.")
        return Symbol(nodes.watching(array, (len(array), 1) if array.ndim == 1 else array.shape))

    @staticmethod
    def join(parts: Sequence["Symbol"]) -> "Symbol":
        """The parts' features, one after another."""
        return Symbol(nodes.join([part.node for part in parts], 0))

    def __bool__(self) -> bool:
        raise TypeError("A symbol has no value to branch on. Multiply by a comparison instead.")

    def __getitem__(self, features: slice) -> "Symbol":
        chosen = range(self.shape[0])[features]
        if chosen.step == 1:
            return Symbol(nodes.cut(self.node, 0, chosen.start, chosen.start + len(chosen)))
        return Symbol.join([self[index : index + 1] for index in chosen])

    def __add__(self, other: "Symbol | float") -> "Symbol":
        return _each("Add", self, other)

    def __sub__(self, other: "Symbol | float") -> "Symbol":
        return _each("Sub", self, other)

    def __rsub__(self, other: float) -> "Symbol":
        return _each("Sub", other, self)

    def __mul__(self, other: "Symbol | float") -> "Symbol":
        return _each("Mul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: "Symbol | float") -> "Symbol":
        return _each("Div", self, other)

    def __rtruediv__(self, other: float) -> "Symbol":
        return _each("Div", other, self)

    def __neg__(self) -> "Symbol":
        return _each("Neg", self)

    def __le__(self, other: "Symbol | float") -> "Symbol":
        return _each("LessOrEqual", self, other)

    def __matmul__(self, other: "Symbol") -> "Symbol":
        return Symbol(nodes.product(self.node, other.node))

    @property
    def T(self) -> "Symbol":
        return Symbol(nodes.transpose(self.node))

    def abs(self) -> "Symbol":
        return _each("Abs", self)

    def exp(self) -> "Symbol":
        return _each("Exp", self)

    def log(self) -> "Symbol":
        return _each("Log", self)

    def sqrt(self) -> "Symbol":
        return _each("Sqrt", self)

    def tanh(self) -> "Symbol":
        return _each("Tanh", self)

    def minimum(self, other: "Symbol | float") -> "Symbol":
        return _each("Min", self, other)

    def maximum(self, other: "Symbol | float") -> "Symbol":
        return _each("Max", self, other)

    def sum(self) -> "Symbol":
        """Over the features: [1, rows]."""
        return Symbol(nodes.reduce("ReduceSum", self.node, [0]))

    def sum_rows(self) -> "Symbol":
        """Over the rows: [features, 1], as a gradient is."""
        return Symbol(nodes.reduce("ReduceSum", self.node, [1]))

    def log_softmax(self, allowed: "Symbol | None" = None) -> "Symbol":
        """Over the features. Where `allowed` is 0 the result is very low, but finite."""
        logits = self if allowed is None else _each("Where", allowed, self, MASKED)
        shifted = logits - Symbol(nodes.reduce("ReduceMax", logits.node, [0]))
        return shifted - shifted.exp().sum().log()


def _each(operator: str, *operands: Symbol | float) -> Symbol:
    if any(isinstance(operand, np.ndarray) for operand in operands):
        raise TypeError("An array cannot meet a symbol. Pass it to the kernel, or use Symbol.watching.")
    return Symbol(
        nodes.each(operator, *(each.node if isinstance(each, Symbol) else each for each in operands))
    )
