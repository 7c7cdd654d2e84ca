"""Whether a model's spaces fit another's, and an observation to try the model on."""

import numpy as np
from gymnasium import spaces as gym

from relayrl_core.data.arrays import Columns
from relayrl_core.data.layout import Layout, Leaf
from relayrl_core.data.spaces import describe_space


def can_read(known: Layout, given: Layout, exact: bool) -> bool:
    """Whether a model for `known` can take `given`. Further keys and bounds do not matter; dtypes if `exact`."""
    return known.leaves.keys() <= given.leaves.keys() and all(
        leaf.shape == given.leaves[path].shape and (not exact or _holds(leaf, given.leaves[path]))
        for path, leaf in known.leaves.items()
    )


def _holds(known: Leaf, given: Leaf) -> bool:
    own, other = known.categories(), given.categories()
    if own is None or other is None:
        return known.dtype.kind == "f" or given.dtype.kind != "f"
    return bool(((own[0] <= other[0]) & (other[0] + other[1] <= own[0] + own[1])).all())


def same_actions(first: Layout, second: Layout) -> bool:
    """A Dict's Boxes may be in another order. Its discrete parts may not, since a mask follows their order."""
    # Gymnasium tells MultiBinary(3) from MultiBinary([3]), which a description does not.
    equal = first.space == second.space or describe_space(first.space) == describe_space(second.space)
    return equal and list(first.discrete) == list(second.discrete)


def uneven_observation(layout: Layout) -> Columns:
    """One observation within the space. The elements of each Box differ, and are above 0 where the bounds allow."""
    columns = layout.zeros(1)
    for path, leaf in layout.leaves.items():
        if isinstance(leaf.space, gym.Box):
            low, high = leaf.space.low.astype(np.float64), leaf.space.high.astype(np.float64)
            start = np.where(high > 0, np.maximum(low, 0), np.maximum(low, high - 1))
            ramp = np.linspace(0.25, 0.75, leaf.size).reshape(leaf.shape)
            width = np.minimum(high - start, 1 if leaf.dtype.kind == "f" else 4)
            columns[path][0] = start + ramp * width
    return columns
