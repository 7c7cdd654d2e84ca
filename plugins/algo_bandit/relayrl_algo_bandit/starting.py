"""Starts a reward model from an exported one, which becomes its prior."""

import numpy as np
import onnx

import relayrl_nets as nets
from relayrl_algo_bandit.regression import Prior
from relayrl_algo_bandit.residual import NAME
from relayrl_algo_bandit.rewards import RewardModel
from relayrl_algo_bandit.windows import Windows
from relayrl_core import Array, ConfigError, Model

_INHERITED_DECISIONS = 10_000  # A bundle does not say how many it has learned from.


def start_from(rewards: RewardModel, model: Model, hidden: tuple[int, ...]) -> bool:
    """Returns whether the model takes masks. If the model does not fit, raises `ConfigError` and changes nothing."""
    graph = None if model.metadata.meaning is None else onnx.load_from_string(model.snapshot().data).graph
    saved = {each.name: onnx.numpy_helper.to_array(each) for each in (graph.initializer if graph else ())}
    if graph is None or "crossed.bias" not in saved:
        raise ConfigError("bandit starts only from a model that bandit trained. Give one, or start afresh.")
    features = rewards.features
    crossed = np.hstack([_matrix(saved, "own"), _matrix(saved, "crossed")]).astype(np.float64)
    theirs = (len(crossed) - 1, crossed.shape[1] - 1, "candidate_scale" in saved)
    if theirs != (ours := (*features.sizes, features.rows is not None)):
        raise ConfigError(
            f"The model to start from has {describe(*theirs)}, but this run has {describe(*ours)}. "
            "Give a model that was made for these spaces."
        )
    layers = [_matrix(saved, f"layer{n}") for n in range(len(saved)) if f"layer{n}.bias" in saved]
    nets.check_setting("algorithm.network.hidden", list(hidden), [layer.shape[1] for layer in layers[:-1]])
    if (span := float(saved["reward_span"][0])) > 0:  # Otherwise the model has learned nothing.
        layers[0] = np.vstack([layers[0], saved["layer0.option"], saved["layer0.score"]])
        network = {f"{NAME}.{n}.weight": layer[1:].T for n, layer in enumerate(layers)}
        network |= {f"{NAME}.{n}.bias": layer[0] for n, layer in enumerate(layers)}
        rewards.residual.adopt(network, float(saved["say"][0]))
        features.context.adopt(saved)
        if features.rows is not None:
            features.rows.adopt({f"input_{part}": saved[f"candidate_{part}"] for part in ("offset", "scale")})
        variance = float(np.median(_matrix(saved, "variances")))
        rewards.windows = Windows(Prior(crossed, np.full(3, variance)), rewards.replay.capacity)
        rewards.range = (low := float(saved["reward_low"][0]), low + span)
        rewards.doubt, rewards.inherited = float(saved["doubt"][0]), _INHERITED_DECISIONS
    return any(port.name == "mask" for port in graph.input)


def _matrix(saved: dict[str, Array], name: str) -> Array:
    """A layer's bias, and below that its weight. A model without a context has only the bias."""
    bias = saved[f"{name}.bias"]
    return np.vstack([bias, saved.get(f"{name}.weight", np.zeros((0, len(bias))))])


def describe(contexts: int, options: int, has_candidates: bool) -> str:
    choice = f"candidates with {options} features" if has_candidates else f"{options} fixed actions"
    return f"observations with {contexts} features and {choice}"
