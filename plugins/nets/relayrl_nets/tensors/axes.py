"""How a tensor's dimensions, which have the rows first, lie in its node, which has them last."""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

from relayrl_nets.tensors.nodes import ROWS, Shape


class Unrecordable(TypeError):
    """What torch can do, but a recorded tensor cannot. Its text names that thing."""

    minibatch: Any
    """The one for which the step was being recorded."""


class RowCount:
    """`shape[0]` of a tensor with rows. It is unknown while recording, so it only serves in other shapes."""

    def __repr__(self) -> str:
        return "rows"

    def __eq__(self, other: object) -> bool:
        return other is self or self.__index__()

    def __hash__(self) -> int:
        return 0

    def __index__(self) -> NoReturn:
        raise Unrecordable("the number of rows as a number")

    __bool__ = __index__


ROW_DIMENSION: Any = RowCount()


def has_rows(shape: Sequence[Any]) -> bool:
    return bool(shape) and shape[0] is ROW_DIMENSION


def node_shape(shape: Sequence[Any]) -> Shape:
    """The features, or a 1 for none, and then the rows, or a 1 for none."""
    features = tuple(shape[has_rows(shape) :])
    if any(length is ROW_DIMENSION for length in features):
        raise Unrecordable("a tensor whose rows are not its first dimension")
    if 0 in features:
        raise Unrecordable("an empty tensor")
    return (*(features or (1,)), ROWS if has_rows(shape) else 1)


def dimension(shape: Sequence[Any], dim: int) -> int:
    """`dim`, counted from the front."""
    return range(len(shape))[dim]


def node_axis(shape: Sequence[Any], dim: int) -> int:
    return range(len(node_shape(shape)))[dimension(shape, dim) - has_rows(shape)]


def feature_axis(shape: Sequence[Any], dim: int, method: str) -> int:
    if shape[dim] is ROW_DIMENSION:
        raise Unrecordable(f"{method} along the rows")
    return node_axis(shape, dim)


def broadcast(shapes: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
    rank = max(map(len, shapes))
    result = []
    for lengths in zip(*((*[1] * (rank - len(shape)), *shape) for shape in shapes), strict=True):
        choices = {n for n in lengths if n is ROW_DIMENSION or n != 1} or {1}
        if len(choices) > 1:
            raise Unrecordable(f"broadcasting of the shapes {' and '.join(str(list(s)) for s in shapes)}")
        result.append(choices.pop())
    return tuple(result)


def resolve(shape: Sequence[Any], wanted: Sequence[Any]) -> tuple[Any, ...]:
    """The shape that `reshape` gives, with any -1 worked out."""
    size = math.prod(shape[has_rows(shape) :])
    rest = list(wanted)
    if has_rows(shape):
        first = rest.pop(0) if rest else None
        if first is not ROW_DIMENSION and (first != -1 or math.prod(rest) != size):
            raise Unrecordable("a reshape that mixes the rows with other dimensions")
    if -1 in rest:
        rest[rest.index(-1)] = size // -math.prod(rest)
    return (*shape[: has_rows(shape)], *rest)
