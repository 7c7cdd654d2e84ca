"""Hands out a policy network as an ONNX model, and takes weights back from one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import onnx

from relayrl_core import Columns, ConfigError, Head, LiveWeights, Meaning, Model, Spaces
from relayrl_nets.arrays import Array, Floats
from relayrl_nets.export.outputs import finish_policy, network_outputs
from relayrl_nets.export.saved_policy import add_spread, describe_network, fold_normalizer, read_policy
from relayrl_nets.graph import Graph
from relayrl_nets.networks.distributions import LOG_STD_RANGE
from relayrl_nets.networks.encoder import PREFIX, Encoder
from relayrl_nets.networks.features import Features
from relayrl_nets.networks.mlp import Mlp
from relayrl_nets.networks.operations import add_operation
from relayrl_nets.recorded_actions import ActionUnits
from relayrl_nets.saved import check_shapes
from relayrl_nets.tensors.functions import Tensor, cat
from relayrl_nets.weights.parameters import Parameters

_BOUNDED = "bounded_means"
"""An initializer that marks a graph whose `gaussian` means pass through tanh."""


class Exporter:
    """The network `mlp` maps `features` to the head's logits, then its means.

    If `features` is an `Encoder`, its weights are those whose names start with the network's, and the model's
    spaces lack its privileged keys.
    A `squashed` head's network also gives log standard deviations, which the graph clamps to
    [-20, 2]. A `gaussian` head's are the parameter `NAME.log_std`, where NAME is the network's.
    With `bounded` its means pass through tanh. With `readout`, the network's outputs are multiplied by that matrix.
    """

    def __init__(
        self,
        spaces: Spaces,
        head: Head,
        features: Features | Encoder,
        mlp: Mlp,
        parameters: Parameters,
        *,
        agents: Sequence[str] = (),
        readout: Array | None = None,
        bounded: bool = False,
        noise_correlation: float = 0.0,
        distribution: Callable[[Columns], Floats | None] | None = None,
    ) -> None:
        self._readout, self.bounded, self._distribution = readout, bounded, distribution
        outputs = mlp.outputs if readout is None else readout.shape[1]
        encoder = features if isinstance(features, Encoder) else None
        inputs, seen = features.size, spaces
        if encoder:
            inputs, seen = encoder.policy_size, Spaces(encoder.layout.space, spaces.action)
        self._candidates = encoder.candidates if encoder else None
        if self._candidates and readout is not None:  # Every candidate has the same readout as the first.
            self._readout = readout[: mlp.outputs, :1]
            if not np.array_equal(np.kron(np.eye(head.logits), self._readout), readout):
                raise ValueError(
                    "With candidates, a readout must turn each one's outputs into its score alone."
                )
        if not self._candidates and (mlp.inputs, outputs) != (inputs, wanted := network_outputs(head)):
            raise ValueError(f"The network must map {inputs} inputs to {wanted} outputs.")
        self._spaces, self._head, self._front = spaces, head, features
        self._features = features.features if isinstance(features, Encoder) else features
        self._mlp, self._parameters = mlp, parameters
        self._last_layer = f"layer{len(mlp.layers) - 1}"
        self._log_std = f"{mlp.name}.log_std" if head.kind == "gaussian" and head.parameters else None
        self._memory, self._history = (encoder.memory, encoder.history) if encoder else (None, None)
        self._meaning = Meaning(
            spaces=seen,
            head=head.kind,
            agents=tuple(agents),
            noise_correlation=noise_correlation if head.parameters else 0.0,
            carry_size=encoder.carry_size if encoder else 0,
            history=self._history.length if self._history else 0,
        )
        self._models: dict[tuple[bool, bool, float], Model] = {}
        self._views = self._learned(parameters.arrays()) if parameters.compute.device == "cpu" else None

    def model(
        self,
        *,
        masked: bool = False,
        epsilon: float = 0.0,
        units: ActionUnits | None = None,
        least_correlation: float = 0.0,
    ) -> Model:
        """The present weights. With `masked`, the graph has the input `mask`.

        `units` are those that the network learned its actions in. The model has the head's.
        `least_correlation` raises this model's `noise_correlation` to that value.

        Each call overwrites the live weights of the model before, so that an actor keeps its
        session. `Model.snapshot` gives one that stays as it is.
        """
        correlation = max(
            self._meaning.noise_correlation, least_correlation if self._head.parameters else 0.0
        )
        if (key := (masked and bool(self._head.logits), self.bounded, correlation)) not in self._models:
            self._models[key] = self._build(key[0])
        model = self._models[key]
        assert model.live is not None
        live = model.live.arrays
        for name, value in (self._views or self._learned(self._parameters.arrays())).items():
            live[name][...] = value
        for name, value in self._features.weights().items():
            live[name][...] = value
        if units is not None:
            units.fold(live, self._last_layer)
        said = model.metadata.meaning
        assert said is not None
        if (epsilon, correlation) != (said.epsilon, said.noise_correlation):
            meaning = attrs.evolve(self._meaning, epsilon=epsilon, noise_correlation=correlation)
            self._models[key] = model = attrs.evolve(
                model, metadata=attrs.evolve(model.metadata, meaning=meaning)
            )
        return model

    def _in_graph(self, key: str) -> str:
        """The graph's name for a weight of the MLP: "layer0.bias" for "actor.0.bias"."""
        return "layer" + key.removeprefix(f"{self._mlp.name}.")

    def _learned(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """The policy's weights among `arrays`, by their names in the graph."""
        weights = Encoder.weights(self._mlp.name, arrays)
        weights |= {self._in_graph(key): arrays[key] for _, keys in self._mlp.operations() for key in keys}
        if self._log_std:
            weights["log_std"] = arrays[self._log_std]
        return weights

    def _build(self, masked: bool) -> Model:
        graph, head = Graph(), self._head
        carried = by_candidate = None
        if self._candidates:
            value, by_candidate = self._candidates.add_pairs(graph)
        elif self._history:
            value, carried = self._history.add_nodes(graph)
        else:
            value = self._front.add_nodes(graph)
        for name, array in (self._features.weights() | self._learned(self._parameters.arrays())).items():
            graph.weight(name, array)
        for operation, keys in self._mlp.operations():
            value = add_operation(graph, operation, value, *map(self._in_graph, keys))
        if self._readout is not None:
            value = graph.node("MatMul", value, graph.constant(self._readout, np.float32))
        if by_candidate is not None:
            value = graph.node("Reshape", value, by_candidate)
        if self.bounded:
            width = head.logits + head.parameters
            means = graph.node("Tanh", graph.columns(value, slice(head.logits, width), width))
            means = graph.node("Mul", means, graph.weight(_BOUNDED, np.ones(1)))
            value = graph.join(
                [graph.columns(value, slice(0, head.logits), width), means] if head.logits else [means]
            )
        model = finish_policy(graph, self._meaning, value, self._log_std and "log_std", masked, carried)
        live = LiveWeights(graph.weights, graph.serialize, self._distribution, self._compile(graph.weights))
        return attrs.evolve(model, live=live)

    def _compile(self, arrays: Mapping[str, Array]) -> Any:
        """The same policy as machine code, for actors in this process. None on the `torch` engine.

        None for candidates too, which the graph scores in one product, however many they are.
        """
        if not (compute := self._parameters.compute).tuned or self._candidates:
            return None
        from relayrl_nets.export.compiled_policy import CompiledPolicy

        return CompiledPolicy(
            compute,
            self._head,
            self._features,
            self._forward,
            arrays,
            self._meaning.carry_size,
            self._history,
        )

    def _forward(
        self, weights: Mapping[str, Tensor], features: Tensor, carries: Tensor | None
    ) -> list[Tensor]:
        """What `_build` writes as ONNX, on tensors: the distribution, and any next carries."""
        head, following = self._head, []
        if self._memory:
            following = [
                self._memory.step({n.removeprefix(PREFIX): w for n, w in weights.items()}, features, carries)
            ]
            features = following[0][:, : self._memory.size]
        outputs = self._mlp(lambda key: weights[self._in_graph(key)], features)
        if self._readout is not None:
            outputs = outputs @ outputs.new_tensor(self._readout)
        parts = [outputs[:, : head.logits]] if head.logits else []
        if head.parameters:
            means = outputs[:, head.logits : head.logits + head.parameters]
            log_std = (
                weights["log_std"].expand_as(means)
                if self._log_std
                else outputs[:, -head.parameters :].clamp(*LOG_STD_RANGE)
            )
            parts += [means.tanh() if _BOUNDED in weights else means, log_std]
        return [cat(parts, 1), *following]

    def describe(self) -> dict[str, Any]:
        """What the weights depend on, as values for a learner's `State`."""
        return {"network": self._mlp.config.describe(), "spaces": self._spaces.to_json()}

    def check_fits(self, saved: Mapping[str, Any]) -> None:
        """Raises `ConfigError` unless weights that were saved with these values of `describe` fit."""
        if not saved.keys() >= {"spaces", "network"}:
            raise ConfigError(
                "The saved weights do not say what they were made for, so another algorithm made them. "
                "Set algorithm.name back, or start afresh."
            )
        if (spaces := Spaces.from_json(saved["spaces"])) != self._spaces:
            raise ConfigError(
                f"env has {self._spaces}, but the saved weights were made for {spaces}. "
                "Use the same environment, or start afresh."
            )
        self._mlp.config.check_fits(saved["network"])

    def load(self, model: Model, units: ActionUnits | None = None) -> bool:
        """Sets the network's weights and the normaliser from an exported model, or raises `ConfigError`.

        Returns whether the model takes masks.
        """
        file = read_policy(model, self._meaning.spaces, bool(self._candidates))
        graph = file.graph
        saved = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        meaning, own_module = model.metadata.meaning, isinstance(self._front, Encoder) and self._front.module
        assert meaning is not None
        self._mlp.config.check_fits(describe_network(graph, saved) | {"history": meaning.history})
        if (
            meaning.origin.get("from_data")
            and "input_offset" in saved
            and not (self._features.moments or own_module)
        ):
            fold_normalizer(saved, self._features, not file.producer_version, meaning.history + 1)
        if self._head.parameters and self._head.kind == "squashed" and saved.pop(_BOUNDED, None) is not None:
            add_spread(saved, self._head, self._last_layer)
        elif self._head.parameters and meaning.head != self._head.kind:
            raise ConfigError(
                f"run.start_from has a {meaning.head} head, but algorithm.name needs a {self._head.kind} "
                "one. Give a model that this algorithm trained."
            )
        arrays = {name: array.copy() for name, array in self._parameters.arrays().items()}
        views = self._learned(arrays)
        encoders = ("encoder.cnn", "encoder.module.", "encoder.memory.")
        if spare := [name for name in saved if name.startswith(encoders) and name not in views]:
            raise ConfigError(
                f'run.start_from has the weight "{spare[0]}", which this network lacks. '
                "Give a model that was trained with the same algorithm.network.encoder and memory."
            )
        check_shapes(saved, views)
        for name, view in views.items():
            view[...] = saved[name]
        if units is not None:
            units.inverse().fold(views, self._last_layer)
        self._features.adopt(saved)
        self.bounded = _BOUNDED in saved
        self._parameters.load(arrays)
        return any(each.name == "mask" for each in graph.input)
