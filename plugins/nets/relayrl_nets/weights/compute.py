"""Chooses where and how a learner computes."""

import contextlib
import functools
import itertools
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from relayrl_core import Context, count_cores
from relayrl_nets.arrays import Array, aligned_zeros
from relayrl_nets.config import NetworkConfig
from relayrl_nets.images import find_images
from relayrl_nets.weights.cudnn import deterministic_cudnn
from relayrl_nets.weights.devices import find_device, import_torch, is_installed

_MOST_THREADS = 8
_WORTH_A_GPU = 8_000_000  # Multiplications in a minibatch's pass through the hidden layers.


@functools.cache
def _can_compile() -> bool:
    if not (found := is_installed("llvmlite")):
        logging.getLogger("relayrl").warning(
            "llvmlite is not installed, so the slower torch engine learns. Where it has a wheel: pip install llvmlite"
        )
    return found


def _why_torch(network: NetworkConfig, has_images: bool, autograd: bool) -> str | None:
    """What keeps a learner on the CPU from using the `compiled` engine, if anything."""
    if network.encoder is not None:
        return "algorithm.network.encoder"
    if has_images:
        return "The CNN for the observation's images"
    if autograd or network.autograd:
        return "algorithm.network.autograd"
    return None if _can_compile() else "Learning without llvmlite"


class _Learning:
    """The context manager of `Compute.learning`. It may be nested.

    It is a class for speed: `contextmanager` and an `ExitStack` would add 5% to a small gradient step.
    """

    def __init__(self, compute: "Compute") -> None:
        self._compute, self._depth = compute, 0
        self._blas = ThreadpoolController().select(user_api="blas").lib_controllers  # Slow, so done once.

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth > 1:
            return
        compute = self._compute
        self._threads = [
            (library, count) for library in self._blas if (count := library.get_num_threads()) != 1
        ]
        for library, _ in self._threads:
            library.set_num_threads(1)  # BLAS's idle threads would spin, and take the engine's cores.
        self._entered: list[Any] = [np.errstate(all="ignore")]
        if not compute.tuned:
            self._entered.append(compute.torch_threads())
        if compute.on_cuda:
            self._entered.append(deterministic_cudnn)
        for each in self._entered:
            each.__enter__()

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._compute.uploads.clear()
            for each in reversed(self._entered):
                each.__exit__(None, None, None)
            for library, count in self._threads:
                library.set_num_threads(count)


class Compute:
    """The device and the threads. `tuned` says whether the weights are NumPy's, as the `compiled` engine needs.

    They are torch's on another device than the CPU, with images or the user's encoder, or with `autograd`.
    The device "auto" is the CPU where minibatches of `batch_size` are too little work for a GPU.
    """

    def __init__(
        self, context: Context, network: NetworkConfig, *, autograd: bool = False, batch_size: int = 256
    ) -> None:
        agents = context.task.agents.values() if context.task else ()
        has_images = any(find_images(spaces.observations).keys() - {network.candidates} for spaces in agents)
        encoded = has_images or network.encoder is not None
        work = batch_size * sum(a * b for a, b in itertools.pairwise((1, *network.hidden)))
        small = (
            context.device == "auto" and not encoded and (work < _WORTH_A_GPU or network.memory is not None)
        )
        self.device = "cpu" if small else find_device(context.device, "run.device")
        why_torch = _why_torch(network, has_images, autograd) if self.device == "cpu" else "run.device"
        self.tuned = why_torch is None
        self._torch: Any = None if why_torch is None else import_torch(why_torch)
        # torch's threads gain on convolutions and the like, but not on a small MLP.
        self._threads = context.threads or (min(count_cores(), _MOST_THREADS) if encoded else 1)
        self.compiled_threads = context.threads or min(count_cores(), _MOST_THREADS)
        self.uploads: dict[int, tuple[Array, Any]] = {}
        """Images that are on the device, by the id of their array. They stay until `learning` ends."""
        self._scope = _Learning(self)

    @property
    def on_cuda(self) -> bool:
        return self.device.startswith("cuda")

    def zeros(self, size: int) -> Any:
        if self.tuned:
            return aligned_zeros(size)
        return self._torch.zeros(size, dtype=self._torch.float32, device=self.device)

    def to_device(self, array: Array) -> Any:
        """Converts `array` to the kind that holds the weights, NumPy's or torch's. The two may share memory."""
        if self.tuned:
            return array
        return self._torch.as_tensor(np.require(array, requirements=("C", "W")), device=self.device)

    def to_numpy(self, array: Any) -> Array:
        """The reverse of `to_device`."""
        result: Array = array if self.tuned else array.detach().cpu().numpy()
        return result

    def learning(self) -> contextlib.AbstractContextManager[None]:
        """Applies the run's thread count and makes cuDNN deterministic. The program gets its own settings back.

        Overflow is silent within, since the optimiser reports it as an error.
        """
        return self._scope

    @contextlib.contextmanager
    def torch_threads(self) -> Iterator[None]:
        import torch

        before = torch.get_num_threads()
        torch.set_num_threads(self._threads)
        try:
            with torch.enable_grad():
                yield
        finally:
            torch.set_num_threads(before)
