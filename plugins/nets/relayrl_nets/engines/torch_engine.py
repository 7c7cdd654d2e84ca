"""The `torch` engine: it calls a step's function with real tensors, under autograd, on any device.

Nothing is read from the device until a run ends. Whether to go on is therefore a tensor too, and a step
that must not move anything moves it by zero. On CUDA, a form of step that keeps coming is captured as a graph.
"""

import collections
import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from relayrl_nets.arrays import Array
from relayrl_nets.engines.capture import Graphs, Packed, on_device
from relayrl_nets.engines.minibatch import (
    Figures,
    FixedColumns,
    Minibatch,
    Numbers,
    Steps,
    count_rows,
    describe,
    is_setting,
    map_columns,
)
from relayrl_nets.weights.adam import Adam, not_finite
from relayrl_nets.weights.compute import Compute
from relayrl_nets.weights.parameters import Parameters, polyak
from relayrl_nets.weights.running import acting_through

_PLAIN_STEPS, _MOST_GRAPHS, _LARGE_BYTES = 2, 48, 1 << 20
# torch never gives pinned memory back, so a whole rollout, which goes over once an update, is not pinned.
_MOST_PINNED_BYTES = 1 << 25
_NUMBERS, _ROWS = "numbers", "rows"


class _Reported(NamedTuple):
    names: tuple[str, ...]
    numbers: Tensor
    """The figures of those names and then a 1, or zeros if the run had stopped."""
    arrays: dict[str, Tensor]


class _Fixed(NamedTuple):
    """A form of step whose inputs have fixed places."""

    packed: Packed
    columns: dict[Any, Tensor]
    optimizers: list[Adam]
    run: Callable[[], _Reported]


@functools.lru_cache(2)
def _row_numbers(count: int) -> Array:
    return np.arange(count)


class TorchEngine:
    def __init__(self, compute: Compute, function: Callable[..., Any]) -> None:
        self._compute, self._device, self._function = compute, compute.device, function
        self._leaves: dict[Parameters, dict[str, Tensor]] = {}
        self.shared: dict[object, Tensor] = {}
        self._going = torch.ones((), dtype=torch.bool, device=self._device)
        self._counts = torch.zeros(2, device=self._device)
        """How often an optimiser has moved in this run, and whether `stop_above` has ended it."""
        self._calls: list[Adam] = []
        self._asked: collections.Counter[Adam] = collections.Counter()
        self._slots: Iterator[Tensor] | None = None
        self.graphs = Graphs(self._device) if compute.on_cuda else None
        self._seen: collections.Counter[object] = collections.Counter()
        self._fixed: dict[object, _Fixed] = {}
        self._uploaded: tuple[object, dict[Any, Tensor]] = (None, {})

    def run(self, minibatches: Iterable[Minibatch], numbers: Numbers, figures: Figures) -> None:
        self._going.fill_(True)
        self._counts.zero_()
        self._calls, self._asked = [], collections.Counter()
        totals: dict[tuple[str, ...], Tensor] = {}
        arrays: dict[str, Tensor] = {}
        try:
            with self._compute.learning(), self._compute.torch_threads():
                for minibatch in minibatches:
                    reported = self._take_step(minibatch, {**numbers, **minibatch.numbers})
                    if minibatch.measured:
                        totals[reported.names] = reported.numbers + totals.get(reported.names, 0)
                        arrays |= {name: array.clone() for name, array in reported.arrays.items()}
        finally:
            if not isinstance(self._uploaded[0], FixedColumns):
                self._uploaded = (None, {})
            finite = self._read(totals, arrays, figures)
        if not finite:
            raise not_finite()

    def _take_step(self, minibatch: Minibatch, numbers: Numbers) -> _Reported:
        kinds, arrays = describe(minibatch.columns)
        rows: Any = minibatch.rows
        values = [number for number in numbers.values() if not is_setting(number)]
        count = count_rows(arrays)
        if rows is not None and (self.graphs or (self._compute.on_cuda and not isinstance(rows, slice))):
            # A graph takes only row numbers from 0, and one out of range would spoil the device for the process.
            rows = _row_numbers(count)[rows]
        settings = tuple((name, n if is_setting(n) else 0.5) for name, n in numbers.items())
        form = (kinds, settings, minibatch.measured, count if rows is None else np.shape(rows))
        if rows is not None and self._uploaded[0] is not minibatch.columns:
            self._uploaded = (minibatch.columns, dict(enumerate(map(self._upload, arrays))))
        if (fixed := self._fixed.get(form)) is not None:
            values += [number for adam in fixed.optimizers for number in self._correct(adam)]
            fixed.packed.upload(
                {_NUMBERS: values} | (dict(enumerate(arrays)) if rows is None else {_ROWS: rows})
            )
            for place, tensor in self._uploaded[1].items() if rows is not None else ():
                torch.index_select(tensor, 0, fixed.packed.tensors[_ROWS], out=fixed.columns[place])
            return fixed.run()

        index = rows if isinstance(rows, slice | None) else self._upload(rows)
        tensors = (
            dict(enumerate(map(self._upload, arrays)))
            if index is None
            else {p: t[index] for p, t in self._uploaded[1].items()}
        )
        given, before = self._upload(np.array(values, np.float32)), len(self._calls)
        places = {id(array): place for place, array in enumerate(arrays)}

        def step(columns: Mapping[int, Tensor], numbers_there: Tensor) -> _Reported:
            named = map_columns(lambda _, array: columns[places[id(array)]], minibatch.columns)
            return self._step(named, numbers, numbers_there, minibatch.measured)

        if len(self._seen) > 100 * _MOST_GRAPHS:
            self._seen.clear()
        self._seen[form] += 1
        if self.graphs is None or self._seen[form] < _PLAIN_STEPS or len(self._fixed) >= _MOST_GRAPHS:
            return step(tensors, given)
        reported, wait = self.graphs.rehearse(lambda: step(tensors, given))
        if wait is not None:
            self._give_up(f"it waits for the GPU at {wait}")
            return reported
        optimizers = self._calls[before:]
        like: dict[Any, Any] = {_NUMBERS: np.zeros(len(values) + 2 * len(optimizers), np.float32)}
        packed = Packed(like | (dict(enumerate(arrays)) if rows is None else {_ROWS: rows}), self._device)
        columns = packed.tensors if rows is None else tensors

        def fixed_step() -> _Reported:
            self._slots = iter(packed.tensors[_NUMBERS][len(values) :])
            try:
                return step(columns, packed.tensors[_NUMBERS][: len(values)])
            finally:
                self._slots = None

        try:
            self._fixed[form] = _Fixed(packed, columns, optimizers, self.graphs.capture(fixed_step))
        except RuntimeError as cause:
            self._give_up(str(cause).partition("\n")[0])
        return reported

    def _give_up(self, reason: str) -> None:
        self.graphs = None
        self._fixed.clear()
        logging.getLogger("relayrl").warning(
            "The step cannot be captured as a CUDA graph (%s), so it runs plainly.", reason
        )

    def _upload(self, array: Any) -> Tensor:
        if (known := self._compute.uploads.get(id(array))) is not None:
            return known[1]  # type: ignore[no-any-return]
        tensor = torch.from_numpy(np.require(array, on_device(array.dtype), ("C", "W")))
        if self._compute.on_cuda and tensor.nbytes <= _MOST_PINNED_BYTES:
            # A copy from other memory may wait for the device. torch reuses this memory only once it is read.
            tensor = tensor.pin_memory()
        tensor = tensor.to(self._device, non_blocking=self._compute.on_cuda)
        if array.dtype == np.uint8 and array.nbytes > _LARGE_BYTES and len(self._compute.uploads) < 4:
            self._compute.uploads[id(array)] = (array, tensor)
        return tensor

    def _step(
        self, columns: Mapping[str, Any], numbers: Numbers, values: Tensor, measured: bool
    ) -> _Reported:
        names = [name for name, number in numbers.items() if not is_setting(number)]
        counted = self._going.clone()
        with acting_through(self):
            try:
                given = self._function(
                    Steps(**columns), **{**numbers, **dict(zip(names, values, strict=True))}
                )
            finally:
                self.shared.clear()
        figures = {
            name: figure.detach().float() if isinstance(figure, Tensor) else self._counts.new_full((), figure)
            for name, figure in ((measured and given) or {}).items()
        }
        single = {name: figure for name, figure in figures.items() if not figure.ndim}
        stacked = (
            torch.where(counted, torch.stack([*single.values(), counted.float()]), 0)
            if single
            else self._counts[:0]
        )
        return _Reported(tuple(single), stacked, {name: each for name, each in figures.items() if each.ndim})

    def _read(
        self, totals: Mapping[tuple[str, ...], Tensor], arrays: Mapping[str, Tensor], figures: Figures
    ) -> bool:
        """Brings all that the run counted to the host in one copy, and returns whether it stayed finite."""
        parts = [self._counts, *totals.values(), *(array.reshape(-1) for array in arrays.values())]
        flat = torch.cat(parts).cpu().numpy()
        (moved, stopped), stop = flat[:2].tolist(), 2
        for names in filter(None, totals):
            *values, counted = flat[stop : (stop := stop + len(names) + 1)].tolist()
            figures.numbers.append((names, values, counted))
        for name, array in arrays.items():
            figures.arrays[name] = flat[stop : (stop := stop + array.numel())].reshape(array.shape)
        for adam in self._calls[: int(moved)]:  # The calls that moved are always the first ones.
            adam.steps += 1
        return bool(stopped or moved == len(self._calls))

    def _leaves_of(self, parameters: Parameters) -> dict[str, Tensor]:
        if parameters not in self._leaves:
            views = parameters.named(torch.as_tensor(parameters.values))
            self._leaves[parameters] = {name: view.detach().requires_grad_() for name, view in views.items()}
        return self._leaves[parameters]

    def read(self, parameters: Parameters, name: str) -> Tensor:
        return self._leaves_of(parameters)[name]

    def _correct(self, adam: Adam) -> tuple[float, float]:
        """Counts a call of `minimize`, and gives its bias corrections.

        It assumes that every earlier call of this run has moved. If one has not, this one will not either.
        """
        self._calls.append(adam)
        self._asked[adam] += 1
        return adam.corrections(adam.steps + self._asked[adam])

    def minimize(self, adam: Adam, loss: Tensor, rate: Any, rates: Mapping[str, Any]) -> None:
        leaves = list(self._leaves_of(adam.parameters).values())
        found = torch.autograd.grad(loss, leaves, retain_graph=True, allow_unused=True)
        if all(gradient is None for gradient in found):
            raise ValueError("The loss depends on none of the optimiser's weights.")
        corrections = self._correct(adam) if self._slots is None else (next(self._slots), next(self._slots))
        with torch.no_grad():
            parts = [torch.zeros_like(w) if g is None else g for w, g in zip(leaves, found, strict=True)]
            flat = torch.cat([part.reshape(-1) for part in parts])
            adam.move_in_torch(flat, corrections, self._going, rate, rates)
            self._counts[0].add_(self._going)
        self.shared.clear()
        if self._device == "cpu":  # A GPU is no slower on denormal numbers.
            adam.flush(adam.steps + self._asked[adam])

    def follow(self, targets: Parameters, source: Parameters, tau: Any) -> None:
        with torch.no_grad():
            values = torch.as_tensor(targets.values)
            moved = values.clone()
            polyak(moved, torch.as_tensor(source.values), tau)
            torch.where(self._going, moved, values, out=values)

    def stop_above(self, value: Tensor, limit: Any) -> None:
        stopping = self._going & (value.detach().reshape(()) > limit)
        self._counts[1].add_(stopping)
        self._going &= ~stopping
