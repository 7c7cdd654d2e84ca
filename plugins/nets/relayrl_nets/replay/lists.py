"""A replay's column of candidates, in which each slot holds only as many as its step had."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from relayrl_core import Layout
from relayrl_nets.arrays import Array, Flags


def pack_lists(column: Array) -> dict[str, Array]:
    """A column of arrays as two plain arrays, for a checkpoint. It is empty for an empty column."""
    if not len(column):
        return {}
    return {"rows": np.concatenate(list(column)), "counts": np.fromiter(map(len, column), np.int64)}


def lists_beyond(column: Array, space: Any, limit: float) -> Flags:
    """`Leaf.beyond`, for a column of a `Candidates` space."""
    if not (packed := pack_lists(column)):
        return np.zeros(0, bool)
    wrong = Layout(space.row).leaves[""].beyond(packed["rows"], limit)
    return np.logical_or.reduceat(wrong, packed["counts"].cumsum() - packed["counts"])


def unpack_lists(arrays: Mapping[str, Array], name: str) -> Array:
    """The column whose parts from `pack_lists` are among `arrays`, each with `name` after its own."""
    if f"rows.{name}" not in arrays:
        return np.empty(0, object)
    rows, edges = np.array(arrays[f"rows.{name}"]), [0, *arrays[f"counts.{name}"].cumsum().tolist()]
    return np.fromiter((rows[start:stop] for start, stop in itertools.pairwise(edges)), object)
