"""Chooses where and how a learner computes."""

import contextlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from relayrl_core import Context
from relayrl_nets.arrays import Array, aligned_zeros
from relayrl_nets.config import NetworkConfig
from relayrl_nets.images import find_images
from relayrl_nets.weights.devices import find_device, import_torch
from relayrl_nets.weights.helper_thread import HelperThread, count_cores

_MOST_THREADS = 8


class Compute:
    """The device and the threads. `tuned` says whether the weights are NumPy's, as the `onnx` engine needs.

    They are torch's on another device than the CPU, with images or the user's encoder, or with `autograd`.
    """

    def __init__(self, context: Context, network: NetworkConfig, *, autograd: bool = False) -> None:
        self.device = find_device(context.device, "run.device")
        agents = context.task.agents.values() if context.task else ()
        encoded = network.encoder is not None or any(find_images(spaces.observations) for spaces in agents)
        self.tuned = self.device == "cpu" and not (autograd or network.autograd or encoded)
        self.xp: ModuleType = np if self.tuned else import_torch()
        """The module whose arrays hold the weights."""
        # torch's threads gain on convolutions and the like, but not on a small MLP.
        self._threads = context.threads or (min(count_cores(), _MOST_THREADS) if encoded else 1)
        self.helper = HelperThread(wanted=(context.threads or count_cores()) > 1)
        self.threads_per_half = max(self._threads // 2, 1)
        """Under the `onnx` engine, the threads for each half of a minibatch."""
        self._blas = ThreadpoolController().select(user_api="blas").lib_controllers  # Finding them is slow.
        self._learning = False

    def zeros(self, size: int) -> Any:
        if self.tuned:
            return aligned_zeros(size)
        return self.xp.zeros(size, dtype=self.xp.float32, device=self.device)

    def to_device(self, array: Array) -> Any:
        """As the weights' kind of array. It may share memory with `array`."""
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

        Overflow is silent within, since the optimiser reports it as an error.
        """
        if self._learning:
            yield
            return
        with contextlib.ExitStack() as stack:
            self._learning = True
            stack.callback(setattr, self, "_learning", False)
            for library in self._blas:
                stack.callback(library.set_num_threads, library.get_num_threads())
                library.set_num_threads(1)  # Its other threads would spin.
            stack.enter_context(np.errstate(all="ignore"))
            if not self.tuned:
                stack.enter_context(self.torch_threads())
            elif self.threads_per_half == 1:
                stack.enter_context(self.helper.apart())
            yield

    @contextlib.contextmanager
    def torch_threads(self) -> Iterator[None]:
        torch = import_torch()
        before = torch.get_num_threads()
        torch.set_num_threads(self._threads)
        try:
            with torch.enable_grad():
                yield
        finally:
            torch.set_num_threads(before)
