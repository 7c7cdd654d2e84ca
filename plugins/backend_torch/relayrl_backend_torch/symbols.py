"""Matrices that record what is done with them, so that a `Kernel` can do it all in one call."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from relayrl_backend_torch.arrays import Floats

ROWS = -1
"""The length of the axis that has an entry for each row of a minibatch."""


@attrs.frozen(eq=False, repr=False)
class Symbol:
    """Stands for a float32 matrix, as a rule [features, rows]. Numbers and axes of 1 broadcast.

    Besides its methods it has `+ - * / @`, `<=` (which gives 1 or 0) and slices of its features.
    """

    _operator: str
    """ONNX's name for what made it."""
    _operands: tuple["Symbol", ...]
    shape: tuple[int, int]
    _attributes: Mapping[str, Any] = attrs.field(factory=dict)

    __array_ufunc__ = None  # NumPy would otherwise make an array of symbols.

    @staticmethod
    def watching(array: Floats) -> "Symbol":
        """Whatever the contiguous `array` holds when the kernel runs. A vector becomes a column."""
        if not (isinstance(array, np.ndarray) and array.dtype == np.float32 and array.flags.c_contiguous):
            raise TypeError(
                "A symbol watches a contiguous float32 array, such as a parameter of the tuned path."
            )
        matrix = array[:, None] if array.ndim == 1 else array
        return Symbol("Input", (), (len(matrix), matrix.shape[1]), {"array": matrix})

    @staticmethod
    def join(parts: Sequence["Symbol"]) -> "Symbol":
        """The parts' features, one after another."""
        shape = (sum(part.shape[0] for part in parts), parts[0].shape[1])
        return parts[0] if len(parts) == 1 else Symbol("Concat", tuple(parts), shape, {"axis": 0})

    def __bool__(self) -> bool:
        raise TypeError("A symbol has no value to branch on. Multiply by a comparison instead.")

    def __getitem__(self, features: slice) -> "Symbol":
        start, stop, step = features.indices(self.shape[0])
        if (start, stop, step) == (0, self.shape[0], 1):
            return self
        bounds = (_constant([n], np.int64) for n in (start, stop, 0, step))
        return Symbol("Slice", (self, *bounds), (len(range(start, stop, step)), self.shape[1]))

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
        return _each("Cast", _each("LessOrEqual", self, other), to=1)

    def __matmul__(self, other: "Symbol") -> "Symbol":
        return product(self, other)

    @property
    def T(self) -> "Symbol":
        return Symbol("Transpose", (self,), self.shape[::-1])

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
        # A product with ones runs along the rows, as the memory does.
        return self if self.shape[0] == 1 else _constant(np.ones((1, self.shape[0]))) @ self

    def sum_rows(self) -> "Symbol":
        """Over the rows: [features, 1], as a gradient is."""
        return Symbol("ReduceSum", (self, _constant([1], np.int64)), (self.shape[0], 1))

    def log_softmax(self, allowed: "Symbol | None" = None) -> "Symbol":
        """Over the features. Where `allowed` is 0 the result is very low, but finite."""
        logits = self if allowed is None else self * allowed + (1 - allowed) * MASKED
        shifted = logits - Symbol("ReduceMax", (logits, _constant([0], np.int64)), (1, self.shape[1]))
        return shifted - shifted.exp().sum().log()


MASKED = -1e9
"""The logit of what a mask forbids. Minus infinity would make an entropy term 0 * inf."""


def product(left: Symbol, right: Symbol, plus: Symbol | None = None) -> Symbol:
    """`left @ right + plus` as one operation, which also does any transposing."""
    if left.shape[1] != right.shape[0]:
        raise ValueError(f"Symbols of shapes {left.shape} and {right.shape} cannot be multiplied.")
    flipped = [side._operator == "Transpose" for side in (left, right)]
    sides = [side._operands[0] if flip else side for side, flip in zip((left, right), flipped, strict=True)]
    attributes = {"transA": int(flipped[0]), "transB": int(flipped[1])}
    shape = (left.shape[0], right.shape[1])
    return Symbol("Gemm", (*sides, *([] if plus is None else [plus])), shape, attributes)


def relu(values: Symbol) -> Symbol:
    return _each("Relu", values)


def relu_slope(outputs: Symbol) -> Symbol:
    """1 where ReLU gave more than 0, and else 0. A steep ramp is one pass, and a comparison with its cast two."""
    return _each("HardSigmoid", outputs, alpha=1e30, beta=0.0)


def _constant(value: Any, dtype: Any = np.float32) -> Symbol:
    array = np.array(value, dtype)
    return Symbol("Constant", (), (1, array.size), {"array": array})


def _each(operator: str, *operands: Symbol | float, **attributes: Any) -> Symbol:
    """An operation on each element."""
    if any(isinstance(operand, np.ndarray) for operand in operands):
        raise TypeError("An array cannot meet a symbol. Pass it to the kernel, or use Symbol.watching.")
    symbols = tuple(each if isinstance(each, Symbol) else _constant(each) for each in operands)
    heights, widths = ({symbol.shape[axis] for symbol in symbols} - {1} or {1} for axis in (0, 1))
    if len(heights) > 1 or len(widths) > 1:
        raise ValueError(f"Symbols of shapes {[symbol.shape for symbol in symbols]} do not broadcast.")
    return Symbol(operator, symbols, (heights.pop(), widths.pop()), attributes)
