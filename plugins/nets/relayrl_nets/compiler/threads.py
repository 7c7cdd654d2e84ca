"""Runs a program's stages in one call into machine code, on the calling thread and on helpers.

The tasks of a stage are independent. The caller takes them from the front and the helpers from the back, so each
tends to meet the same data again, and nobody waits for a helper that is asleep or has no core.
"""

import ctypes
import functools
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from relayrl_nets.arrays import Array, aligned_zeros
from relayrl_nets.compiler import machine
from relayrl_nets.compiler.code import INTEGER, POINTER, Code, Value, Variable
from relayrl_nets.compiler.kernel import SCRATCH_FLOATS
from relayrl_nets.weights.compute import Compute

# A schedule is made of 64-bit words:
#   a header: the addresses of the shared words, of scratch memory and of `sleep`, and the count of stages;
#   a stage: the address of its tasks, their count, and whether to share them;
#   a task: the address of its first call, the count of its calls, and a kernel's `first`, `last`, `rows` and `pitch`;
#   a call: the kernel's address, the count of its arrays, and their addresses.
_STAGE_WORDS, _TASK_WORDS = 3, 6
# The words that the threads share. `_UNCLAIMED` has the first free task in its low half, and the end in its high half.
_UNCLAIMED, _TASKS, _FINISHED, _BUSY = 0, 1, 8, 16
_SPINS = 10_000  # A few hundred microseconds, which bridges the gap between two gradient steps.
# If the caller is off its core for this share of a trial's time, others need the cores, and the helpers rest.
_TRIAL_SECONDS, _SECONDS_BETWEEN_TRIALS, _MOST_LOST, _REST_SECONDS = 0.03, 0.3, 0.25, 1.0


def _word(pointer: Value, index: Value | int, type: str = INTEGER) -> Value:
    return pointer.at(index, INTEGER).load(type)


def _read_shared(code: Code, shared: Value, index: int) -> Value:
    return code.emit(INTEGER, f"load atomic i64, {shared.at(index, INTEGER)} acquire, align 8")


def _perform(code: Code, task: Value, scratch: Value) -> None:
    call = Variable(_word(task, 0, POINTER))
    with code.loop(0, _word(task, 1)):
        arrays, numbers = call.get().at(2, INTEGER), [_word(task, n) for n in range(2, _TASK_WORDS)]
        code.call("void", _word(call.get(), 0, POINTER), arrays, *numbers, scratch)
        call.set(arrays.at(_word(call.get(), 1), INTEGER))


def _claim_tasks(code: Code, shared: Value, scratch: Value, spins: Variable, from_back: bool) -> None:
    """Performs tasks until none is free. Each one sets `spins` back to zero."""
    word = Variable(code.integer(0))

    def any_is_free() -> Value:
        word.set(_read_shared(code, shared, _UNCLAIMED))
        return (word.get() & 0xFFFFFFFF) < (word.get() >> 32)

    with code.as_long_as(any_is_free):
        seen = word.get()
        left, task = (seen - (1 << 32), (seen >> 32) - 1) if from_back else (seen + 1, seen & 0xFFFFFFFF)
        swap = code.emit(
            "{i64, i1}", f"cmpxchg {shared.at(_UNCLAIMED, INTEGER)}, {seen}, {left} acq_rel acquire"
        )
        with code.when(code.emit("i1", f"extractvalue {swap}, 1")):
            _perform(code, _word(shared, _TASKS, POINTER).at(task * _TASK_WORDS, INTEGER), scratch)
            code.emit(INTEGER, f"atomicrmw add {shared.at(_FINISHED, INTEGER)}, i64 1 release")
            spins.set(code.integer(0))


def _spin(code: Code, spins: Variable, cpu: machine.Cpu) -> None:
    if cpu.is_x86:
        code.call("void", "llvm.x86.sse2.pause")
    elif cpu.triple.startswith(("aarch64", "arm64")):
        code.call("void", "llvm.aarch64.isb", code.constant("i32", 15))
    spins.set(spins.get() + 1)


def lead_text(cpu: machine.Cpu) -> str:
    """The caller's function."""
    code = Code(POINTER)
    (header,) = code.parameters
    shared, scratch, sleep = (_word(header, n, POINTER) for n in range(3))
    with code.loop(0, _word(header, 3)) as number:
        stage = header.at(4 + number * _STAGE_WORDS, INTEGER)
        tasks, count, sharing = _word(stage, 0, POINTER), _word(stage, 1), _word(stage, 2)
        with code.when(sharing.equals(0)), code.loop(0, count) as task:
            _perform(code, tasks.at(task * _TASK_WORDS, INTEGER), scratch)
        with code.when(sharing.differs(0)):
            shared.at(_TASKS, INTEGER).store(tasks)
            shared.at(_FINISHED, INTEGER).store(code.integer(0))
            code.emit(
                "void", f"store atomic {count << 32}, {shared.at(_UNCLAIMED, INTEGER)} release, align 8"
            )
            _claim_tasks(code, shared, scratch, spins := Variable(code.integer(0)), from_back=False)
            with code.as_long_as(lambda: _read_shared(code, shared, _FINISHED) < count):
                _spin(code, spins, cpu)
                with code.when(spins.get() > _SPINS):
                    code.call("void", sleep, code.constant("i32", 1))
    return code.text()


def help_text(cpu: machine.Cpu) -> str:
    """A helper's function. It returns when there has been nothing to do for a while."""
    code = Code(POINTER, POINTER)
    (shared, scratch), spins = code.parameters, Variable(code.integer(0))
    with code.as_long_as(lambda: spins.get() < _SPINS):
        _claim_tasks(code, shared, scratch, spins, from_back=True)
        _spin(code, spins, cpu)
    return code.text()


def _help(
    function: Callable[..., None], shared: Array, asleep: list[None], calls: "queue.SimpleQueue[bool]"
) -> None:
    scratch = aligned_zeros(SCRATCH_FLOATS)
    serve = functools.partial(function, shared.ctypes.data, scratch.ctypes.data)
    while calls.get():
        serve()
        while shared[_BUSY]:
            serve()
        asleep.append(None)


class Threads:
    """`count` includes the caller. The helpers start when first needed, and end with this object."""

    def __init__(self, count: int) -> None:
        self.count, self._helpers_are_taken = count, threading.Lock()
        cpu, address = machine.this_cpu(), ctypes.c_void_p
        lead, helping = machine.load(cpu, [lead_text(cpu), help_text(cpu)])
        # Calls of this type free the interpreter lock.
        self._lead = ctypes.CFUNCTYPE(None)(lead)
        self._help = ctypes.CFUNCTYPE(None, address, address)(helping)
        self._shared = aligned_zeros(48).view(np.int64)
        sleep = ctypes.CDLL("kernel32").Sleep if sys.platform == "win32" else ctypes.CDLL(None).usleep
        self._sleep = ctypes.cast(sleep, address).value or 0
        self._words = self._shared.data
        self._asleep: list[None] = []
        self._calls: queue.SimpleQueue[bool] | None = None
        self._resting_until = self._next_look = self._tried = self._lost = 0.0

    def bind(self, stages: Sequence[int], scratch: Array, is_shared: bool) -> Callable[[], None]:
        """A function that runs the stages, which are given as their words."""
        header = [self._shared.ctypes.data, scratch.ctypes.data, self._sleep, len(stages) // _STAGE_WORDS]
        words = [*header, *stages]
        run = functools.partial(self._lead, (ctypes.c_uint64 * len(words))(*words))
        return functools.partial(self._share, run) if is_shared else run

    def _share(self, run: Callable[[], None]) -> None:
        """Wakes the helpers for it, unless they are resting."""
        with self._helpers_are_taken:
            if (began := time.perf_counter()) < self._resting_until:
                return run()
            # Asking the system for the thread's time is slow beside a small step, so only some calls are looked at.
            on_core = time.thread_time() if began > self._next_look else None
            calls, self._words[_BUSY] = self._calls or self._start(), 1
            try:
                while self._asleep:
                    self._asleep.pop()
                    calls.put(True)
                run()
            finally:
                self._words[_BUSY] = 0
            return None if on_core is None else self._judge(began, time.thread_time() - on_core)

    def _judge(self, began: float, on_core: float) -> None:
        now = time.perf_counter()
        self._tried, self._lost = self._tried + now - began, self._lost + now - began - on_core
        if self._tried > _TRIAL_SECONDS:
            if self._lost > _MOST_LOST * self._tried:
                self._resting_until = now + _REST_SECONDS
            self._tried = self._lost = 0.0
            self._next_look = now + _SECONDS_BETWEEN_TRIALS

    def _start(self) -> "queue.SimpleQueue[bool]":
        self._calls = calls = queue.SimpleQueue[bool]()
        for _ in range(self.count - 1):
            arguments = (self._help, self._shared, self._asleep, calls)
            threading.Thread(target=_help, args=arguments, name="relayrl-learner", daemon=True).start()
            self._asleep.append(None)
            weakref.finalize(self, calls.put, False)
        return calls


_threads: "weakref.WeakKeyDictionary[Compute, Threads]" = weakref.WeakKeyDictionary()


def threads_of(compute: Compute) -> Threads:
    """All of a learner's programs share them."""
    return _threads.get(compute) or _threads.setdefault(compute, Threads(compute.compiled_threads))
