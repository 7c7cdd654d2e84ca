"""Which observations are images."""

import logging

import numpy as np
from gymnasium import spaces as gym

from relayrl_core import Layout

_LEAST_GREY_SIDE = 8  # A narrower table of bytes is more likely a few stacked vectors.
_LEAST_SIDE = 5


def find_images(layout: Layout) -> dict[str, gym.Box]:
    """By path, the uint8 Boxes of shape (H, W), (H, W, C) or (C, H, W), or stacks of the last two."""
    return {
        path: leaf.space
        for path, leaf in layout.leaves.items()
        if isinstance(leaf.space, gym.Box)
        and leaf.dtype == np.uint8
        and leaf.keys[:1] != ("action_mask",)
        and path != layout.candidates
        and leaf.size
        and (len(leaf.shape) in (3, 4) or (len(leaf.shape) == 2 and min(leaf.shape) >= _LEAST_GREY_SIDE))
    }


def report_flattened(layout: Layout) -> None:
    """Says so where a leaf has an image's shape but gets no CNN, since its user may expect one."""
    images = find_images(layout)
    for path, leaf in layout.leaves.items():
        sides = sorted(leaf.shape)[-2:]
        least = _LEAST_GREY_SIDE if len(leaf.shape) == 2 else _LEAST_SIDE
        if path in images or leaf.keys[:1] == ("action_mask",) or len(sides) < 2 or sides[0] < least:
            continue
        space = leaf.space
        fits_bytes = isinstance(space, gym.MultiBinary) or (
            isinstance(space, gym.Box)
            and leaf.dtype.kind in "biu"
            and space.low.min() >= 0
            and space.high.max() <= 255
        )
        remedy = (
            'add [[env.wrappers]] with name = "gymnasium.wrappers:DtypeObservation" and '
            'kwargs = { dtype = "uint8" }'
            if layout.flat and fits_bytes
            else "make it a uint8 Box, or give your own algorithm.network.encoder"
        )
        logging.getLogger("relayrl").warning(
            "The %s (%s, of shape %s) is flattened for an MLP, since only uint8 images get a CNN. For a CNN, %s.",
            *(layout.name(path), leaf.dtype, leaf.shape, remedy),
        )
