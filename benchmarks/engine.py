"""Where a run's time goes on the compiled engine: python -m benchmarks.engine [WORKLOAD ...]

It reads the engine's internals. The timers' own cost counts as our Python.
"""

import collections
import ctypes
import functools
import math
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks.sides import train_ours
from benchmarks.slices import ROOT, hardware, print_row
from benchmarks.workloads import RATES

SECONDS = 8.0
NAMES = ("sac-small", "ppo-pendulum", "ppo-small", "ppo-wide", "sac", "dqn", "td3", "ppo-lstm")


def peak_of_a_core() -> float:
    """Operations a second, in a loop of nothing but independent multiply-adds."""
    from relayrl_nets.arrays import aligned_zeros
    from relayrl_nets.compiler import machine
    from relayrl_nets.compiler.arithmetic import multiply_add
    from relayrl_nets.compiler.code import POINTER, Code, Variable, floats

    code, cpu, rounds = Code(POINTER), machine.this_cpu(), 2_000_000
    places = [code.parameters[0].at(16 * n) for n in range(math.prod(cpu.tile))]
    sums, factor = [Variable(place.load(floats(16))) for place in places], places[0].broadcast(16)
    with code.loop(0, rounds):
        for total in sums:
            total.set(multiply_add(factor, factor, total.get()))
    for place, total in zip(places, sums, strict=True):
        place.store(total.get())
    function, memory = (
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(*machine.load(cpu, [code.text()])),
        aligned_zeros(1024),
    )

    def seconds() -> float:
        began = time.perf_counter()
        function(memory.ctypes.data)
        return time.perf_counter() - began

    return 2 * 16 * len(sums) * rounds / min(seconds() for _ in range(30))


def multiplications(program: Any) -> int:
    """In a program's matrix products, for one row."""
    total = 0
    for node in program._plan.views:
        if node.operator == "Gemm":
            total += abs(math.prod(node.shape) * node.operands[0].shape[1])
        elif node.operator in ("Scan", "ScanBack"):
            total += math.prod(node.operands[1 if node.operator == "Scan" else 3].shape)
    return total


def measure(name: str) -> None:
    import gymnasium
    from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

    from relayrl_core import count_cores
    from relayrl_nets.compiler.program import Program
    from relayrl_nets.engines import recording

    spent: dict[str, float] = collections.defaultdict(float)

    def timed(part: str, function: Callable[..., Any], operations: int = 0) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            began = time.perf_counter()
            result = function(*arguments)
            spent[part] += time.perf_counter() - began
            spent["operations"] += operations
            return result

        return call

    prepare, count = Program.prepare, functools.cache(multiplications)

    def prepare_timed(program: Any, *arguments: Any) -> Any:
        run, learns = prepare(program, *arguments), not program.outputs
        return timed("steps", run, 2 * count(program) * program.rows) if learns else timed("acting", run)

    Program.prepare = prepare_timed
    for kind in (Program, recording.Recording):
        kind.__init__ = timed("compiling", kind.__init__)
    for kind in (gymnasium.wrappers.TimeLimit, CartPoleVectorEnv):
        kind.step = timed("environment", kind.step)
    work, start = RATES[name], list[float]()

    def tick(done: int, _: object) -> None:
        if not start and done >= max(work.warm_up, 3000):
            start.extend((time.perf_counter(), spent["compiling"]))
            spent.clear()
        elif start and (whole := time.perf_counter() - start[0]) > SECONDS:
            shares = [spent[part] / whole for part in ("steps", "acting", "environment")]
            of_peak = spent["operations"] / spent["steps"] / (peak_of_a_core() * min(count_cores(), 8))
            print_row(
                f"`{name}`",
                f"{start[1]:.2f}",
                *(f"{share:.0%}" for share in (of_peak, *shares, 1 - sum(shares))),
            )
            sys.exit()

    train_ours(work, None, tick)


def main(names: list[str]) -> None:
    if len(names) == 1:
        return measure(*names)
    print(f"{hardware()}; a core's peak is {peak_of_a_core() / 1e9:.0f} GFLOP/s\n")
    headings = (
        "Compiling, s",
        "A step's share of the peak",
        "Gradient steps",
        "Acting and values",
        "Environment",
        "Our Python",
    )
    print_row("Workload", *headings, heading=True)
    for name in names or NAMES:  # A process of its own has compiled nothing yet.
        subprocess.run([sys.executable, "-m", "benchmarks.engine", name], cwd=ROOT, check=True)
    return None


if __name__ == "__main__":
    main(sys.argv[1:])
