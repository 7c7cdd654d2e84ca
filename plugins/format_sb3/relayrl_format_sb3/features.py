"""Stable-Baselines3's preprocessing and feature extractors, as ONNX nodes."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from relayrl_core import InputError
from relayrl_format_sb3.normalizer import Normalizer
from relayrl_format_sb3.saved import Saved
from relayrl_nets import Graph


def is_image(space: gym.Space[Any]) -> bool:
    return (
        isinstance(space, gym.Box)
        and (len(space.shape), space.dtype) == (3, np.dtype(np.uint8))
        and bool((space.low == 0).all() and (space.high == 255).all())
    )


def parts_of(space: gym.Space[Any]) -> dict[str, gym.Space[Any]]:
    return dict(space.spaces) if isinstance(space, gym.Dict) else {"": space}


class Features:
    """It takes the weights that it uses out of `weights`, whose names are those within the extractor.

    Where the graph computes just what our own would, its weights have our names, so that a run can start from it.
    """

    def __init__(
        self, graph: Graph, saved: Saved, weights: dict[str, Any], normalizer: Normalizer | None
    ) -> None:
        self._graph, self._saved, self._weights, self._normalizer = graph, saved, weights, normalizer
        self.as_ours = not isinstance(saved.observation, gym.Dict)

    def add(self, given: gym.Space[Any]) -> str:
        """`given` is the observation space, in which an image may have its channels last."""
        parts, normalizer = parts_of(self._saved.observation), self._normalizer
        for key, (mean, std) in normalizer.moments.items() if normalizer else ():
            if not isinstance(space := parts.get(key), gym.Box) or {mean.shape, std.shape} != {space.shape}:
                raise InputError(
                    f"{normalizer and normalizer.path}: it has statistics of shape {mean.shape} for "
                    f"{key or 'the observation'}, but the model takes {self._saved.observation}. Give this model's own."
                )
        return self._graph.join(
            [self._add_part(key, space, parts_of(given)[key]) for key, space in parts.items()]
        )

    def _add_part(self, key: str, space: Any, given: Any) -> str:
        graph, name = self._graph, f"input.{key}" if key else "input"
        if isinstance(space, gym.Discrete | gym.MultiDiscrete):
            counts = np.ravel(space.n if isinstance(space, gym.Discrete) else space.nvec)
            value = graph.reshape(graph.input(name, np.int64, space.shape or ()), [len(counts)])
            value = graph.node(
                "Gather", value, graph.constant(np.arange(len(counts)).repeat(counts), np.int64), axis=1
            )
            options = graph.constant(np.concatenate([np.arange(count) for count in counts]), np.int64)
            return graph.cast(graph.node("Equal", value, options), np.float32)
        whole = space.dtype.name in ("bool", "int8", "int16", "int32", "int64", "uint8")
        value = graph.input(name, space.dtype if whole else np.float32, given.shape)
        if given.shape != space.shape:
            value = graph.node("Transpose", value, perm=[0, 3, 1, 2])
        value = self._normalize(key, graph.cast(value, np.float32))
        scaled = is_image(space) and self._saved.policy_kwargs.get("normalize_images", True)
        if scaled:
            value = graph.node("Div", value, graph.constant(255, np.float32))
        if f"{(prefix := f'extractors.{key}.' if key else '')}cnn.0.weight" in self._weights:
            self.as_ours &= bool(scaled)
            return self._add_cnn(value, prefix)
        self.as_ours &= space.dtype != np.uint8
        return graph.reshape(value, [math.prod(space.shape)])

    def _normalize(self, key: str, value: str) -> str:
        if self._normalizer is None or key not in self._normalizer.moments:
            return value
        graph, (mean, std), clip = self._graph, self._normalizer.moments[key], self._normalizer.clip
        self.as_ours &= clip == 10 and mean.ndim == 1
        value = graph.node("Sub", value, graph.weight(f"input_offset{key}", mean))
        return graph.clip(graph.node("Mul", value, graph.weight(f"input_scale{key}", 1 / std)), -clip, clip)

    def _add_cnn(self, value: str, prefix: str) -> str:
        graph = self._graph
        for index, (layer, stride) in enumerate({"cnn.0": 4, "cnn.2": 2, "cnn.4": 1, "linear.0": 0}.items()):
            weight, bias = (
                graph.weight(
                    f"encoder.cnn0.{prefix}{index}.{part}", self._weights.pop(f"{prefix}{layer}.{part}")
                )
                for part in ("weight", "bias")
            )
            if stride:
                value = graph.node("Conv", value, weight, bias, strides=[stride] * 2)
            else:
                value = graph.node("Gemm", graph.node("Flatten", value), weight, bias, transB=1)
            value = graph.node("Relu", value)
        return value
