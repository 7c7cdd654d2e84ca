"""Fixed places on a GPU for a step's inputs, and the CUDA graph that then repeats the step in one launch."""

import contextlib
import gc
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from relayrl_core import RelayError
from relayrl_nets.arrays import Array

T = TypeVar("T")
_ALIGNMENT = 64
_SURVIVES_FAILED_CAPTURE = "2.13"  # The first torch with pytorch/pytorch#180395.


def on_device(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32) if dtype.kind == "f" else dtype


class _Staging:
    """Pinned memory on the host. The device reads it by itself, some time after it was asked to."""

    def __init__(self, like: Mapping[Any, Array], spans: Mapping[Any, slice], size: int) -> None:
        self._bytes, self._read = torch.zeros(size, dtype=torch.uint8).pin_memory(), torch.cuda.Event()  # type: ignore[no-untyped-call]
        self.views = {
            key: self._bytes.numpy()[spans[key]].view(on_device(array.dtype)).reshape(array.shape)
            for key, array in like.items()
        }

    def send(self, arrays: Mapping[Any, Any], target: Tensor) -> None:
        self._read.synchronize()  # The last copy from these bytes may still be in flight.
        for key, view in self.views.items():
            view[...] = arrays[key]
        target.copy_(self._bytes, non_blocking=True)
        self._read.record(torch.cuda.current_stream(target.device))


class Packed:
    """Arrays of fixed shapes, end to end on the host and on the device, so that they go over in one copy."""

    def __init__(self, like: Mapping[Any, Array], device: str) -> None:
        spans, size = {}, 0
        for key, array in like.items():
            spans[key] = slice(size, size + array.size * on_device(array.dtype).itemsize)
            size = -(-spans[key].stop // _ALIGNMENT) * _ALIGNMENT
        self._bytes = torch.zeros(size, dtype=torch.uint8, device=device)
        # There are two, so that the host fills one while the device has yet to read the other.
        self._next, self._last = (_Staging(like, spans, size) for _ in range(2))
        self.tensors: dict[Any, Tensor] = {
            key: self._bytes[spans[key]].view(torch.from_numpy(view).dtype).view(view.shape)
            for key, view in self._next.views.items()
        }

    def upload(self, arrays: Mapping[Any, Any]) -> None:
        self._next.send(arrays, self._bytes)
        self._next, self._last = self._last, self._next


class _Siblings(list[torch.cuda.CUDAGraph]):
    """All the graphs of one stream, failed ones too, which must be dropped together.

    Dropping one frees the cuBLAS workspace that the others use (pytorch/pytorch#193402). torch hands out a few
    streams in turn, so those others may be another learner's.
    """


_siblings: weakref.WeakValueDictionary[torch.cuda.Stream, _Siblings] = weakref.WeakValueDictionary()


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Collecting an earlier learner's graphs calls CUDA in a way that spoils a capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _end_capture(graph: torch.cuda.CUDAGraph) -> None:
    try:
        graph.capture_end()
    except RuntimeError as cause:
        if torch.__version__ >= _SURVIVES_FAILED_CAPTURE:  # torch compares these as versions.
            raise
        reason = str(cause.__context__ or cause).partition("\n")[0]
        raise RelayError(
            f"The step cannot be captured as a CUDA graph ({reason}), and after that torch {torch.__version__} "
            f"cannot use the GPU safely in this process. Install torch {_SURVIVES_FAILED_CAPTURE} or later, "
            'which runs such a step plainly, or set run.device to "cpu".'
        ) from cause


class Graphs:
    """All of them share their working memory, since only one runs at a time."""

    def __init__(self, device: str) -> None:
        self._device, self._pool = torch.device(device), torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
        self._siblings = _siblings.setdefault(self._stream, _Siblings())

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        """A capture needs a stream of its own, on which the libraries have already been used."""
        self._stream.wait_stream(usual := torch.cuda.current_stream(self._device))
        try:
            with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
                yield
        finally:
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
        """Without doing the work, gives a function that does, for as long as this object is kept.

        Its result is overwritten by any graph's next run. A failed capture raises `RuntimeError` if the device
        can still be used, and otherwise `RelayError`.
        """
        self._siblings.append(graph := torch.cuda.CUDAGraph())
        with self._aside(), _no_collection():
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                result = work()
            finally:
                _end_capture(graph)

        def replay() -> T:
            graph.replay()
            return result

        return replay
