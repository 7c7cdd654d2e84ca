"""Reads the policy that `run.start_from` names, and fits its weights to the learner that goes on from it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from relayrl_core import ConfigError, Head, Model, Spaces
from relayrl_nets.arrays import Array
from relayrl_nets.graph import FREE_AXIS
from relayrl_nets.networks.features import Features
from relayrl_nets.networks.operations import ONNX_ACTIVATIONS
from relayrl_nets.privileged import keys_of


def read_policy(model: Model, spaces: Spaces | None, has_candidates: bool = False) -> onnx.ModelProto:
    """The model's file. Raises `ConfigError` unless RelayRL made the model, for these spaces if they are given.

    A policy that `has_candidates` fits any number of them, so its spaces are left to the check of its weights.
    """
    meaning = model.metadata.meaning
    if meaning is None or model.metadata.model_type != "onnx":
        raise ConfigError(
            "run.start_from is a model from elsewhere, whose layers cannot be told apart. "
            "Give a run or a bundle that RelayRL trained."
        )
    try:
        file = onnx.load_model_from_string(model.snapshot().data)
    except Exception as cause:  # protobuf's error, which onnx does not export.
        raise ConfigError(f"run.start_from is not a valid ONNX model ({cause}). Restore it.") from cause
    if spaces is None:
        return file
    if (_find_candidates(file.graph) is not None) != has_candidates:
        raise ConfigError(
            f"run.start_from was trained {'without' if has_candidates else 'with'} algorithm.network.candidates. "
            "Set that key as it was, or start afresh."
        )
    if has_candidates:
        return file
    theirs, ours = keys_of(meaning.spaces.observation), keys_of(spaces.observation)
    if theirs and ours and theirs != ours:
        raise ConfigError(
            f"run.start_from takes the keys {', '.join(theirs)}, but this policy would take {', '.join(ours)}. "
            "Name the keys that it does not take, and only those, in algorithm.network.privileged."
        )
    if meaning.spaces != spaces:
        raise ConfigError(
            f"run.start_from was trained with {meaning.spaces}, but env has {spaces}. "
            "Give a model that was made for this environment."
        )
    return file


def _find_candidates(graph: onnx.GraphProto) -> str | None:
    """The name of the input that holds candidates."""
    shapes = {port.name: port.type.tensor_type.shape.dim for port in graph.input}
    return next(
        (name for name, axes in shapes.items() if len(axes) > 2 and axes[1].dim_param == FREE_AXIS), None
    )


def describe_network(graph: onnx.GraphProto, saved: Mapping[str, Array]) -> dict[str, object]:
    """As `NetworkConfig.describe`, for an exported graph."""
    widths: list[int] = []
    while (name := f"layer{len(widths)}.bias") in saved:
        widths.append(saved[name].size)
    if len(widths) < 2:
        return {"hidden": []} if widths else {}
    fed = {node.input[0] for node in graph.node if "layer1.weight" in node.input}
    last = next((node for node in graph.node if node.output[0] in fed), None)
    if last is None:
        return {"hidden": widths[:-1]}
    gate = next((node.op_type for node in graph.node if node.output[0] == last.input[-1]), "")
    composed = "silu" if gate == "Sigmoid" else "gelu"
    activation = next((name for name, kind in ONNX_ACTIVATIONS.items() if kind == last.op_type), composed)
    return {"hidden": widths[:-1], "activation": activation, "layer_norm": "layer0.gain" in saved}


def fold_normalizer(saved: dict[str, Array], features: Features, floored: bool, frames: int) -> None:
    """For a learner that has no normaliser, makes the saved one part of the first layer. Only its clipping is lost.

    A `floored` normaliser gives an element that never varied in the data a vast scale, and not 0. The layer's
    inputs begin with so many `frames` of the features, of which all but the last are differences.
    """
    weight, bias = "layer0.weight", "layer0.bias"
    if "encoder.memory.input" in saved:
        weight, bias = "encoder.memory.input", "encoder.memory.input_bias"
    own_offset, own_scale = features.affine
    shift = np.pad(own_offset - saved.pop("input_offset"), ((frames - 1) * features.size, 0))
    scale, own_scale = np.tile(saved.pop("input_scale"), frames), np.tile(own_scale, frames)
    matrix = saved[weight].astype(np.float64)
    matrix[:, : len(scale)] *= np.where(floored & (scale >= 1e3), 0, scale)
    saved[bias] = saved[bias] + matrix[:, : len(scale)] @ shift
    matrix[:, : len(scale)] /= own_scale
    saved[weight] = matrix


def add_spread(saved: dict[str, Array], head: Head, last: str) -> None:
    """Gives the last layer of a bounded `gaussian` policy the further outputs of a `squashed` one."""
    weight = saved[f"{last}.weight"]
    saved[f"{last}.weight"] = np.vstack([weight, np.zeros((head.parameters, weight.shape[1]))])
    saved[f"{last}.bias"] = np.concatenate([saved[f"{last}.bias"], saved.pop("log_std")])


def describe_settings(model: Model) -> dict[str, Any]:
    """The algorithm's keys that an exported model shows, as a table. It is empty for a model from elsewhere."""
    if model.metadata.meaning is None:
        return {}
    graph = read_policy(model, None).graph
    saved = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return {"normalize_observations": "input_offset" in saved, "network": describe_network(graph, saved)}
