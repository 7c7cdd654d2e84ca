"""The backend `torch`, which runs TorchScript. Such a file is code: load only one that you trust."""

import io
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from relayrl_core import Metadata, ModelError, Port
from relayrl_nets import find_device

Shape = tuple[int, ...]
_LARGEST_INPUT = 1 << 25


def _last_line(cause: Exception) -> str:
    """TorchScript puts the model's whole traceback before the reason."""
    return str(cause).strip().rpartition("\n")[2][:400]


def _entry(module: Any) -> tuple[Callable[..., Any], bool]:
    """The method to call, and whether it takes a mask."""
    for name in ("forward", "step"):
        if module._c._has_method(name):
            method = module._c._get_method(name)
            extra = method.schema.arguments[2:]  # After self and the observation.
            return method, bool(extra) and (name == "step" or not extra[0].has_default_value())
    raise ModelError("the TorchScript module has neither forward(obs) nor step(obs, mask). Export one.")


class ScriptSession:
    """TorchScript states no shapes, so the ports are the metadata's, settled by running the model."""

    def __init__(self, load: Callable[[], Any], metadata: Metadata, device: torch.device) -> None:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            self._settle_ports(load(), metadata, device)
        self._method, _ = _entry(load())  # The trials may have changed the first module's attributes.

    def _settle_ports(self, module: Any, metadata: Metadata, device: torch.device) -> None:
        self._method, self._takes_mask = _entry(module)
        self._device = device
        self._dtype: torch.dtype = getattr(torch, metadata.input_dtype)
        self._mask_width = metadata.output_shape[-1]
        shape, batched, self._mask_dtype, output = self._find_input(metadata)
        ports: list[tuple[int | None, ...]] = [shape, tuple(output.shape)]
        if not batched or shape[0] == 1:
            row, output_row = shape[batched:], tuple(output.shape[batched and output.shape[:1] == (1,) :])
            if self._takes_any_batch(row, output_row, batched):
                ports, batched = [(None, *row), (None, *output_row)], True
        self.inputs = [Port("input", metadata.input_dtype, ports[0])]
        if self._takes_mask:
            self.inputs.append(Port("mask", "bool", (*ports[0][:batched], self._mask_width)))
        self.outputs = [Port("output", str(output.dtype).removeprefix("torch."), ports[1])]

    def run(self, outputs: list[str], inputs: dict[str, NDArray[Any]]) -> list[NDArray[Any]]:
        # Both ways are copies: a model may change its input in place, or return a buffer of its own.
        observations = torch.tensor(np.array(inputs["input"]), dtype=self._dtype, device=self._device)
        mask = None
        if self._takes_mask:
            mask = torch.tensor(np.array(inputs["mask"]), dtype=self._mask_dtype, device=self._device)
        output = self._call(observations, mask)
        dtype = torch.float32 if output.dtype == torch.bfloat16 else output.dtype
        return [output.to("cpu", dtype, copy=True).numpy() for _ in outputs]

    def _call(self, observations: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        with torch.no_grad():
            result = self._method(observations) if mask is None else self._method(observations, mask)
        action = result[0] if isinstance(result, tuple | list) and result else result
        if not isinstance(action, torch.Tensor):
            raise ModelError(
                f"the model returns {type(action).__name__}. Return a tensor, or a tuple led by the action."
            )
        return action.detach()

    def _try(self, observations: torch.Tensor, batched: bool, mask_dtype: torch.dtype) -> torch.Tensor:
        shape = (*observations.shape[:batched], self._mask_width)
        mask = torch.ones(shape, dtype=mask_dtype, device=self._device) if self._takes_mask else None
        return self._call(observations.to(self._device, self._dtype, copy=True), mask)

    def _find_input(self, metadata: Metadata) -> tuple[Shape, bool, torch.dtype, torch.Tensor]:
        """The shape that the model takes, whether it starts with a batch, the mask's type and an output."""
        stated, wanted = metadata.input_shape, metadata.output_shape
        if max(math.prod(stated), self._mask_width) > _LARGEST_INPUT:
            raise ModelError(f"input_shape {list(stated)} or output_shape is too large. Correct it.")
        has_batch = len(stated) > 1 and stated[0] in (1, wanted[0])
        shapes = [(stated, has_batch), ((1, *stated), True)]
        if has_batch and stated[0] == 1:
            shapes.append((stated[1:], False))
        numeric = self._dtype if self._dtype.is_floating_point else torch.float32
        mask_dtypes = (numeric, torch.bool) if self._takes_mask else (numeric,)
        ran, failures = [], []
        for shape, batched in shapes:
            for mask_dtype in mask_dtypes:
                try:
                    output = self._try(torch.zeros(shape), batched, mask_dtype)
                except (RuntimeError, IndexError, torch.jit.Error) as cause:
                    failures.append(cause)
                    continue
                ran.append((shape, batched, mask_dtype, output))
                if output.numel() == math.prod(wanted):
                    return ran[-1]
        if ran:
            return ran[0]  # The runner says how its output differs from the metadata.
        raise ModelError(
            f"the model does not run on the metadata's input_shape {list(stated)} and input_dtype "
            f"{metadata.input_dtype} ({_last_line(failures[0])}). Correct the metadata."
        ) from failures[0]

    def _takes_any_batch(self, row: Shape, output_row: Shape, batched: bool) -> bool:
        """A traced model may accept a batch and mix its rows, so its answers are compared row by row."""
        generator = torch.Generator().manual_seed(0)
        tolerance = 1e-2 if self._dtype in (torch.float16, torch.bfloat16) else 1e-4
        try:
            for count in (1, 3):
                rows = torch.rand((count, *row), generator=generator)
                rows = rows if self._dtype.is_floating_point else rows.round()
                apart = [
                    self._try(r[None] if batched else r, batched, self._mask_dtype).clone() for r in rows
                ]
                expected = torch.stack([each.reshape(output_row) for each in apart])
                together = self._try(rows, True, self._mask_dtype)
                if together.shape != expected.shape or not torch.allclose(
                    together.float(), expected.float(), tolerance, tolerance / 10
                ):
                    return False
        except (RuntimeError, IndexError, torch.jit.Error):
            return False
        return True


class ScriptBackend:
    def __init__(self, device: str) -> None:
        self._device = torch.device(find_device(device, "The device"))

    def open(
        self, data: bytes, metadata: Metadata | None, weights: Mapping[str, NDArray[Any]]
    ) -> ScriptSession:
        if metadata is None or metadata.model_type != "pt" or weights:
            raise ModelError('the backend "torch" runs only TorchScript. For ONNX, use "onnx" or "numpy".')
        return ScriptSession(lambda: self._load(data), metadata, self._device)

    def _load(self, data: bytes) -> Any:
        try:
            return torch.jit.load(io.BytesIO(data), map_location=self._device).eval()  # type: ignore[no-untyped-call]
        except Exception as cause:  # A damaged archive fails in many ways.
            raise ModelError(
                f"not a whole, valid TorchScript model ({_last_line(cause)}). "
                "Restore the file, or write it again with torch.jit.save."
                + " torch does not support TorchScript from Python 3.14 on."
                * (sys.version_info >= (3, 14))
            ) from cause
