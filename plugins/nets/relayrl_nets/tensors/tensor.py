"""A tensor that records a subset of torch's methods, under the same names and with the same meanings.

The file is long because the subset is one class.
"""

import itertools
import math
import numbers
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from relayrl_nets.tensors import axes, nodes
from relayrl_nets.tensors.axes import ROW_DIMENSION, Unrecordable, has_rows, node_shape
from relayrl_nets.tensors.nodes import Node

Kind = Literal["bool", "long", "float"]
Dims = int | Sequence[int] | None
Flag = bool  # Within `Recorded`, the names `bool` and `float` are methods, so annotations use these.
Number = float
_KINDS: tuple[Kind, ...] = ("bool", "long", "float")
FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""By name, the recorded functions that are not methods. `functions.py` adds them."""


class Ranked(NamedTuple):
    values: "Recorded"
    indices: "Recorded"


def _unary(operator: str, kind: Kind | None = "float") -> Callable[["Recorded"], "Recorded"]:
    return lambda self: elementwise(operator, self, kind=kind)


def _binary(
    operator: str, kind: Kind | None = None, *, flip: bool = False
) -> Callable[[Any, Any], "Recorded"]:
    return lambda a, b: elementwise(operator, *((b, a) if flip else (a, b)), kind=kind)


def _logical(operator: str) -> Callable[[Any, Any], "Recorded"]:
    def method(a: Any, b: Any) -> "Recorded":
        if {as_recorded(a).kind, as_recorded(b).kind} != {"bool"}:
            raise Unrecordable("a bitwise operation on numbers")
        return elementwise(operator, a, b)

    return method


def _listed(sizes: tuple[Any, ...]) -> Sequence[Any]:
    """torch takes a shape as several arguments, or as one."""
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes


class Recorded:
    """Its rows, if it has any, are its first dimension. What it cannot do raises `Unrecordable`."""

    __array_ufunc__ = None  # NumPy would otherwise make an array of tensors.

    def __init__(self, node: Node, shape: Sequence[Any], kind: Kind = "float") -> None:
        grad_enabled = getattr(sys.modules.get("torch"), "is_grad_enabled", None)
        if grad_enabled and not grad_enabled():
            node = nodes.each("Detach", node)
        self.node = nodes.reshape(node, node_shape(shape))
        self.shape, self.ndim, self.kind = tuple(shape), len(shape), kind

    def __getattr__(self, name: str) -> NoReturn:
        raise (AttributeError if name.startswith("_") else Unrecordable)(f"Tensor.{name}")

    def __bool__(self) -> NoReturn:
        raise Unrecordable("a tensor's value in Python code")

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Any:
        return iter(self.unbind())

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Lets a loss that imports torch write `torch.minimum(a, b)` for `a.minimum(b)`."""
        name, kwargs = function.__name__, kwargs or {}
        if name in FUNCTIONS:
            return FUNCTIONS[name](*args, **kwargs)
        if name not in vars(Recorded) or not isinstance(args[0], Recorded):
            raise Unrecordable(f"torch.{name}")
        # torch.nn.functional passes on its own defaults, which our methods do not take.
        given = {
            k: v
            for k, v in kwargs.items()
            if k != "_stacklevel" and not (k in ("dtype", "inplace") and not v)
        }
        return getattr(args[0], name)(*args[1:], **given)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    # Each element

    __radd__ = _binary("Add", flip=True)
    __rsub__ = _binary("Sub", flip=True)
    __rmul__ = _binary("Mul", flip=True)
    __rtruediv__ = _binary("Div", "float", flip=True)
    sub = __sub__ = _binary("Sub")
    mul = __mul__ = _binary("Mul")
    div = __truediv__ = _binary("Div", "float")
    minimum, maximum = _binary("Min"), _binary("Max")
    neg = __neg__ = _unary("Neg", None)
    abs = __abs__ = _unary("Abs", None)
    square, sign, relu = _unary("Square", None), _unary("Sign", None), _unary("Relu", None)
    floor, ceil = _unary("Floor", None), _unary("Ceil", None)
    exp, log, sqrt = _unary("Exp"), _unary("Log"), _unary("Sqrt")
    tanh, sigmoid, erf = _unary("Tanh"), _unary("Sigmoid"), _unary("Erf")
    lt = __lt__ = _binary("Less", "bool")
    le = __le__ = _binary("LessOrEqual", "bool")
    gt = __gt__ = _binary("Less", "bool", flip=True)
    ge = __ge__ = _binary("LessOrEqual", "bool", flip=True)
    eq = __eq__ = _binary("Equal", "bool")  # type: ignore[assignment]
    __and__, __or__ = _logical("Min"), _logical("Max")

    def __add__(self, other: Any) -> "Recorded":
        if type(other) is int and not other and self.kind != "bool":
            return self
        return elementwise("Max" if self.kind == as_recorded(other).kind == "bool" else "Add", self, other)

    def __ne__(self, other: Any) -> "Recorded":  # type: ignore[override]
        return ~self.eq(other)

    def __invert__(self) -> "Recorded":
        if self.kind != "bool":
            raise Unrecordable("a bitwise operation on numbers")
        return elementwise("Not", self)

    def __pow__(self, exponent: Number) -> "Recorded":
        if isinstance(exponent, Recorded) or not exponent:
            raise Unrecordable("pow with a tensor or 0 as exponent")
        return self.square() if exponent == 2 else elementwise("Pow", self, exponent)

    add, ne, pow = __add__, __ne__, __pow__

    def clamp(self, min: Any = None, max: Any = None) -> "Recorded":
        kind = _widest(self, *(bound for bound in (min, max) if bound is not None))
        bounds = (-math.inf if min is None else min, math.inf if max is None else max)
        return elementwise("Clip", self, *bounds, kind=kind)

    clip = clamp

    def clamp_min(self, min: Any) -> "Recorded":
        return self.clamp(min=min)

    def clamp_max(self, max: Any) -> "Recorded":
        return self.clamp(max=max)

    def where(self, condition: "Recorded", other: Any) -> "Recorded":
        return elementwise("Where", condition, self, other)

    def masked_fill(self, mask: "Recorded", value: Any) -> "Recorded":
        return elementwise("Where", mask, value, self, kind=self.kind)

    def detach(self) -> "Recorded":
        return elementwise("Detach", self)

    def clone(self) -> "Recorded":
        return self

    contiguous = clone

    def float(self) -> "Recorded":
        return Recorded(self.node, self.shape)

    def long(self) -> "Recorded":
        whole = nodes.each("Truncate", self.node) if self.kind == "float" else self.node
        return Recorded(whole, self.shape, "long")

    def bool(self) -> "Recorded":
        return self if self.kind == "bool" else self != 0

    def new_tensor(self, data: Any) -> "Recorded":
        array = np.array(data, np.float32)
        result = Recorded(nodes.constant(array), array.shape)
        return result if self.kind == "float" else getattr(result, self.kind)()

    # Along dimensions

    def _reduce(self, operator: str, dim: Dims, keepdim: Flag, kind: Kind) -> "Recorded":
        chosen = self._dims(dim)
        node = nodes.reduce(operator, self.node, [axes.node_axis(self.shape, d) for d in chosen])
        shape = [1 if d in chosen else n for d, n in enumerate(self.shape) if keepdim or d not in chosen]
        return Recorded(node, shape, kind)

    def _dims(self, dim: Dims) -> list[int]:
        listed = [dim] if isinstance(dim, int) else dim or range(self.ndim)
        return [axes.dimension(self.shape, d) for d in listed]

    def _count(self, dim: Dims) -> tuple[int, Flag]:
        """How many features lie along `dim`, and whether the rows do too."""
        lengths = [self.shape[d] for d in self._dims(dim)]
        features = [length for length in lengths if length is not ROW_DIMENSION]
        return math.prod(features), len(features) < len(lengths)

    def sum(self, dim: Dims = None, keepdim: Flag = False) -> "Recorded":
        return self._reduce("ReduceSum", dim, keepdim, _widest(self, 0))

    def mean(self, dim: Dims = None, keepdim: Flag = False) -> "Recorded":
        total, (features, rows) = self.sum(dim, keepdim), self._count(dim)
        total = total * Recorded(nodes.ONE_ROW, ()) if rows else total
        return total if features == 1 else total * (1 / features)

    def var(self, dim: Dims = None, *, keepdim: Flag = False, correction: int = 1) -> "Recorded":
        if isinstance(dim, Flag):
            raise Unrecordable("var or std with `unbiased`")
        features, rows = self._count(dim)
        count = features * Recorded(nodes.ROW_COUNT, ()) if rows else features
        return (self - self.mean(dim, keepdim=True)).square().sum(dim, keepdim) / (count - correction)

    def std(self, dim: Dims = None, *, keepdim: Flag = False, correction: int = 1) -> "Recorded":
        return self.var(dim, keepdim=keepdim, correction=correction).sqrt()

    def amax(self, dim: Dims = None, keepdim: Flag = False) -> "Recorded":
        return self._reduce("ReduceMax", dim, keepdim, self.kind)

    def amin(self, dim: Dims = None, keepdim: Flag = False) -> "Recorded":
        return self._reduce("ReduceMin", dim, keepdim, self.kind)

    def _place(self, operator: str, dim: int, keepdim: Flag) -> "Recorded":
        axis = axes.feature_axis(self.shape, dim, operator.lower())
        node = Node(operator, (self.node,), nodes.resized(self.node.shape, axis, 1), {"axis": axis})
        place = Recorded(node, nodes.resized(self.shape, axes.dimension(self.shape, dim), 1), "long")
        return place if keepdim else place.squeeze(dim)

    def argmax(self, dim: int, keepdim: Flag = False) -> "Recorded":
        return self._place("ArgMax", dim, keepdim)

    def argmin(self, dim: int, keepdim: Flag = False) -> "Recorded":
        return self._place("ArgMin", dim, keepdim)

    def _extreme(self, name: str, dim: Any, keepdim: Flag) -> Any:
        if dim is None or isinstance(dim, Recorded):
            return (
                self._reduce(f"Reduce{name}", None, False, self.kind)
                if dim is None
                else elementwise(name, self, dim)
            )
        place = self._place(f"Arg{name}", dim, True)
        return Ranked(*(each if keepdim else each.squeeze(dim) for each in (self.gather(dim, place), place)))

    def max(self, dim: Any = None, keepdim: Flag = False) -> Any:
        return self._extreme("Max", dim, keepdim)

    def min(self, dim: Any = None, keepdim: Flag = False) -> Any:
        return self._extreme("Min", dim, keepdim)

    def logsumexp(self, dim: Dims, keepdim: Flag = False) -> "Recorded":
        highest = self.amax(dim, keepdim=True).detach()
        highest = highest.masked_fill(highest.abs() == math.inf, 0)  # An infinity minus itself is NaN.
        total = (self - highest).exp().sum(dim, keepdim)
        return total.log() + highest.reshape(total.shape)

    def log_softmax(self, dim: int) -> "Recorded":
        shifted = self - self.amax(dim, keepdim=True).detach()
        return shifted - shifted.exp().sum(dim, keepdim=True).log()

    def softmax(self, dim: int) -> "Recorded":
        return self.log_softmax(dim).exp()

    def gather(self, dim: int, index: "Recorded") -> "Recorded":
        axis = axes.feature_axis(self.shape, dim, "gather")
        if nodes.resized(index.node.shape, axis, 0) != nodes.resized(self.node.shape, axis, 0):
            raise Unrecordable("gather with an index whose other dimensions are not the tensor's")
        node = Node("GatherElements", (self.node, index.node), index.node.shape, {"axis": axis})
        return Recorded(node, index.shape, self.kind)

    def argsort(self, dim: int = -1, descending: Flag = False) -> "Recorded":
        attributes = {"axis": axes.feature_axis(self.shape, dim, "sort"), "largest": int(descending)}
        return Recorded(Node("TopK", (self.node,), self.node.shape, attributes), self.shape, "long")

    def sort(self, dim: int = -1, descending: Flag = False) -> Ranked:
        order = self.argsort(dim, descending)
        return Ranked(self.gather(dim, order), order)

    def __matmul__(self, other: "Recorded") -> "Recorded":
        if self.ndim != 2 or has_rows(other.shape) or other.ndim not in (1, 2):
            raise Unrecordable("a product of other tensors than a matrix and one without rows")
        right = nodes.reshape(other.node, (other.shape[0], other.shape[1] if other.ndim == 2 else 1))
        if has_rows(self.shape):
            node = nodes.product(nodes.transpose(right), self.node)
        else:
            node = nodes.product(nodes.reshape(self.node, self.shape), right)
        return Recorded(node, (self.shape[0], *other.shape[1:]))

    matmul = __matmul__

    # Shapes

    def reshape(self, *shape: Any) -> "Recorded":
        return Recorded(self.node, axes.resolve(self.shape, _listed(shape)), self.kind)

    view = reshape

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> "Recorded":
        start, end = (axes.dimension(self.shape, dim) for dim in (start_dim, end_dim))
        return self.reshape(*self.shape[:start], -1, *self.shape[end + 1 :])

    def unsqueeze(self, dim: int) -> "Recorded":
        place = range(self.ndim + 1)[dim]
        return Recorded(self.node, (*self.shape[:place], 1, *self.shape[place:]), self.kind)

    def squeeze(self, dim: Dims = None) -> "Recorded":
        chosen = self._dims(dim)
        kept = [n for d, n in enumerate(self.shape) if d not in chosen or n is ROW_DIMENSION or n != 1]
        return Recorded(self.node, kept, self.kind)

    def expand(self, *sizes: Any) -> "Recorded":
        shape = axes.broadcast([self.shape, [n if n is ROW_DIMENSION else abs(n) for n in _listed(sizes)]])
        return Recorded(nodes.expand(self._within(shape), node_shape(shape)), shape, self.kind)

    def expand_as(self, other: "Recorded") -> "Recorded":
        return self.expand(other.shape)

    def _within(self, shape: Sequence[Any]) -> Node:
        """Its node, ready to be broadcast to `shape`."""
        if has_rows(shape) and not has_rows(self.shape) and self.ndim == len(shape):
            return nodes.reshape(self.node, node_shape(self.shape[1:]))
        return self.node

    def permute(self, *dims: Any) -> "Recorded":
        shape = [self.shape[dim] for dim in _listed(dims)]
        node_shape(shape)  # Refuses to move the rows.
        order = [axes.node_axis(self.shape, dim) for dim in _listed(dims)[has_rows(shape) :]] or [0]
        return Recorded(nodes.transpose(self.node, [*order, len(order)]), shape, self.kind)

    def transpose(self, dim0: int, dim1: int) -> "Recorded":
        order = list(range(self.ndim))
        order[dim0], order[dim1] = order[dim1], order[dim0]
        return self.permute(order)

    @property
    def T(self) -> "Recorded":
        return self.permute(list(range(self.ndim))[::-1])

    def narrow(self, dim: int, start: int, length: int) -> "Recorded":
        axis, start = axes.feature_axis(self.shape, dim, "slicing"), start % self.shape[dim]
        shape = nodes.resized(self.shape, axes.dimension(self.shape, dim), length)
        return Recorded(nodes.cut(self.node, axis, start, start + length), shape, self.kind)

    def split(self, split_size: int | Sequence[int], dim: int = 0) -> tuple["Recorded", ...]:
        total = int(self.shape[dim])
        if isinstance(split_size, int):
            split_size = [min(split_size, total - start) for start in range(0, total, split_size)]
        starts = itertools.accumulate(split_size, initial=0)
        return tuple(
            self.narrow(dim, start, length) for start, length in zip(starts, split_size, strict=False)
        )

    def chunk(self, chunks: int, dim: int = 0) -> tuple["Recorded", ...]:
        return self.split(-(-int(self.shape[dim]) // chunks), dim)

    def unbind(self, dim: int = 0) -> tuple["Recorded", ...]:
        return tuple(part.squeeze(dim) for part in self.split(1, dim))

    def __getitem__(self, key: Any) -> "Recorded":
        keys = key if isinstance(key, tuple) else (key,)
        result, dim = self, 0
        for each in keys:
            if each is Ellipsis:
                dim += self.ndim - sum(k is not None and k is not Ellipsis for k in keys)
            elif each is None:
                result, dim = result.unsqueeze(dim), dim + 1
            elif isinstance(each, slice) and each.step in (None, 1):
                if each != slice(None):
                    span = range(result.shape[dim])[each]
                    result = result.narrow(dim, span.start, len(span))
                dim += 1
            elif isinstance(each, numbers.Integral) and not isinstance(each, Flag):
                result = result.narrow(dim, range(result.shape[dim])[each], 1).squeeze(dim)
            else:
                raise Unrecordable("an index that is no integer, plain slice, None or ...")
        return result


def as_recorded(value: Any) -> Recorded:
    if isinstance(value, Recorded):
        return value
    if not isinstance(value, numbers.Real):
        # It might be random, or change between steps, and a recording would freeze it.
        raise Unrecordable(f"a {type(value).__name__} that is no argument of the step")
    kind: Kind = (
        "bool" if isinstance(value, bool) else "long" if isinstance(value, numbers.Integral) else "float"
    )
    return Recorded(nodes.constant(float(value)), (), kind)


def _widest(*values: Any) -> Kind:
    return max((as_recorded(value).kind for value in values), key=_KINDS.index)


def elementwise(operator: str, *operands: Any, kind: Kind | None = None) -> Recorded:
    """The result's kind is the widest of the operands', unless given."""
    tensors = [as_recorded(operand) for operand in operands]
    shape = axes.broadcast([tensor.shape for tensor in tensors])
    node = nodes.each(operator, *(tensor._within(shape) for tensor in tensors))
    return Recorded(node, shape, kind or _widest(*tensors))
