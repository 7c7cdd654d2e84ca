"""A stage's kernels with their arrays' addresses, as the words that `threads` describes.

Nothing here depends on the number of rows. Rollouts are ragged, so most updates need a new schedule, which reuses it.
"""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from relayrl_nets.arrays import Array
from relayrl_nets.compiler.kernel import Given, Kernel
from relayrl_nets.compiler.loops import PICKED, TABLE
from relayrl_nets.compiler.plan import BLOCK, View, Work, size
from relayrl_nets.tensors.nodes import ROWS, Node


class Stage(NamedTuple):
    work: Work | None
    """None for an update's."""
    kernels: Sequence[Kernel]


class Calls:
    """`words` has a call of each kernel, end to end, and `starts` has each call's address.

    `address` finds a kernel's array. The arrays must not move while this is in use.
    """

    def __init__(
        self, stage: Stage, functions: Mapping[Kernel, int], address: Callable[[Given], int]
    ) -> None:
        self.work, self.kernels = stage
        self._functions, self._address = functions, address
        self.cost = sum(kernel.cost for kernel in self.kernels)
        calls = [[functions[each], len(each.arrays), *map(address, each.arrays)] for each in self.kernels]
        self.words: Array = np.array([*itertools.chain(*calls)], np.int64)
        lengths = (self.words.itemsize * len(call) for call in calls[:-1])
        self.starts = list(itertools.accumulate(lengths, initial=self.words.ctypes.data))

    def _for_each_array(self, number: Callable[[Given], int]) -> Array:
        """As `words`, with this number in place of each array's address, and zeros elsewhere."""
        words = [word for each in self.kernels for word in (0, 0, *map(number, each.arrays))]
        return np.array(words, np.int64)

    @functools.cached_property
    def in_blocks(self) -> Array:
        """1 for each word that points into the blocks' memory."""
        return self._for_each_array(lambda given: isinstance(given, View) and ROWS in given.shape)

    @functools.cached_property
    def picked(self) -> Array:
        """1 for each word that points to the numbers of the minibatch's rows."""
        return self._for_each_array(lambda given: isinstance(given, str) and given == PICKED)

    @functools.cached_property
    def gives_rows(self) -> bool:
        """Whether a kernel writes one of the program's outputs."""
        named = {given for kernel in self.kernels for given in kernel.arrays if isinstance(given, str)}
        return not named <= {TABLE, PICKED}

    # The rest is for a stage of sums. Each part of the rows but the first has spare room, with a place for each sum.

    @functools.cached_property
    def sums(self) -> int:
        """The floats in all the results."""
        return sum(size(kernel.result.shape) for kernel in self.kernels)

    @functools.cached_property
    def _places(self) -> tuple[dict[Node, int], int]:
        """In floats: where each result starts within the spare room, and where the room ends."""
        lengths = (-(-size(kernel.result.shape) // BLOCK) * BLOCK for kernel in self.kernels)
        *starts, end = itertools.accumulate(lengths, initial=0)
        return {kernel.result.owner: start for kernel, start in zip(self.kernels, starts, strict=True)}, end

    @property
    def room(self) -> int:
        """The floats in one part's spare room."""
        return self._places[1]

    @functools.cached_property
    def results(self) -> tuple[Array, Array]:
        """For each word: whether it points to a result, and that result's place in the spare room."""
        starts = self._places[0]
        is_result = self._for_each_array(lambda given: isinstance(given, View) and given.owner in starts)
        places = self._for_each_array(
            lambda given: starts.get(given.owner, 0) if isinstance(given, View) else 0
        )
        return is_result, places

    @functools.cached_property
    def merges(self) -> Array:
        """Four rows with an entry for each result: what merges it, its address, its spare place and its floats."""
        starts = self._places[0]
        merges = [
            (self._functions[k.merge], self._address(k.result), starts[k.result.owner], size(k.result.shape))
            for k in self.kernels
        ]
        return np.array(merges, np.int64).T
