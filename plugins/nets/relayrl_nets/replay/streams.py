"""Finds the trajectories of a batch that come from one stream, which is one actor or one copy of an environment.

There may be thousands of streams, so they are looked up with `map` and `zip`, which loop in C.
"""

import itertools
from typing import NamedTuple

import numpy as np

from relayrl_nets.arrays import Array, Flags, Integers


def stream_keys(ids: Array) -> list[bytes]:
    """From [streams, 16], for a dict."""
    return np.ascontiguousarray(ids).view("V16").ravel().tolist()  # type: ignore[no-any-return]


class Streams(NamedTuple):
    """Each field has an entry per trajectory."""

    keys: list[bytes]
    previous: Integers
    """The trajectory before it in the same stream and batch, or -1."""
    is_newest: Flags
    order: Integers
    """The trajectories by stream, and within a stream by time."""

    @classmethod
    def of(cls, ids: Array) -> "Streams":
        keys = stream_keys(ids)
        newest = np.fromiter(map(dict(zip(keys, itertools.count())).get, keys), np.int64)
        order, is_newest = np.argsort(newest, kind="stable"), newest == np.arange(len(keys))
        previous = np.full(len(keys), -1)
        previous[order[1:]] = np.where(is_newest[order[:-1]], -1, order[:-1])
        return cls(keys, previous, is_newest, order)
