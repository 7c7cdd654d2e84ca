"""What a backend must do: open a model file and run it on named arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import attrs
import numpy as np

from relayrl_core.data.arrays import Array, Columns, Floats
from relayrl_core.errors import ModelError
from relayrl_core.model.metadata import Metadata


@attrs.frozen
class Port:
    """An input or output of a graph."""

    name: str
    dtype: str
    """A NumPy name, or "bfloat16", which is passed as float32 and converted by the backend."""
    shape: tuple[int | None, ...] | None
    """None for a free axis, or in place of the whole shape if the graph does not give one."""
    optional: bool = False

    @property
    def array_dtype(self) -> np.dtype[Any]:
        """For an input, the dtype to feed it."""
        if self.dtype not in (*Metadata.dtypes, "uint16", "uint32", "uint64"):
            raise ModelError(f'the input "{self.name}" is {self.dtype}. Export it as a tensor of numbers.')
        return np.dtype("float32" if self.dtype == "bfloat16" else self.dtype)

    def fits(self, stated: Sequence[int], skip: int = 0) -> bool:
        """Whether the port's shape, without its first `skip` axes, allows the `stated` shape."""
        if self.shape is None:
            return True
        shape = self.shape[skip:]
        return len(shape) == len(stated) and all(n in (None, m) for n, m in zip(shape, stated, strict=True))

    def check(self, field: str, dtype: str, shape: tuple[int, ...]) -> None:
        """Raises unless the port has the dtype and shape in the metadata. `field` is "input" or "output"."""
        if self.dtype != dtype:
            raise ModelError(
                f'the metadata gives {field}_dtype {dtype}, but the graph\'s "{self.name}" is {self.dtype}. '
                "Correct the metadata."
            )
        # The metadata may state a batch axis that the graph lacks, or the reverse.
        if not (self.fits(shape) or self.fits(shape, skip=1) or self.fits(shape[shape[0] == 1 :])):
            raise ModelError(
                f'the metadata gives {field}_shape {list(shape)}, but the graph\'s "{self.name}" has shape '
                f"{list(self.shape or ())}. Correct the metadata."
            )


class Session(Protocol):
    """An opened model. Several threads may call `run` at once.

    A session may also have `bind(inputs, outputs)`, which takes two dicts of arrays and returns a function
    that runs the model from and into those very arrays. Actors then call that function, for speed.
    """

    @property
    def inputs(self) -> Sequence[Port]: ...

    @property
    def outputs(self) -> Sequence[Port]: ...

    def run(self, outputs: list[str], inputs: dict[str, Array]) -> Sequence[Array]:
        """Returns the named outputs, in order, as arrays that no later call changes."""


class Sampler(Protocol):
    """Samples actions again and again, from and into its own arrays, for a fixed number of rows."""

    observations: Floats
    actions: Floats
    """A choice is a column with its index."""
    epsilon: "memoryview[float]"
    """One number: the share of choices to draw uniformly."""

    def choose(self) -> bool:
        """Sets `actions` for `observations`, and remembers the step. Returns false if a number was not finite."""

    def take(self) -> list[Floats]:
        """The remembered steps' observations, distributions, samples and actions, end to end.

        The sampler then forgets those steps.
        """


class LivePolicy(Protocol):
    """A learner's own, quicker form of its model, for actors that sample in its process."""

    def distribution(self, observations: Columns, carries: Floats | None) -> list[Floats] | None:
        """The distribution to sample from, and a recurrent policy's next carries. None if a number is not finite."""

    def sampler(self, rows: int, rng: np.random.Generator) -> Sampler:
        """Only for a policy that `can_stretch`."""


class Backend(Protocol):
    def open(self, data: bytes, metadata: Metadata | None, weights: Mapping[str, Array]) -> Session:
        """Opens a model file, or raises `ModelError`. The backend must read no other file.

        `metadata` is None for a bare ONNX file. `weights` replace the graph's initializers of
        the same names. The learner changes these arrays in place between calls of `run`, and the session
        must see the changes.
        """
