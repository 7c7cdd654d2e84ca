"""Fixed places on a GPU for a step's inputs, and the CUDA graph that then repeats the step in one launch."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from relayrl_nets.arrays import Array

T = TypeVar("T")
_ALIGNMENT = 64


def on_device(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32) if dtype.kind == "f" else dtype


class Packed:
    """Arrays of fixed shapes, end to end on the host and on the device, so that they go over in one copy."""

    def __init__(self, like: Mapping[Any, Array], device: str) -> None:
        spans, size = {}, 0
        for key, array in like.items():
            spans[key] = slice(size, size + array.size * on_device(array.dtype).itemsize)
            size = -(-spans[key].stop // _ALIGNMENT) * _ALIGNMENT
        host = np.zeros(size, np.uint8)
        self._host, self._device = torch.from_numpy(host), torch.zeros(size, dtype=torch.uint8, device=device)
        self._views = {k: host[spans[k]].view(on_device(a.dtype)).reshape(a.shape) for k, a in like.items()}
        self.tensors: dict[Any, Tensor] = {
            key: self._device[spans[key]].view(torch.from_numpy(view).dtype).view(view.shape)
            for key, view in self._views.items()
        }

    def upload(self, arrays: Mapping[Any, Any]) -> None:
        for key, view in self._views.items():
            view[...] = arrays[key]
        # From memory that is not pinned, the driver has taken its copy when this returns. It waits for no kernel.
        self._device.copy_(self._host, non_blocking=True)


class Graphs:
    """All of them share their working memory, since only one runs at a time."""

    def __init__(self, device: str) -> None:
        self._device, self._pool = torch.device(device), torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        """A capture needs a stream of its own, on which the libraries have already been used."""
        self._stream.wait_stream(usual := torch.cuda.current_stream(self._device))
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            yield
        usual.wait_stream(self._stream)

    def rehearse(self, work: Callable[[], T]) -> tuple[T, str | None]:
        """Does the work. Also returns the place at which it waits for the device, which no capture may."""
        mode = torch.cuda.get_sync_debug_mode()
        with self._aside(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = work()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        waits = (
            f"{each.filename}:{each.lineno}"
            for each in caught
            if "called a synchronizing" in str(each.message)
        )
        return result, next(waits, None)

    def capture(self, work: Callable[[], T]) -> Callable[[], T]:
        """Without doing the work, gives a function that does. Its result is overwritten by any graph's next run."""
        graph = torch.cuda.CUDAGraph()
        with self._aside():
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                result = work()
            finally:
                graph.capture_end()

        def replay() -> T:
            graph.replay()
            return result

        return replay
