"""What torch has only as functions. Each takes the tensors of either engine."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from relayrl_nets.tensors import axes, nodes
from relayrl_nets.tensors.axes import Unrecordable
from relayrl_nets.tensors.shapeless import Shapeless
from relayrl_nets.tensors.tensor import FUNCTIONS, Recorded, elementwise

Tensor: TypeAlias = Any
"""A `torch.Tensor`, or the recording that stands for one under the `compiled` engine."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _like_torch(module: str) -> Callable[[_Function], _Function]:
    """Decorates a function of recorded tensors. Real tensors go to the function of the same name in `module`."""

    def decorate(record: _Function) -> _Function:
        FUNCTIONS[record.__name__] = record

        @functools.wraps(record)
        def function(first: Any, *args: Any, **kwargs: Any) -> Any:
            tensor = first[0] if isinstance(first, list | tuple) else first
            if isinstance(tensor, Recorded):
                return record(first, *args, **kwargs)
            if isinstance(tensor, Shapeless):
                return tensor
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
def elu(input: Tensor) -> Tensor:
    """exp(input) - 1 below zero. As one operator, it is fused into a layer, and its gradient needs only its result."""
    return elementwise("Elu", input, kind="float")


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
