"""Cuts a rollout into minibatches."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from relayrl_nets import Minibatch


def split(rows: int, nominal: int, batch_size: int) -> list[slice]:
    """Near-equal minibatches.

    A rollout is ragged: some steps more or fewer than `nominal`. That must not add a tiny
    minibatch, so their number changes only for a rollout of quite another size.
    """
    count = math.ceil((nominal if abs(rows - nominal) <= nominal / 4 else rows) / batch_size)
    count = min(count, rows)
    return [slice(*pair) for pair in itertools.pairwise(rows * i // count for i in range(count + 1))]


def epoch(rollout: Mapping[str, Any], spans: list[slice], shuffle: Callable[[], Any]) -> list[Minibatch]:
    """Every step once, in a new order.

    Each minibatch has the `centre` and `spread` that standardise its advantages, unless it has a single step.
    """
    advantages = rollout["advantages"]
    order = shuffle() if len(spans) > 1 else None
    advantages = advantages if order is None else advantages[order]
    starts = np.array([span.start for span in spans])
    sizes = np.array([span.stop - span.start for span in spans])
    centres = np.where(sizes > 1, np.add.reduceat(advantages, starts) / sizes, 0)
    squares = np.add.reduceat((advantages - np.repeat(centres, sizes)) ** 2, starts)
    spreads = np.where(sizes > 1, np.sqrt(squares / np.maximum(sizes - 1, 1)) + 1e-8, 1)
    return [
        Minibatch(
            rollout, span if order is None else order[span], {"centre": centre, "spread": spread}, False
        )
        for span, centre, spread in zip(spans, centres.tolist(), spreads.tolist(), strict=True)
    ]
