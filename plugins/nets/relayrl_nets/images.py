"""Which observations are images."""

import numpy as np
from gymnasium import spaces as gym

from relayrl_core import Layout

_LEAST_GREY_SIDE = 8  # A narrower table of bytes is more likely a few stacked vectors.


def find_images(layout: Layout) -> dict[str, gym.Box]:
    """By path, the uint8 Boxes of shape (H, W), (H, W, C) or (C, H, W), or stacks of the last two."""
    return {
        path: leaf.space
        for path, leaf in layout.leaves.items()
        if isinstance(leaf.space, gym.Box)
        and leaf.dtype == np.uint8
        and leaf.keys[:1] != ("action_mask",)
        and leaf.size
        and (len(leaf.shape) in (3, 4) or (len(leaf.shape) == 2 and min(leaf.shape) >= _LEAST_GREY_SIDE))
    }
