"""The engine that is running a gradient step's function, which networks and optimisers act through."""

import contextlib
import contextvars
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from relayrl_nets.tensors.functions import Tensor
from relayrl_nets.weights.parameters import Parameters


class Effects(Protocol):
    """What an engine does for a step, beyond arithmetic. A rate is a number, or a tensor with one element."""

    shared: dict[object, Tensor]
    """What several networks have in common, such as an encoder's output. It is emptied when weights move."""

    def read(self, parameters: Parameters, name: str) -> Tensor: ...

    def minimize(self, adam: Any, loss: Tensor, rate: Tensor, rates: Mapping[str, Tensor]) -> None: ...

    def follow(self, targets: Parameters, source: Parameters, tau: Tensor) -> None: ...

    def stop_above(self, value: Tensor, limit: Tensor) -> None: ...


_running: contextvars.ContextVar[Effects | None] = contextvars.ContextVar("relayrl_engine", default=None)
maybe_running = _running.get


@contextlib.contextmanager
def acting_through(effects: Effects) -> Iterator[None]:
    token = _running.set(effects)
    try:
        yield
    finally:
        _running.reset(token)


def running() -> Effects:
    if (effects := _running.get()) is None:
        raise TypeError(
            "This works only within the function of a GradientStep. Elsewhere use Network.predict."
        )
    return effects


def stop_above(value: Tensor, limit: Tensor) -> None:
    """If `value` is above `limit`, nothing more moves in this step, or in the rest of its `run`."""
    running().stop_above(value, limit)
