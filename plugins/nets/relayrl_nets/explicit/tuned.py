"""An MLP for a `Kernel`'s function. The toolkit records its layers and differentiates them."""

from relayrl_nets.arrays import Floats
from relayrl_nets.explicit.symbols import Symbol
from relayrl_nets.networks.mlp import Mlp
from relayrl_nets.networks.network import Network
from relayrl_nets.tensors import nodes
from relayrl_nets.tensors.axes import ROW_DIMENSION, node_shape
from relayrl_nets.tensors.gradients import gradients
from relayrl_nets.tensors.tensor import Recorded
from relayrl_nets.weights.parameters import Parameters


class Pass:
    """One forward pass. A `delta` is a loss's gradient by its `outputs`."""

    def __init__(self, mlp: Mlp, weights: dict[str, Recorded], inputs: Symbol) -> None:
        self._weights, self._inputs = weights, nodes.each("Detach", inputs.node)
        self.outputs = Symbol(
            mlp(weights.__getitem__, Recorded(self._inputs, (ROW_DIMENSION, mlp.inputs))).node
        )

    def gradients(self, delta: Symbol) -> dict[str, Symbol]:
        """By parameter name, summed over the rows."""
        found = gradients(self.outputs.node, {weight.node for weight in self._weights.values()}, delta.node)
        return {
            name: Symbol(nodes.reshape(found[w.node], w.node.shape[:2])) for name, w in self._weights.items()
        }

    def input_gradient(self, delta: Symbol) -> Symbol:
        return Symbol(gradients(self.outputs.node, {self._inputs}, delta.node)[self._inputs])


class TunedMlp:
    def __init__(self, mlp: Mlp, parameters: Parameters) -> None:
        self._mlp, self._network = mlp, Network(mlp.name, None, mlp, parameters)
        arrays = {key: parameters[key] for layer in mlp.layers for key in layer.keys}
        self._weights = {
            key: Recorded(nodes.watching(a, node_shape(a.shape)), a.shape) for key, a in arrays.items()
        }

    def forward(self, inputs: Symbol) -> Pass:
        """For a `Kernel`'s function."""
        return Pass(self._mlp, self._weights, inputs)

    def predict(self, inputs: Floats) -> Floats:
        """From NumPy to NumPy: [rows, inputs] to [rows, outputs]."""
        return self._network.predict(inputs)
