"""Runs functions of symbols on a minibatch: in parts that fit the cache, and on two cores if that pays."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from relayrl_backend_torch.arrays import Array, Floats, aligned_zeros
from relayrl_backend_torch.parameters import Parameters
from relayrl_backend_torch.partner import Job
from relayrl_backend_torch.program import Program, placeholder
from relayrl_backend_torch.symbols import ROWS, Symbol

Function = Callable[..., tuple[Sequence[Symbol], Mapping[str, Symbol]]]

_PART_ROWS = 1088
_KEPT_PLANS = 64
# Rows times weights. For less, waking a thread costs more than it saves.
_WORTH_A_THREAD = 3 << 19


@attrs.frozen(eq=False)
class _Trace:
    """What one function recorded."""

    program: Program
    heights: list[int]
    """Of its terms."""
    gradients: list[str]


@attrs.define(eq=False)
class _Plan:
    """All that a call with certain shapes does."""

    copies: list[tuple[Floats, int, Any]] = attrs.field(factory=list)
    """Where a program reads an argument, that argument's place, and which part of it."""
    threads: tuple[list[Job], list[Job]] = attrs.field(factory=lambda: ([], []))
    """The caller's jobs, and the partner's."""
    after: list[Job] = attrs.field(factory=list)
    terms: list[Floats] = attrs.field(factory=list)
    """By part."""


class Kernel:
    """Calls a function once, with symbols, and from then on repeats what it recorded.

    An array [features, rows] or [rows] becomes a symbol [features, rows], and a number one [1, 1].
    None and booleans stay, so the function may branch on them. It returns a list of *terms*, each
    [features, rows], and a dict of gradients by parameter name, each summed over the rows. No row
    may depend on another.

    Two threads share the rows of one function. Or they take one each of two functions, which get
    the same arguments and set different gradients; the slower should come first.
    """

    def __init__(self, parameters: Parameters, function: Function, other: Function | None = None) -> None:
        self._parameters, self._functions = parameters, [function, other] if other else [function]
        self._traces: dict[tuple[Any, ...], tuple[dict[int, Symbol], list[_Trace]]] = {}
        self._plans: dict[tuple[Any, ...], _Plan] = {}
        self._vectors = {(0, True): parameters.gradients}
        self._memory = aligned_zeros(0)

    def __call__(self, *arguments: Array | float | bool | None) -> Floats:
        """Sets those gradients, and returns the terms' features one after another, [features, rows]."""
        given: Any = arguments
        key = tuple([a if a is None or type(a) is bool else getattr(a, "shape", ()) for a in given])
        plan = self._plans.get(key) or self._plan(key)
        for target, place, part in plan.copies:
            target[...] = given[place] if part is None else given[place][part]
        self._parameters.compute.partner.share(*plan.threads)
        for job in plan.after:
            job()
        return plan.terms[0].copy() if len(plan.terms) == 1 else np.concatenate(plan.terms, axis=1)

    def _plan(self, key: tuple[Any, ...]) -> _Plan:
        """How the rows are split depends on the shapes alone, so one core adds in the same order as two."""
        counts = {shape[-1] for shape in key if isinstance(shape, tuple) and shape}
        if len(counts) != 1 or not min(counts):
            raise ValueError(f"A kernel's arrays must all have one number of rows, above 0, not {counts}.")
        (rows,) = counts
        symbols, traces = self._trace(
            tuple((*s[:-1], ROWS) if isinstance(s, tuple) and s else s for s in key)
        )
        shared = rows >= 32 and rows * len(self._parameters.values) >= _WORTH_A_THREAD
        halves = 2 if shared and len(traces) == 1 else 1
        parts = _split(rows, halves * -(-rows // (halves * _PART_ROWS)))
        heights = [height for trace in traces for height in trace.heights]
        take = self._allocate(rows, len(parts), [sum(heights), *(s.shape[0] for s in symbols.values())])

        plan = _Plan()
        numbers = {place: take(1, 1) for place, symbol in symbols.items() if symbol.shape[1] != ROWS}
        plan.copies += [(number, place, None) for place, number in numbers.items()]
        for index, part in enumerate(parts):
            width, half, first = part.stop - part.start, index % halves, index < halves
            columns = {place: take(s.shape[0], width) for place, s in symbols.items() if place not in numbers}
            plan.copies += [
                (a, place, (..., part) if len(parts) > 1 else None) for place, a in columns.items()
            ]
            arrays = {symbols[place]: array for place, array in (columns | numbers).items()}
            plan.terms.append(take(sum(heights), width))
            terms = iter(np.split(plan.terms[-1], np.cumsum(heights, dtype=int)))
            for number, trace in enumerate(traces):
                targets = [*itertools.islice(terms, len(trace.heights)), *self._views(trace, half, first)]
                jobs = plan.threads[half + number * shared]
                jobs.append(trace.program.bind(arrays, targets))
                jobs += [] if first else [self._adding(trace, (half, True), (half, False))]
        plan.after += [self._adding(traces[0], (0, True), (1, True))] if halves > 1 else []
        if len(self._plans) >= _KEPT_PLANS:
            del self._plans[next(iter(self._plans))]
        self._plans[key] = plan
        return plan

    def _trace(self, kinds: tuple[Any, ...]) -> tuple[dict[int, Symbol], list[_Trace]]:
        """The arguments' symbols by place, and what each function made of them."""
        if kinds not in self._traces:
            symbols = {n: placeholder(k) for n, k in enumerate(kinds) if isinstance(k, tuple)}
            traces = []
            for function in self._functions:
                terms, gradients = function(*(symbols.get(n, kind) for n, kind in enumerate(kinds)))
                self._check(terms, gradients)
                program = Program([*terms, *gradients.values()], self._parameters.compute.threads_per_half)
                traces.append(_Trace(program, [term.shape[0] for term in terms], list(gradients)))
            self._traces[kinds] = symbols, traces
        return self._traces[kinds]

    def _check(self, terms: Sequence[Symbol], gradients: Mapping[str, Symbol]) -> None:
        if wrong := [term.shape for term in terms if term.shape[1] != ROWS]:
            raise ValueError(f"A kernel's term must have an entry per row, but one is {wrong[0]}.")
        for name, gradient in gradients.items():
            if gradient.shape != (wanted := Symbol.watching(self._parameters[name]).shape):
                raise ValueError(f'The gradient of "{name}" is {gradient.shape}, but must be {wanted}.')

    def _allocate(self, rows: int, parts: int, heights: list[int]) -> Callable[[int, int], Floats]:
        """A function that cuts matrices from memory that all plans share, so ragged batches leave it level."""
        if (size := rows * sum(heights) + 16 * parts * len(heights)) > len(self._memory):
            self._memory = aligned_zeros(size + size // 8)
            self._plans.clear()
        used = 0

        def take(height: int, width: int) -> Floats:
            nonlocal used
            start, used = used, used - (-height * width // 16) * 16
            return self._memory[start : start + height * width].reshape(height, width)

        return take

    def _views(self, trace: _Trace, half: int, first: bool) -> list[Floats]:
        """Where the first part of a half, or else its later ones, put their gradients."""
        parameters = self._parameters
        if trace.gradients and (half, first) not in self._vectors:
            self._vectors[half, first] = aligned_zeros(len(parameters.gradients))
        return [
            self._vectors[half, first][parameters.spans[name]].reshape(len(parameters[name]), -1)
            for name in trace.gradients
        ]

    def _adding(self, trace: _Trace, total: tuple[int, bool], addend: tuple[int, bool]) -> Job:
        pairs = list(zip(self._views(trace, *total), self._views(trace, *addend), strict=True))
        return lambda: [np.add(a, b, a) for a, b in pairs]


def _split(rows: int, count: int) -> list[slice]:
    """Near-equal parts, which are whole vector registers wide but for the last."""
    edges = [16 * round(rows * n / (16 * count)) for n in range(count)]
    return [slice(*pair) for pair in itertools.pairwise([*edges, rows])]
