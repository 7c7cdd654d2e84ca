"""The Rust agent's actor as a bundle, and that bundle as the start of a run."""

import attrs
import numpy as np
from gymnasium import spaces as gym

from relayrl_algo_sac.rust_file import RustCheckpoint
from relayrl_core import ConfigError, Context, Head, Meaning, Model, Spaces
from relayrl_nets import Compute, Exporter, Features, Mlp, NetworkConfig, Parameters

_SOURCE = "rust-sac"


def to_model(checkpoint: RustCheckpoint) -> Model:
    spaces = Spaces(
        gym.Box(-np.inf, np.inf, (checkpoint.inputs,)),
        gym.Tuple((gym.Discrete(checkpoint.choices), gym.Box(-1, 1, (checkpoint.parameters,)))),
    )
    network = NetworkConfig(hidden=checkpoint.hidden, activation="relu", layer_norm=True)
    actor = Mlp("actor", checkpoint.inputs, checkpoint.choices + 2 * checkpoint.parameters, network)

    def pair(name: str) -> list[np.ndarray]:
        return [checkpoint.tensors[f"actor.{name}.{part}"] for part in ("weight", "bias")]

    arrays: dict[str, np.ndarray] = {}
    for index, layer in enumerate(actor.layers, 1):
        names = [f"fc{index}"] if layer.norm else ["action_logits", "param_mean", "param_logstd"]
        values = [np.concatenate(parts) for parts in zip(*map(pair, names), strict=True)]
        arrays |= zip(layer.keys, values + (pair(f"ln{index}") if layer.norm else []), strict=True)
    weights, head = Parameters(arrays, Compute(Context(), network)), Head(spaces.actions, "squashed")
    model = Exporter(spaces, head, Features(spaces.observations), actor, weights).model(masked=True)
    episodes = checkpoint.header.get("training_episodes")
    origin = {"algorithm": "sac", "converted_from": _SOURCE, "episodes": episodes}
    return _with_meaning(model, Meaning(spaces=spaces, head="squashed", origin=origin))


def fit_converted(model: Model, spaces: Spaces, head: Head, features: Features) -> Model:
    """Gives a converted bundle the environment's spaces, since the checkpoint told only their sizes."""
    meaning = model.metadata.meaning
    if meaning is None or meaning.origin.get("converted_from") != _SOURCE:
        return model
    theirs = Head(meaning.spaces.actions)
    found = (model.metadata.input_shape[-1], theirs.logits, theirs.parameters)
    if found != (wanted := (features.size, head.logits, head.parameters)):
        sizes = "{} inputs, {} choices and {} parameters"
        raise ConfigError(
            f"run.start_from has {sizes.format(*found)}, but env has {sizes.format(*wanted)}. "
            "Give a model that was made for this environment."
        )
    if features.scales:
        raise ConfigError(
            "run.start_from took its inputs unscaled, but this run scales them. Set "
            "algorithm.normalize_observations to false, and wrap uint8 observations as float32."
        )
    return _with_meaning(model, attrs.evolve(meaning, spaces=spaces))


def _with_meaning(model: Model, meaning: Meaning) -> Model:
    return attrs.evolve(model, metadata=attrs.evolve(model.metadata, meaning=meaning))
