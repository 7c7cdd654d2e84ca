"""The end of a policy's graph: what `Head` does in NumPy, as ONNX nodes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from relayrl_core import ConfigError, Head, Meaning, Metadata, Model
from relayrl_nets.graph import Graph
from relayrl_nets.networks.distributions import LOG_STD_RANGE
from relayrl_nets.networks.features import port_dtype, port_name

_LARGEST = float(np.finfo(np.float32).max)


def network_outputs(head: Head) -> int:
    """Logits, means and, for a `squashed` head, log standard deviations."""
    return head.logits + head.parameters * (2 if head.kind == "squashed" else 1)


def finish_policy(
    graph: Graph,
    meaning: Meaning,
    network: str,
    log_std: str | None,
    masked: bool = False,
    carried: str | None = None,
) -> Model:
    """Makes a model of a graph that has its inputs, and whose value `network` is what a policy network gives.

    With a history, `carried` is the next carry without the action at its end.
    """
    head, leaves = Head(meaning.spaces.actions, meaning.head), meaning.spaces.observations.leaves
    actions = _add_outputs(graph, head, network, log_std, _add_masks(graph, head, leaves, masked))
    if carried is not None:
        pairs = zip(actions, head.actions.leaves.values(), strict=True)
        flat = [graph.reshape(graph.cast(action, np.float32), [leaf.size]) for action, leaf in pairs]
        graph.later_output("next_carry", graph.join([carried, *flat]), np.float32, [meaning.carry_size])
    if "" in leaves:
        dtype, shape = port_dtype(leaves[""]), leaves[""].shape
    else:
        dtype, shape = np.dtype(np.float32), (sum(leaf.size for leaf in leaves.values()),)
    metadata = Metadata(
        input_dtype=dtype.name,
        output_dtype="float32",
        input_shape=(1, *shape),
        output_shape=(1, head.logits + head.parameters),
        meaning=meaning,
    )
    return Model(graph.serialize(), metadata)


def _add_masks(graph: Graph, head: Head, leaves: Mapping[str, Any], masked: bool) -> str | None:
    width, masks = head.logits, []
    if masked:
        # It has no default, because JavaScript's runtimes drop a value that is given for such an input.
        masks.append(graph.input("mask", bool, graph.options(width)))
    if sizes := {path: leaves[path].size for path in head.mask_paths(leaves)}:
        if sum(sizes.values()) != width:
            raise ConfigError(
                f"observation.action_mask has {sum(sizes.values())} elements, but the action space has "
                f"{width} options. Make them equal in the environment, or rename that key."
            )
        if len(sizes) == len(head.choices) and list(sizes.values()) != head.choices:
            raise ConfigError(
                f"The parts of observation.action_mask have {list(sizes.values())} elements, but the "
                f"choices have {head.choices} options. Make them equal in the environment."
            )
        parts = [graph.cast(graph.node("Flatten", port_name(path)), bool) for path in sizes]
        masks.append(graph.join(parts))
    return graph.node("And", *masks) if len(masks) == 2 else next(iter(masks), None)


def _add_outputs(
    graph: Graph, head: Head, network: str, log_std: str | None, allowed: str | None
) -> list[str]:
    """Adds `output`, the action's leaves and, for a head with parameters, `distribution`. Returns the action's leaves.

    `log_std` is a `gaussian` head's vector, and `allowed` a mask for the action to obey.
    """
    width, means_end = network_outputs(head), head.logits + head.parameters
    logits = means = unclipped = best = ""
    if head.logits:
        logits = graph.columns(network, slice(0, head.logits), width)
    if head.parameters:
        means = graph.columns(network, slice(head.logits, means_end), width)
        unclipped = graph.node("Tanh", means) if head.kind == "squashed" else means
        if (head.radius != 1).any():
            unclipped = graph.node("Mul", unclipped, graph.constant(head.radius, np.float32))
        if head.centre.any():
            unclipped = graph.node("Add", unclipped, graph.constant(head.centre, np.float32))
        best = graph.clip(unclipped, head.low.clip(min=-_LARGEST), head.high.clip(max=_LARGEST))
    graph.output(
        "output", graph.join([part for part in (logits, best) if part]), np.float32, graph.options(means_end)
    )

    scores, actions = logits, []
    if allowed is not None:
        scores = graph.node("Where", allowed, logits, graph.constant(-np.inf, np.float32))
    for path, leaf in head.actions.leaves.items():
        if leaf.categories() is not None:
            action = _choose(graph, head, path, scores)
        else:
            action = _convert(graph, head, path, best if leaf.dtype == np.float32 else unclipped)
        graph.output(f"action.{path}" if path else "action", action, leaf.dtype, leaf.shape)
        actions.append(action)

    if head.parameters:
        if log_std is None:
            spread = graph.clip(graph.columns(network, slice(means_end, width), width), *LOG_STD_RANGE)
        else:
            spread = graph.node("Expand", log_std, graph.node("Shape", means))
        distribution = graph.join([part for part in (logits, means, spread) if part])
        graph.output("distribution", distribution, np.float32, [means_end + head.parameters])
    return actions


def _choose(graph: Graph, head: Head, path: str, scores: str) -> str:
    leaf = head.actions.leaves[path]
    categories = leaf.categories()
    assert categories is not None
    action = graph.join(
        [
            graph.node(
                "ArgMax", graph.columns(scores, group, head.logits), axis=1, keepdims=int(bool(leaf.shape))
            )
            for group in head.groups[head.spans[path]]
        ]
    )
    if categories[0].any():
        action = graph.node("Add", action, graph.constant(categories[0], np.int64))
    if len(leaf.shape) > 1:
        action = graph.reshape(action, leaf.shape)
    return action if leaf.dtype == np.int64 else graph.cast(action, leaf.dtype)


def _convert(graph: Graph, head: Head, path: str, parameters: str) -> str:
    leaf, span = head.actions.leaves[path], head.spans[path]
    action = graph.columns(parameters, span, head.parameters)
    if leaf.dtype != np.float32:
        # The nearest float32 to a bound of another dtype may lie outside it.
        action = graph.clip(graph.cast(action, np.float64), head.low[span], head.high[span], np.float64)
        action = graph.cast(action if leaf.dtype.kind == "f" else graph.node("Round", action), leaf.dtype)
    return action if len(leaf.shape) == 1 else graph.reshape(action, leaf.shape)
