"""The reward model and its way of exploring, as an ONNX graph.

The graph's `output` is each option's expected reward, and its `action` the best of those. Actors that explore draw
from the softmax of `distribution`, which is each score plus a bonus for doubt, over a temperature that falls with
that doubt. Every option is scored on its own, so masks and the candidates' order change nothing else.
"""

import attrs
import numpy as np

import relayrl_nets as nets
from relayrl_algo_bandit.config import BanditConfig
from relayrl_algo_bandit.residual import NAME
from relayrl_algo_bandit.rewards import RewardModel
from relayrl_core import Array, Head, LiveWeights, Meaning, Model, Spaces

_CLIP = 10.0  # As in `Features.scale`, which the learner uses.
_TEMPERATURE = 0.12
"""As a share of the typical doubt about a score."""
_LEAST_DOUBT, _LEAST_EXPLORATION = 1e-4, 1e-2  # These keep the temperature above 0.


class Exporter:
    def __init__(self, config: BanditConfig, spaces: Spaces, rewards: RewardModel) -> None:
        self._config, self._rewards, self._features = config, rewards, rewards.features
        self._meaning = Meaning(spaces=spaces, head="gaussian", epsilon=config.epsilon)
        self._models: dict[bool, Model] = {}

    def model(self, masked: bool) -> Model:
        """Each call overwrites the live weights of the model before, so that an actor keeps its session."""
        weights = self._weights()
        if masked not in self._models:
            self._models[masked] = _Writer(self._meaning, self._rewards, weights).model(masked)
        live = self._models[masked].live
        assert live is not None
        for name, array in live.arrays.items():
            array[...] = weights[name]
        return self._models[masked]

    def _weights(self) -> dict[str, Array]:
        """By their names in the graph. A `.weight` is [inputs, outputs], and goes with a `.bias`."""
        rewards, exploration, (contexts, _) = self._rewards, self._config.exploration, self._features.sizes
        crossed, leader, network = rewards.windows.weights, rewards.windows.leader, rewards.residual.weights()
        low, high = rewards.range or (0.0, 0.0)
        numbers = {
            "reward_low": low,
            "reward_span": high - low,
            "optimism": exploration**2,  # It multiplies the variances.
            "doubt": max(rewards.doubt, _LEAST_DOUBT),
            # Until the model knows something, the logits are all 0.
            "sharpness": rewards.knows_something / (_TEMPERATURE * max(exploration, _LEAST_EXPLORATION)),
            "say": rewards.residual.say,
        }
        weights = {
            name: np.array([value]) for name, value in numbers.items()
        } | self._features.context.weights()
        if self._features.rows is not None:
            weights |= dict(
                zip(("candidate_offset", "candidate_scale"), self._features.rows.affine, strict=True)
            )
        weights |= _affine("own", crossed[:, :1]) | _affine("crossed", crossed[:, 1:])
        weights |= _affine("variances", leader.variances[:, 1:])
        weights |= leader.context_axes.state("context_axes") | leader.option_axes.state("option_axes")
        for index in range(len(network) // 2):
            weights[f"layer{index}.weight"] = network[f"{NAME}.{index}.weight"].T
            weights[f"layer{index}.bias"] = network[f"{NAME}.{index}.bias"]
        # The first layer is in parts, so that the context's is worked out once for all the options.
        parts = np.split(weights["layer0.weight"], [contexts, -1])
        return weights | dict(zip(("layer0.weight", "layer0.option", "layer0.score"), parts, strict=True))


def _affine(name: str, matrix: Array) -> dict[str, Array]:
    """Row 0 of `matrix` is the constant feature's."""
    return {f"{name}.bias": matrix[0], f"{name}.weight": matrix[1:]}


class _Writer:
    """Writes the nodes. A context's values are [batch, 1, features], and options' are [batch, options, features].

    A node costs about a microsecond whatever its size. So factors go onto the weights, where a runtime works them
    in once, as it opens the model.
    """

    def __init__(self, meaning: Meaning, rewards: RewardModel, weights: dict[str, Array]) -> None:
        self._graph, self._meaning, self._weights = nets.Graph(), meaning, weights
        self._features, self._node = rewards.features, self._graph.node
        self._layers = [f"layer{n}" for n in range(len(weights)) if f"layer{n}.bias" in weights]
        self._factors = {self._layers[-1]: "say", "variances": "optimism"}
        self._context, self._rows = self._add_context(), self._add_candidates()

    def _weight(self, name: str) -> str:
        weight = self._graph.weight(name, self._weights[name])
        factor = self._factors.get(name.partition(".")[0])
        return weight if factor is None else self._node("Mul", weight, self._weight(factor))

    def _add_context(self) -> str | None:
        """None if the observation holds nothing but the candidates."""
        if not (context := self._features.context).size:
            return None
        for name in context.weights():
            self._weight(name)
        return self._graph.reshape(context.add_nodes(self._graph), [1, context.size])

    def _add_candidates(self) -> str | None:
        """None for fixed actions, whose features are the rows of the identity matrix."""
        if self._features.candidates is None:
            return None
        rows = self._features.candidates.add_inputs(self._graph)
        rows = self._node("Sub", rows, self._weight("candidate_offset"))
        return self._graph.clip(self._node("Mul", rows, self._weight("candidate_scale")), -_CLIP, _CLIP)

    def _layer(self, name: str, value: str | None) -> str:
        bias = self._weight(f"{name}.bias")
        if name == self._layers[-1]:
            bias = self._node("Add", bias, self._weight("own.bias"))
        if value is None:
            return bias
        return self._node("Add", self._node("MatMul", value, self._weight(f"{name}.weight")), bias)

    def _times_options(self, factors: str, rows: str | None) -> str:
        """For each option, the sum of its features in `rows` times the context's `factors`."""
        size = self._features.sizes[1]
        if rows is None:
            return self._graph.reshape(factors, [size, 1])
        ones = self._graph.constant(np.ones((size, 1)), np.float32)
        return self._node("MatMul", self._node("Mul", rows, factors), ones)

    def _squares_on_axes(self, name: str, value: str | None) -> str | None:
        if value is None:
            return None
        value = self._node("Sub", value, self._weight(f"{name}.mean"))
        if f"{name}.rotation" in self._weights:
            value = self._node("MatMul", value, self._weight(f"{name}.rotation"))
        return self._node("Mul", value, value)

    def _scores(self) -> str:
        """The network sees the crossed features' score without the intercept, which joins its last bias."""
        node, context, rows = self._node, self._context, self._rows
        scores = self._times_options(self._layer("crossed", context), rows)
        if context is not None:
            scores = node("Add", scores, node("MatMul", context, self._weight("own.weight")))
        from_options = self._weight("layer0.option")
        from_options = from_options if rows is None else node("MatMul", rows, from_options)
        from_scores = node("MatMul", scores, self._weight("layer0.score"))
        value = node("Add", node("Add", from_options, self._layer("layer0", context)), from_scores)
        for name in self._layers[1:]:
            value = self._layer(name, node("Relu", value))
        return node("Add", scores, value)

    def _doubts(self) -> str:
        """`exploration` times the standard deviation of each option's score, without the part that all share."""
        factors = self._layer("variances", self._squares_on_axes("context_axes", self._context))
        return self._node(
            "Sqrt", self._times_options(factors, self._squares_on_axes("option_axes", self._rows))
        )

    def model(self, masked: bool) -> Model:
        graph, node, scores = self._graph, self._node, self._scores()
        hopes = node("Add", scores, self._doubts())
        logits = node(
            "Flatten", node("Mul", hopes, node("Div", self._weight("sharpness"), self._weight("doubt")))
        )
        graph.later_output(
            "distribution", logits, np.float32, graph.options(Head(self._meaning.spaces.actions).logits)
        )
        shares = node("Sigmoid", node("Flatten", scores))
        expected = node("Add", node("Mul", shares, self._weight("reward_span")), self._weight("reward_low"))
        model = nets.finish_policy(graph, self._meaning, expected, None, masked)
        return attrs.evolve(model, live=LiveWeights(graph.weights, graph.serialize))
