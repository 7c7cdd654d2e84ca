"""The operations that an MLP is made of, each on tensors of either engine and as ONNX nodes."""

import math
from collections.abc import Callable

import numpy as np

from relayrl_nets.graph import Graph
from relayrl_nets.tensors.functions import Tensor, elu, layer_norm, linear

_LEAK, _NORM_EPSILON = 0.01, 1e-5
ON_TENSORS: dict[str, Callable[..., Tensor]] = {
    "linear": linear,
    "layer_norm": lambda x, gain, shift: layer_norm(x, x.shape[-1:], gain, shift, _NORM_EPSILON),
    "tanh": lambda x: x.tanh(),
    "relu": lambda x: x.relu(),
    "elu": elu,
    "gelu": lambda x: 0.5 * x * (1 + (x * math.sqrt(0.5)).erf()),
    "silu": lambda x: x * x.sigmoid(),
    "leaky_relu": lambda x: _LEAK * x + (1 - _LEAK) * x.relu(),
}
ONNX_ACTIVATIONS = {"tanh": "Tanh", "relu": "Relu", "elu": "Elu", "leaky_relu": "LeakyRelu"}
"""The activations for which ONNX has an operator."""


def add_operation(graph: Graph, name: str, value: str, *weights: str) -> str:
    """Adds the nodes that do what `ON_TENSORS[name]` does, and returns the result's name."""
    if name == "linear":
        return graph.node("Gemm", value, *weights, transB=1)
    if name == "layer_norm":
        return graph.node("LayerNormalization", value, *weights, epsilon=_NORM_EPSILON)
    return add_activation(graph, name, value)


def add_activation(graph: Graph, name: str, value: str) -> str:
    """Adds the nodes of a `NetworkConfig.activation`, and returns the result's name."""
    if name in ONNX_ACTIVATIONS:
        return graph.node(ONNX_ACTIVATIONS[name], value)
    if name == "silu":
        return graph.node("Mul", value, graph.node("Sigmoid", value))
    root, half = graph.constant(math.sqrt(0.5), np.float32), graph.constant(0.5, np.float32)
    share = graph.node(
        "Add", graph.node("Mul", graph.node("Erf", graph.node("Mul", value, root)), half), half
    )
    return graph.node("Mul", value, share)
