"""PPO on batched simulators, beside rsl_rl: python -m benchmarks.batched [trivial] [go1] [reward]

`trivial` and `go1` compare speed, and `reward` what both learn on Go1 in equally many steps. Go1 takes 3.5 GB a side.
With BENCH_CLOCK=processor, each side has one thread and processor time is measured, which suits a busy machine.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys

from benchmarks.batched.sides import STEPS, WORKLOADS
from benchmarks.slices import ROOT, alternate, hardware, median_rate, print_row, ratio

MOST_THREADS = 1 if os.environ.get("BENCH_CLOCK") == "processor" else min(os.cpu_count() or 1, 4)


def side(name: str, who: str, threads: int, seed: int = 0) -> list[str]:
    return ["benchmarks.batched.sides", name, who, str(threads), str(seed)]


def speed(name: str, rounds: int) -> None:
    """A turn is one rollout and its update. rsl_rl gets the better of one thread and all."""
    peers = {f"rsl_rl {n}": side(name, "rsl_rl", n) for n in sorted({1, MOST_THREADS})}
    results = alternate({"relayrl": side(name, "relayrl", MOST_THREADS)} | peers, rounds)
    if name == "go1":
        results = {
            who: [turn | {"rate": turn["own_rate"]} for turn in turns] for who, turns in results.items()
        }
    ours, theirs = results["relayrl"], max((results[peer] for peer in peers), key=median_rate)
    print_row(f"`{name}`", median_rate(ours), median_rate(theirs), ratio(ours, theirs))


def rewards(who: str, seed: int, updates: int) -> list[float]:
    """Each rollout's mean reward for a step. Neither side's result depends on the machine's load."""
    command = [sys.executable, "-m", *side("go1", who, 1, seed)]
    done = subprocess.run(
        command, cwd=ROOT, input="\n" * (updates - 1), text=True, stdout=subprocess.PIPE, check=True
    )
    return [json.loads(line[5:])["reward"] for line in done.stdout.splitlines() if line.startswith("turn ")]


def learning(seeds: list[int], updates: int) -> None:
    """Shows the reward for 1,000 steps, which is a whole episode's, in each quarter of the run."""
    edges = [updates * quarter // 4 for quarter in range(5)]
    steps = STEPS * WORKLOADS["go1"].copies
    print_row("Side", "Seed", *(f"To step {steps * edge:,}" for edge in edges[1:]), heading=True)
    for seed in seeds:
        for who in ("relayrl", "rsl_rl"):
            earned = rewards(who, seed, updates)
            quarters = (statistics.fmean(earned[edges[n] : edges[n + 1]]) for n in range(4))
            print_row(who, seed, *(f"{1000 * mean:.2f}" for mean in quarters))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), help="trivial, go1, reward")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--updates", type=int, default=160)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*WORKLOADS, "reward"}:
        parser.error(f"there is no workload {', '.join(unknown)}")
    print(hardware(), end="\n\n")
    if timed := [name for name in WORKLOADS if name in arguments.names]:
        print_row("Workload", "Steps/s", "rsl_rl's", "Against rsl_rl", heading=True)
    for name in timed:
        speed(name, arguments.rounds)
    if "reward" in arguments.names:
        learning(arguments.seeds, arguments.updates)


if __name__ == "__main__":
    main()
