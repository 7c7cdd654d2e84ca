"""What torch has only as functions. Each takes the tensors of either engine."""

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from relayrl_nets.tensors import axes, nodes
from relayrl_nets.tensors.axes import Unrecordable
from relayrl_nets.tensors.tensor import Recorded, elementwise

Tensor: TypeAlias = Any
"""A `torch.Tensor`, or the recording that stands for one under the `compiled` engine."""

_Function = TypeVar("_Function", bound=Callable[..., Any])
_RECORDERS: dict[str, Callable[..., Any]] = {}


def _like_torch(module: str) -> Callable[[_Function], _Function]:
    """The function records. For real tensors, that of the same name in `module` is called."""

    def decorate(record: _Function) -> _Function:
        _RECORDERS[record.__name__] = record

        @functools.wraps(record)
        def function(first: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(first[0] if isinstance(first, list | tuple) else first, Recorded):
                return record(first, *args, **kwargs)
            return getattr(importlib.import_module(module), record.__name__)(first, *args, **kwargs)

        return cast(_Function, function)

    return decorate


@_like_torch("torch")
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors along a dimension that they have."""
    shape, kinds = tensors[0].shape, {tensor.kind for tensor in tensors}
    node = nodes.join([tensor.node for tensor in tensors], axes.feature_axis(shape, dim, "joining"))
    joined = nodes.resized(shape, axes.dimension(shape, dim), sum(tensor.shape[dim] for tensor in tensors))
    return Recorded(node, joined, kinds.pop() if len(kinds) == 1 else "float" if "float" in kinds else "long")


@_like_torch("torch")
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors along a new dimension."""
    return cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


@_like_torch("torch")
def where(condition: Tensor, input: Tensor, other: Tensor) -> Tensor:
    return elementwise("Where", condition, input, other)


@_like_torch("torch.nn.functional")
def softplus(input: Tensor) -> Tensor:
    """log(1 + exp(input)), which stays finite."""
    return elementwise("Softplus", input, kind="float")


@_like_torch("torch.nn.functional")
def linear(input: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if input.ndim != 2 or not axes.has_rows(input.shape):
        raise Unrecordable("a linear layer on another input than [rows, features]")
    node = nodes.product(nodes.reshape(weight.node, weight.shape), input.node, bias.node)
    return Recorded(node, (input.shape[0], weight.shape[0]))


@_like_torch("torch.nn.functional")
def layer_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    """Ba et al. 2016, arXiv:1607.06450."""
    dims = list(range(-len(normalized_shape), 0))
    centred = input - input.mean(dims, keepdim=True)
    return centred * (1 / (centred.square().mean(dims, keepdim=True) + eps).sqrt()) * weight + bias


def record_torch_function(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """For a loss that imports torch, and writes `torch.minimum(a, b)` for `a.minimum(b)`."""
    if name in _RECORDERS:
        return _RECORDERS[name](*args, **kwargs)
    if name not in vars(Recorded) or not isinstance(args[0], Recorded):
        raise Unrecordable(f"torch.{name}")
    # torch.nn.functional passes on its defaults.
    given = {
        k: v for k, v in kwargs.items() if k != "_stacklevel" and not (k in ("dtype", "inplace") and not v)
    }
    return getattr(args[0], name)(*args[1:], **given)
