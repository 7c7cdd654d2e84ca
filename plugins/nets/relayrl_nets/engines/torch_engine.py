"""The `torch` engine: it calls a step's function with real tensors, under autograd, on any device.

Nothing is read from the device until a run ends. Whether to go on is therefore a tensor too, and a step
that must not move anything moves it by zero.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relayrl_nets.engines.minibatch import (
    Figures,
    Minibatch,
    Numbers,
    Path,
    Steps,
    count_rows,
    is_setting,
    map_columns,
)
from relayrl_nets.weights.adam import Adam, not_finite
from relayrl_nets.weights.compute import Compute
from relayrl_nets.weights.parameters import Parameters, polyak
from relayrl_nets.weights.running import acting_through


class TorchEngine:
    def __init__(self, compute: Compute, function: Callable[..., Any]) -> None:
        self._compute, self._device, self._function = compute, compute.device, function
        self._leaves: dict[Parameters, dict[str, Tensor]] = {}
        self._counts: dict[Adam, Tensor] = {}
        self._calls: dict[Adam, int] = {}
        self._going, self._finite = torch.ones(2, dtype=torch.bool, device=self._device)

    def run(self, minibatches: Iterable[Minibatch], numbers: Numbers, figures: Figures) -> None:
        self._going.fill_(True)
        self._finite.fill_(True)
        self._counts.clear()
        self._calls.clear()
        try:
            with self._compute.torch_threads():
                self._steps(minibatches, numbers, figures)
        finally:
            finite = self._read(figures)
        if not finite:
            raise not_finite()

    def _steps(self, minibatches: Iterable[Minibatch], numbers: Numbers, figures: Figures) -> None:
        columns, uploaded = None, {}
        for minibatch in minibatches:
            if minibatch.columns is not columns or minibatch.rows is None:
                count_rows(columns := minibatch.columns)
                uploaded = map_columns(self._upload, columns)
            counted = self._going.clone()
            reported = self._step(self._take(uploaded, minibatch.rows), {**numbers, **minibatch.numbers})
            if minibatch.measured:
                figures.add(
                    {n: f if f.ndim else torch.where(counted, f, 0) for n, f in reported.items()}, counted
                )

    def _upload(self, _: Path | None, array: Any) -> Tensor:
        dtype = np.float32 if array.dtype.kind == "f" else None
        return torch.as_tensor(np.require(array, dtype, ("C", "W")), device=self._device)

    def _take(self, columns: Mapping[str, Any], rows: Any) -> Mapping[str, Any]:
        if rows is None:
            return columns
        index = rows if isinstance(rows, slice) else self._upload(None, rows)
        return map_columns(lambda _, tensor: tensor[index], columns)

    def _step(self, columns: Mapping[str, Any], numbers: Numbers) -> dict[str, Tensor]:
        values = {name: number for name, number in numbers.items() if not is_setting(number)}
        tensors = self._upload(None, np.array([*values.values()], np.float32))
        with acting_through(self):
            reported = self._function(
                Steps(**columns), **{**numbers, **dict(zip(values, tensors, strict=True))}
            )
        return {
            name: torch.as_tensor(figure, device=self._device).detach().to(torch.float32, copy=True)
            for name, figure in (reported or {}).items()
        }

    def _read(self, figures: Figures) -> bool:
        """Brings all that the run counted to the host in one copy, and returns whether it stayed finite."""
        places: list[dict[Any, Any]] = [figures.totals, figures.counts, self._counts]
        held = [(place, key, t) for place in places for key, t in place.items() if isinstance(t, Tensor)]
        flat = (
            torch.cat([t.reshape(-1).float() for t in (self._finite, *(t for *_, t in held))]).cpu().numpy()
        )
        stop = 1
        for place, key, tensor in held:
            values = flat[stop : (stop := stop + tensor.numel())]
            place[key] = values.reshape(tensor.shape) if tensor.ndim else values.item()
        for adam, taken in self._counts.items():
            adam.steps += int(taken)
        return bool(flat[0])

    def _leaves_of(self, parameters: Parameters) -> dict[str, Tensor]:
        if parameters not in self._leaves:
            views = parameters.named(torch.as_tensor(parameters.values))
            self._leaves[parameters] = {name: view.detach().requires_grad_() for name, view in views.items()}
        return self._leaves[parameters]

    def read(self, parameters: Parameters, name: str) -> Tensor:
        return self._leaves_of(parameters)[name]

    def minimize(self, adam: Adam, loss: Tensor, rate: Any, rates: Mapping[str, Any]) -> None:
        leaves = list(self._leaves_of(adam.parameters).values())
        found = torch.autograd.grad(loss, leaves, retain_graph=True, allow_unused=True)
        if all(gradient is None for gradient in found):
            raise ValueError("The loss depends on none of the optimiser's weights.")
        with torch.no_grad():
            parts = [torch.zeros_like(w) if g is None else g for w, g in zip(leaves, found, strict=True)]
            flat = torch.cat([part.reshape(-1) for part in parts])
            taken = self._counts.setdefault(adam, torch.zeros((), dtype=torch.int64, device=self._device))
            finite = adam.apply_unseen(torch, flat, taken + adam.steps + 1, self._going, rate, rates)
            taken += self._going & finite
            self._finite &= finite | ~self._going
            self._going &= finite
        self._calls[adam] = self._calls.get(adam, 0) + 1
        adam.flush(adam.steps + self._calls[adam])

    def follow(self, targets: Parameters, source: Parameters, tau: Any) -> None:
        with torch.no_grad():
            values = torch.as_tensor(targets.values)
            moved = values.clone()
            polyak(moved, torch.as_tensor(source.values), tau)
            torch.where(self._going, moved, values, out=values)

    def stop_above(self, value: Tensor, limit: Any) -> None:
        self._going &= ~(value.detach().reshape(()) > limit)
