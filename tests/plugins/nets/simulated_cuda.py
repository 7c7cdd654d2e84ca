"""A CUDA device without a card: real numbers behind torch's "meta" device, and stand-ins for `torch.cuda`.

With the fixture `cuda`, a learner that asks for "cuda" takes all of its GPU path. The device

- shares no memory with the host, and refuses an operation on tensors of both;
- refuses, during a capture, whatever makes the host wait;
- replays a graph's operations on the memory that they were captured with, and runs none of its Python;
- spoils a graph's results when another of its pool runs, and the graph when another of its stream is dropped;
- notices pinned memory that changes while a copy from it is in flight.

The CPU does the arithmetic, in order. So this says nothing of CUDA's kernels, cuDNN, races between streams or speed.
"""

import contextlib
import itertools
import warnings
from types import SimpleNamespace
from typing import Any, NamedTuple

import pytest
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    return_and_correct_aliasing,
)

from relayrl_nets.engines import capture
from relayrl_nets.networks import own_module
from relayrl_nets.weights import compute

aten = torch.ops.aten
HOST, DEVICE = torch.device("cpu"), torch.device("meta")


class DeviceTensor(torch.Tensor):
    """torch takes it for a tensor on `DEVICE`. Its values are in `numbers`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, numbers):
        layout = numbers.shape, numbers.stride(), numbers.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=numbers.dtype, device=DEVICE)
        tensor.numbers = numbers
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError("A tensor of the simulated device was used outside the test's thread.")


def tensors_in(value):
    return [each for each in pytree.tree_leaves(value) if isinstance(each, torch.Tensor)]


class Kernel(NamedTuple):
    """An operation in a graph, on the host tensors that stand for the device's memory."""

    operation: Any
    args: tuple
    kwargs: dict
    results: list

    def run(self):
        values = tensors_in(self.operation(*self.args, **self.kwargs))
        for result, value in zip(self.results, values, strict=True):
            if result.data_ptr() != value.data_ptr():
                result.copy_(value)


class Stream:
    workspace = 0
    """Which cuBLAS workspace it has. Dropping one of its graphs frees that."""

    def wait_stream(self, other):
        pass


class Event:
    def __init__(self, cuda):
        self.cuda, self.copies = cuda, []

    def record(self, stream):
        self.copies = list(self.cuda.in_flight)

    def synchronize(self):
        self.cuda.land(self.copies)


class Graph:
    def __init__(self, cuda):
        self.cuda, self.kernels, self.overwritten, self.spoiled = cuda, [], [], False

    def capture_begin(self, pool, capture_error_mode):
        assert self.cuda.stream is not self.cuda.default_stream, "A capture needs a stream of its own."
        self.pool, self.stream, self.workspace = pool, self.cuda.stream, self.cuda.stream.workspace
        self.cuda.capturing = self

    def record(self, operation, args, kwargs):
        """The operation runs, since its results' shapes are needed. `capture_end` undoes that."""
        if operation.is_view or torch.Tag.inplace_view in operation.tags:
            return operation(*args, **kwargs)
        # Aliases keep the present shapes, whatever a later `transpose_` does to the tensors.
        given = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
        if operation._schema.is_mutable:
            self.overwritten += [(t.detach(), t.clone()) for t in tensors_in(kwargs.get("out", args[0]))]
        result = operation(*args, **kwargs)
        results = [each.detach() for each in tensors_in(result)]
        self.kernels.append(Kernel(operation, *given, results))
        old = {each.untyped_storage().data_ptr() for each in tensors_in(given)}
        self.pool += [
            t for t in results if t.is_floating_point() and t.untyped_storage().data_ptr() not in old
        ]
        return result

    def capture_end(self):
        self.cuda.capturing = None
        with _disable_current_modes():
            for tensor, before in reversed(self.overwritten):
                tensor.copy_(before)
            self._spoil_pool()
        if self.spoiled:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    def replay(self):
        assert self.workspace == self.stream.workspace, "Another graph of this stream was dropped."
        self.cuda.replays += 1
        with _disable_current_modes():
            self._spoil_pool()
            for kernel in self.kernels:
                kernel.run()

    def _spoil_pool(self):
        for tensor in self.pool:
            tensor.fill_(torch.nan)

    def __del__(self):
        self.stream.workspace += 1


class SimulatedCuda(TorchDispatchMode):
    """Every operation of torch passes through it."""

    def __init__(self):
        super().__init__()
        self.replays, self.waits, self.pinned_copies, self.pageable_copies = 0, 0, 0, 0
        self.in_flight = {}
        """For each copy that the device may not have read yet: its source, and what that held."""
        self.capturing, self.sync_debug_mode = None, 0
        self.stream = self.default_stream = Stream()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = tensors_in((args, kwargs))
        if kwargs.get("device") != DEVICE and not any(isinstance(each, DeviceTensor) for each in given):
            return operation(*args, **kwargs)
        if operation is aten.copy_.default:
            destination = args[0].device
            self._copy(args[1], destination, non_blocking=any(args[2:]))
        elif operation is aten._to_copy.default:
            destination = kwargs.get("device") or DEVICE
            self._copy(args[0], destination, kwargs.get("non_blocking"))
        else:
            destination = kwargs.get("device") or DEVICE
            self._check(operation, given)

        host_args, host_kwargs = pytree.tree_map_only(DeviceTensor, lambda each: each.numbers, (args, kwargs))
        if "device" in kwargs:
            host_kwargs["device"] = HOST
        if self.capturing:
            result = self.capturing.record(operation, host_args, host_kwargs)
        else:
            result = operation(*host_args, **host_kwargs)
        if destination == HOST:
            return result
        wrapped = pytree.tree_map_only(torch.Tensor, DeviceTensor, result)
        return return_and_correct_aliasing(operation, args, kwargs, wrapped)

    def _check(self, operation, given):
        # A host tensor without dimensions counts as a number, and indices may come from the host.
        mixed = any(each.ndim and not isinstance(each, DeviceTensor) for each in given)
        indexing = operation is aten.index.Tensor and isinstance(given[0], DeviceTensor)
        if mixed and not indexing:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}")
        if indexing:
            reads_values = any(each.dtype == torch.bool for each in given[1:])
        else:
            reads_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {
                *operation.tags
            }
        if mixed or reads_values:
            self._wait()

    def _copy(self, source, destination, non_blocking):
        if source.device == destination:
            return
        if destination == HOST or not non_blocking or self.capturing:
            self._wait()
        elif getattr(source, "pinned", False):
            self.pinned_copies += 1
            self.in_flight[self.pinned_copies] = (source, source.clone())
        else:
            self.pageable_copies += 1

    def _wait(self):
        if self.capturing:
            self.capturing.spoiled = True
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        if self.sync_debug_mode == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        self.waits += 1
        self.land(list(self.in_flight))

    def land(self, copies):
        for copy in self.in_flight.keys() & copies:
            source, held = self.in_flight.pop(copy)
            assert source.numpy().tobytes() == held.numpy().tobytes(), "Pinned memory changed in flight."

    @contextlib.contextmanager
    def on_stream(self, stream):
        before, self.stream = self.stream, stream
        try:
            yield
        finally:
            self.stream = before


def pin_memory(tensor):
    pinned = tensor.clone()
    pinned.pinned = True
    return pinned


@pytest.fixture
def cuda():
    cuda = SimulatedCuda()
    streams = itertools.cycle([Stream(), Stream()])  # torch has 32, and also hands them out in turn.
    stand_ins = {
        "CUDAGraph": lambda: Graph(cuda),
        "Event": lambda: Event(cuda),
        "Stream": lambda device: next(streams),
        "current_stream": lambda device: cuda.stream,
        "stream": cuda.on_stream,
        "device": contextlib.nullcontext,
        "graph_pool_handle": list,
        "get_sync_debug_mode": lambda: cuda.sync_debug_mode,
        "set_sync_debug_mode": lambda mode: setattr(cuda, "sync_debug_mode", mode),
    }
    with pytest.MonkeyPatch.context() as patch:
        # Only this module sees the stand-ins, since torch's own modules use the real names as types.
        seen = SimpleNamespace(**vars(torch) | {"cuda": SimpleNamespace(**stand_ins)})
        patch.setattr(capture, "torch", seen)
        patch.setattr(torch.Tensor, "pin_memory", pin_memory)
        patch.setattr(compute, "find_device", lambda name, _: "cpu" if name == "cpu" else DEVICE.type)
        patch.setattr(compute.Compute, "on_cuda", property(lambda self: self.device == DEVICE.type))
        # The exporter has dispatch modes of its own, and works on the host.
        patch.setattr(own_module, "trace", _disable_current_modes()(own_module.trace))
        with cuda:
            yield cuda
