"""Chooses where and how a learner computes."""

import contextlib
import os
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from relayrl_backend_torch.arrays import Array, aligned_zeros
from relayrl_backend_torch.config import NetworkConfig
from relayrl_backend_torch.images import find_images
from relayrl_backend_torch.partner import Partner
from relayrl_core import ConfigError, Context

T = TypeVar("T")
# In multiplications. For less, waking a thread costs more than it saves.
_WORTH_A_THREAD = 1 << 23


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _find_device(name: str) -> str:
    if name == "cpu":
        return name
    import torch

    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if not (index or "0").isdecimal() or int(index or 0) >= counts.get(kind, 0):
        raise ConfigError(
            f'run.device is "{name}", but torch {torch.__version__} finds no such device '
            f'(CUDA devices: {counts["cuda"]}). Use "cpu" or "auto", or install a build of torch for it.'
        )
    return name


class Compute:
    """The path and the device. An algorithm that has only a torch loss passes `autograd=True`.

    Images in the task, or an encoder of the user's, choose the general path too.
    """

    def __init__(self, context: Context, network: NetworkConfig, *, autograd: bool = False) -> None:
        self.device = _find_device(context.device)
        agents = context.task.agents.values() if context.task else ()
        encoded = network.encoder is not None or any(find_images(spaces.observations) for spaces in agents)
        self.tuned = self.device == "cpu" and not (autograd or network.autograd or encoded)
        self.xp: ModuleType = np
        """The module whose arrays this path uses: `numpy` or `torch`."""
        if not self.tuned:
            import torch

            self.xp = torch
        self._allowed, self._threads = context.threads, context.threads or 1
        self._blas = ThreadpoolController().select(user_api="blas")  # Finding the libraries is slow.

    def twice(self, work: int) -> Callable[[Callable[[int], T]], tuple[T, T]]:
        """A function that calls `job(0)` and `job(1)`: side by side, if each has `work` enough and a core.

        The results are the same either way. The second thread sleeps when idle, where those of a BLAS
        library spin, so runs that share a machine do not slow each other.
        """
        if work < _WORTH_A_THREAD or (self._allowed or _cores()) < 2:
            return lambda job: (job(0), job(1))
        self._threads = max((self._allowed or 2) // 2, 1)
        return Partner().both

    def zeros(self, size: int) -> Any:
        if self.tuned:
            return aligned_zeros(size)
        return self.xp.zeros(size, dtype=self.xp.float32, device=self.device)

    def to_device(self, array: Array) -> Any:
        """As this path's kind of array. It may share memory with `array`."""
        if self.tuned:
            return array
        return self.xp.as_tensor(np.require(array, requirements=("C", "W")), device=self.device)

    def to_numpy(self, array: Any) -> Array:
        """The reverse of `to_device`."""
        result: Array = array if self.tuned else array.detach().cpu().numpy()
        return result

    @contextlib.contextmanager
    def learning(self) -> Iterator[None]:
        """Applies the run's thread count, and gives the program its own back afterwards.

        Overflow is silent within, since `Adam.step` reports it as an error.
        """
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._blas.limit(limits=self._threads))
            stack.enter_context(np.errstate(all="ignore"))
            if not self.tuned:
                stack.callback(self.xp.set_num_threads, self.xp.get_num_threads())
                stack.enter_context(self.xp.enable_grad())
                self.xp.set_num_threads(self._threads)
            yield
