"""What may follow a hidden layer: on tensors of either engine, and as ONNX nodes."""

import math
from collections.abc import Callable

import numpy as np

from relayrl_nets.graph import Graph
from relayrl_nets.tensors.functions import Tensor

_LEAK = 0.01
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": lambda x: x.tanh(),
    "relu": lambda x: x.relu(),
    "elu": lambda x: x.relu() + (x.clamp(max=0).exp() - 1),
    "gelu": lambda x: 0.5 * x * (1 + (x * math.sqrt(0.5)).erf()),
    "silu": lambda x: x * x.sigmoid(),
    "leaky_relu": lambda x: _LEAK * x + (1 - _LEAK) * x.relu(),
}
OPERATORS = {"tanh": "Tanh", "relu": "Relu", "elu": "Elu", "leaky_relu": "LeakyRelu"}


def add_activation(graph: Graph, name: str, value: str) -> str:
    """Adds the nodes of a `NetworkConfig.activation`, and returns the result's name."""
    if name in OPERATORS:
        return graph.node(OPERATORS[name], value)
    if name == "silu":
        return graph.node("Mul", value, graph.node("Sigmoid", value))
    root, half = graph.constant(math.sqrt(0.5), np.float32), graph.constant(0.5, np.float32)
    share = graph.node(
        "Add", graph.node("Mul", graph.node("Erf", graph.node("Mul", value, root)), half), half
    )
    return graph.node("Mul", value, share)
