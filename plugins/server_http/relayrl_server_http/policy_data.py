"""The answer of `GET /v1/policy`: all that a client needs to act as an actor here would, as data."""

from typing import Any

import numpy as np
from gymnasium import spaces as gym

from relayrl_core import Array, Head, Layout, Model, Policy
from relayrl_format_source import program_as_json

FORMAT = 1
_LARGEST_FLOAT, _LARGEST_EXACT = float(np.finfo(np.float32).max), 2.0**53


def name_model(policy: Policy) -> str:
    """`Model.id`."""
    return f"{policy.model_id:016x}"


def describe_policy(policy: Policy) -> dict[str, Any]:
    """Raises `ModelError` for a model whose network has no form as data."""
    assert isinstance(policy.source, Model)
    seen, head = policy.spaces.observations, policy.head
    program = program_as_json(policy.source, seen)
    places = dict(zip(seen.leaves, split_leaves(seen, np.arange(program["input"]["size"])), strict=True))
    return {
        "format": FORMAT,
        "model": name_model(policy),
        "version": policy.version,
        "observation": [_describe_leaf(leaf) for leaf in seen.leaves.values()],
        "action": [_describe_action(head, path) for path in head.actions.leaves],
        "mask_inputs": [place for path in head.mask_paths(seen.leaves) for place in places[path].tolist()],
        "head": head.kind,
        "epsilon": policy.epsilon,
        "noise_correlation": policy.correlation,
        "carries_action": policy.has_history,
        "program": program,
    }


def split_leaves(layout: Layout, rows: Array) -> list[Array]:
    """Cuts the last axis, in which a space's leaves lie end to end, into those leaves."""
    return np.split(rows, np.cumsum([leaf.size for leaf in layout.leaves.values()])[:-1], axis=-1)


def _describe_leaf(leaf: Any) -> dict[str, Any]:
    """A Box's limits here are those of its dtype, since an observation may lie outside its space's bounds."""
    if (categories := leaf.categories()) is not None:
        low, high = categories[0], categories[0] + categories[1] - 1
    elif leaf.dtype.kind == "b":
        low, high = 0, 1
    else:
        limits = np.finfo(leaf.dtype) if leaf.dtype.kind == "f" else np.iinfo(leaf.dtype)
        low, high = float(limits.min), float(limits.max)
    return {
        "path": list(leaf.keys),
        "shape": list(leaf.shape),
        "whole": leaf.dtype.kind != "f",
        **_bounds(leaf, low, high),
    }


def _describe_action(head: Head, path: str) -> dict[str, Any]:
    leaf, span = head.actions.leaves[path], head.spans[path]
    if not isinstance(leaf.space, gym.Box):
        return _describe_leaf(leaf) | {"kind": "choice"}
    scaling = {"centre": head.centre[span].tolist(), "radius": head.radius[span].tolist()}
    return _describe_leaf(leaf) | {
        "kind": "number",
        **_bounds(leaf, head.low[span], head.high[span]),
        **scaling,
    }


def _bounds(leaf: Any, low: Any, high: Any) -> dict[str, list[float]]:
    """One for each element, or one for all. JSON has no infinity, and its integers are exact only to 2**53."""
    largest = _LARGEST_FLOAT if leaf.dtype.kind == "f" else _LARGEST_EXACT
    return {
        name: np.ravel(bound).astype(np.float64).clip(-largest, largest).tolist()
        for name, bound in (("low", low), ("high", high))
    }
