"""The end of a policy's graph: what `Head` does in NumPy, as ONNX nodes."""

import numpy as np

from relayrl_core import Head
from relayrl_nets.graph import Graph
from relayrl_nets.networks.distributions import LOG_STD_RANGE

_LARGEST = float(np.finfo(np.float32).max)


def network_outputs(head: Head) -> int:
    """Logits, means and, for a `squashed` head, log standard deviations."""
    return head.logits + head.parameters * (2 if head.kind == "squashed" else 1)


def add_outputs(graph: Graph, head: Head, network: str, log_std: str | None, allowed: str | None) -> None:
    """Adds `output`, the action's leaves and, for a head with parameters, `distribution`.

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
    graph.output("output", graph.join([part for part in (logits, best) if part]), np.float32, [means_end])

    scores = logits
    if allowed is not None:
        scores = graph.node("Where", allowed, logits, graph.constant(-np.inf, np.float32))
    for path, leaf in head.actions.leaves.items():
        if leaf.categories() is not None:
            action = _choose(graph, head, path, scores)
        else:
            action = _convert(graph, head, path, best if leaf.dtype == np.float32 else unclipped)
        graph.output(f"action.{path}" if path else "action", action, leaf.dtype, leaf.shape)

    if head.parameters:
        if log_std is None:
            spread = graph.clip(graph.columns(network, slice(means_end, width), width), *LOG_STD_RANGE)
        else:
            spread = graph.node("Expand", log_std, graph.node("Shape", means))
        distribution = graph.join([part for part in (logits, means, spread) if part])
        graph.output("distribution", distribution, np.float32, [means_end + head.parameters])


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
