"""A gradient step, and the choice of the engine that runs it."""

import inspect
import itertools
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Protocol

from relayrl_nets.engines.minibatch import Figures, Minibatch, Numbers
from relayrl_nets.tensors.axes import Unrecordable
from relayrl_nets.tensors.shapeless import Shapeless
from relayrl_nets.weights.compute import Compute
from relayrl_nets.weights.devices import import_torch, is_installed, require
from relayrl_nets.weights.running import acting_through

_log = logging.getLogger("relayrl")


class _Engine(Protocol):
    def run(self, minibatches: Iterable[Minibatch], numbers: Numbers, figures: Figures) -> None: ...


def _as_minibatch(given: Minibatch | Mapping[str, Any]) -> Minibatch:
    return given if isinstance(given, Minibatch) else Minibatch(given)


def _require_torch(cause: Unrecordable) -> None:
    require("torch", f"The loss uses {cause}, which the compiled engine lacks, so it")


class _StandIns:
    """The minibatch and the engine of a dry run: any column, weight or effect of it is a `Shapeless`."""

    def __getattr__(self, name: str) -> Any:
        return Shapeless()


class GradientStep:
    """Runs `function(steps, **numbers)`, which works out losses, moves weights and returns a dict of figures.

    The function is written in torch's tensor methods. The `compiled` engine calls it once and then repeats what
    it recorded, so whatever changes between steps must be a column or a number. Numbers arrive as tensors
    without dimensions. None and booleans arrive as they are, and the function may branch on them.
    """

    def __init__(self, compute: Compute, function: Callable[..., Any]) -> None:
        self._compute, self._function = compute, function
        self.engine: Literal["compiled", "torch"] = "compiled"
        self._engine = self._compiled_engine() if compute.tuned else self._torch_engine()

    def run(
        self, minibatches: Iterable[Minibatch | Mapping[str, Any]], **numbers: float | bool | None
    ) -> dict[str, Any]:
        """Takes a step on each minibatch, which may be given as its columns alone.

        Returns each figure's mean over the measured steps, or for one with dimensions the last step's array.
        A gradient that is not finite raises `RelayError`: neither it nor anything after it moves a weight.
        """
        figures, waiting = Figures(), map(_as_minibatch, minibatches)
        try:
            self._engine.run(waiting, numbers, figures)
        except Unrecordable as cause:
            _require_torch(cause)
            _log.warning(
                "The loss uses %s, which the compiled engine lacks, so the torch engine runs it.", cause
            )
            self._engine = self._torch_engine()
            self._engine.run(itertools.chain([cause.minibatch], waiting), numbers, figures)
        return figures.means()

    def check_runnable(self) -> None:
        """Without torch, raises `ConfigError` if a dry run of the function calls a method that needs it."""
        if is_installed("torch"):
            return
        try:
            _, *numbers = inspect.signature(self._function).parameters
            with acting_through(_StandIns()):
                self._function(_StandIns(), **dict.fromkeys(numbers, Shapeless()))
        except Unrecordable as cause:
            _require_torch(cause)
        except Exception as cause:
            # After any other error the function needs real shapes or values, so only its first `run` can tell.
            if isinstance(cause, ModuleNotFoundError) and cause.name == "torch":
                require("torch", "The loss")

    def _compiled_engine(self) -> _Engine:
        from relayrl_nets.engines.compiled_engine import CompiledEngine

        return CompiledEngine(self._compute, self._function)

    def _torch_engine(self) -> _Engine:
        import_torch()
        from relayrl_nets.engines.torch_engine import TorchEngine

        self.engine = "torch"
        return TorchEngine(self._compute, self._function)
