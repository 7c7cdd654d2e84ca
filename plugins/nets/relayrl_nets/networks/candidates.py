"""Observations with a row of features for each option: where those rows are, and how a network takes them."""

import attrs
import numpy as np
from gymnasium import spaces as gym

from relayrl_core import Columns, ConfigError, Head, Layout
from relayrl_nets.arrays import Array, Flags, Floats
from relayrl_nets.graph import FREE_AXIS, Graph
from relayrl_nets.networks.features import Features, port_dtype, port_name

_KEY = "algorithm.network.candidates"
_ROUNDED_TO = 8  # A step is compiled for each number of candidates, so there must be few such numbers.


@attrs.frozen(eq=False)
class CandidateRows:
    """The leaf at `path` holds the candidates. The other leaves, but for a mask, are their *context*."""

    layout: Layout
    path: str
    mask_paths: list[str]

    @classmethod
    def find(cls, layout: Layout, head: Head, key: str | None) -> "CandidateRows | None":
        """Those of `[spaces] candidate`, or else at `key`. None if the actions are fixed. Raises `ConfigError`."""
        if (path := layout.candidates or key) is None:
            return None
        if key not in (None, path):
            raise ConfigError(f"{_KEY} is for an environment. With spaces.candidate, remove it.")
        if not isinstance(head.actions.space, gym.Discrete):
            raise ConfigError(
                f"{_KEY} needs a Discrete action, but the action space is {head.actions.space}."
            )
        leaf = layout.leaves.get(path) if path else None
        is_table = (
            leaf and isinstance(leaf.space, gym.Box | gym.MultiBinary) and len(leaf.shape) > 1 and leaf.size
        )
        if leaf is None or not is_table or leaf.shape[0] != head.logits:
            raise ConfigError(
                f'{_KEY} is "{key}", but it must be the key, in a Dict observation, of a Box with a row for each of '
                f"the {head.logits} choices. The observation is {layout.space}."
            )
        if len(mask_paths := head.mask_paths(layout.leaves)) > 1:
            raise ConfigError(
                f"With {_KEY}, observation.action_mask must be one array, with a flag for each row."
            )
        return cls(layout, path, mask_paths)

    @property
    def count(self) -> int:
        """The most candidates that an observation has."""
        return self.layout.leaves[self.path].shape[0]

    @property
    def size(self) -> int:
        """Of one candidate, flattened."""
        return self.layout.leaves[self.path].size // self.count

    @property
    def context_paths(self) -> list[str]:
        # A mask has a flag for each candidate, so as a feature it would make their order matter.
        return [path for path in self.layout.leaves if path != self.path and path not in self.mask_paths]

    def allowed(self, observations: Columns, masks: Flags | None) -> Flags:
        """[rows, candidates]. Lists of different lengths get about as many columns as the longest needs."""
        lists = observations[self.path]
        if lists.dtype == object:
            counts = np.fromiter(map(len, lists), np.int64, len(lists))
            width = min(-(-counts.max(initial=1) // _ROUNDED_TO) * _ROUNDED_TO, self.count)
            return np.asarray(np.arange(width) < counts[:, None])
        if masks is None and self.mask_paths:
            return np.asarray(observations[self.mask_paths[0]].reshape(lists.shape[:2]) != 0)
        return np.ones(lists.shape[:2], bool) if masks is None else masks

    def offered(self, observations: Columns, allowed: Flags) -> Floats:
        """The `allowed` candidates of all the observations, end to end, as [candidates, size]."""
        lists = observations[self.path]
        rows = np.concatenate(list(lists)) if lists.dtype == object else lists[allowed]
        return np.asarray(rows.reshape(-1, self.size), np.float32)

    def add_inputs(self, graph: Graph) -> str:
        """Adds the inputs that are not the context's. Returns the candidates, as [batch, candidates, size]."""
        graph.has_candidates, leaf = True, self.layout.leaves[self.path]
        for path in self.mask_paths:
            mask = self.layout.leaves[path]
            graph.input(
                port_name(path), port_dtype(mask), [FREE_AXIS] if len(mask.shape) == 1 else mask.shape
            )
        rows = graph.input(port_name(self.path), port_dtype(leaf), [FREE_AXIS, *leaf.shape[1:]])
        if len(leaf.shape) > 2:
            rows = graph.node("Reshape", rows, graph.constant([0, 0, self.size], np.int64))
        return rows if port_dtype(leaf) == np.float32 else graph.cast(rows, np.float32)


class CandidateFeatures(Features):
    """The features of a *pair*: one candidate, and then its context. So all candidates share one normaliser.

    Calling it gives what a `CandidateMlp` takes: for each observation its candidates end to end, then a flag for
    each that says whether it is allowed, and then the context.
    """

    def __init__(self, rows: CandidateRows, *, normalize: bool, name: str) -> None:
        self.rows, self._context = rows, Features(rows.layout, paths=rows.context_paths)
        spaces = [rows.layout.leaves[path].space for path in rows.context_paths]
        pair = gym.Tuple([_space_of_a_row(rows.layout.leaves[rows.path].space), *spaces])
        super().__init__(Layout(pair), normalize=normalize, name=name)
        self.width = rows.count * (rows.size + 1) + self._context.size
        """Of what a call gives, at most."""

    def update(self, observations: Columns, masks: Flags | None = None) -> None:
        if self.moments is not None:
            allowed = self.rows.allowed(observations, masks)
            contexts = self._context.flatten(observations).repeat(allowed.sum(1), 0)
            self.update_flat(np.hstack([self.rows.offered(observations, allowed), contexts]))

    def __call__(self, observations: Columns, masks: Flags | None = None) -> Floats:
        allowed, size = self.rows.allowed(observations, masks), self.rows.size
        # What is not allowed becomes zeros, so whatever an environment leaves in such a row has no effect.
        candidates: Array = np.zeros((*allowed.shape, size), np.float32)
        candidates[allowed] = self.scale(self.rows.offered(observations, allowed), slice(size))
        context = self.scale(self._context.flatten(observations), slice(size, None))
        return np.hstack([candidates.reshape(len(allowed), -1), allowed, context], dtype=np.float32)

    def add_pairs(self, graph: Graph) -> tuple[str, str]:
        """Adds the inputs. Returns the scaled pairs, a row each, and the shape [batch, candidates]."""
        pairs = self.rows.add_inputs(graph)
        shape = graph.node("Shape", pairs, end=2)
        if self._context.size:
            context = graph.reshape(self._context.add_flattening(graph), [1, self._context.size])
            for_each = graph.node("Concat", shape, graph.constant([1], np.int64), axis=0)
            pairs = graph.node("Concat", pairs, graph.node("Expand", context, for_each), axis=2)
        return self.add_scaling(graph, graph.reshape(pairs, [self.size])), shape


def _space_of_a_row(table: gym.Space[Array]) -> gym.Space[Array]:
    if isinstance(table, gym.Box):
        return gym.Box(table.low.min(0), table.high.max(0), dtype=np.dtype(table.dtype).type)
    assert table.shape is not None
    return gym.MultiBinary(table.shape[1:])
