"""Speed and memory beside Stable-Baselines3, SBX and RLtools: make bench [WORKLOADS="ppo-small act"]

With BENCH_DEVICE=cuda, we and Stable-Baselines3 learn on the GPU.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tomli_w

from benchmarks.sides import DEVICE, our_config
from benchmarks.slices import ROOT, alternate, hardware, median_rate, print_row, python_for, ratio
from benchmarks.workloads import GPU_RATES, RATES, WHOLE

THREADS = sorted({1, min(os.cpu_count() or 1, 4)})


def worker(name: str, side: str, threads: int = 0) -> list[str]:
    return ["benchmarks.worker", name, side, str(threads)]


def rates(name: str, rounds: int) -> None:
    work = (RATES | GPU_RATES)[name]
    peers = [peer for peer in work.peers if peer == "sb3" or DEVICE == "cpu"]
    workers = {side: worker(name, side) for side in ("relayrl", *peers) if side != "sb3"}
    results = alternate(workers | {f"sb3 {n}": worker(name, "sb3", n) for n in THREADS}, rounds)
    results["sb3"] = max((results[f"sb3 {n}"] for n in THREADS), key=median_rate)
    ours = results["relayrl"]
    ratios = [ratio(ours, results[peer]) if peer in peers else "" for peer in ("sb3", "sbx", "rltools")]
    memory = " / ".join(f"{results[side][-1]['megabytes']:.0f}" for side in ("relayrl", "sb3"))
    print_row(f"`{name}`", median_rate(ours), *ratios, memory)


def act(rounds: int) -> None:
    sides = ("relayrl", "files", "learner", "onnxruntime", "sb3")
    results = alternate({side: worker("act", side) for side in sides}, rounds)
    ours, files, learner, bare, sb3 = (1e6 / median_rate(slices) for slices in results.values())
    print(
        f"\n`act`: {ours:.1f} us with the memory sink; bare onnxruntime {bare:.1f} us; SB3's predict {sb3:.0f} us."
    )
    print(
        f"That is {ratio(results['onnxruntime'], results['relayrl'])} the time of bare onnxruntime,", end=" "
    )
    print(f"and {ratio(results['relayrl'], results['sb3'])} quicker than SB3.")
    for side, what, cost in (("files", "the arrow sink", files), ("learner", "a child learner", learner)):
        times = ratio(results["onnxruntime"], results[side])
        print(f"With {what} it takes {cost:.1f} us, which is {times} the time of bare onnxruntime.")


def whole(rounds: int) -> None:
    def seconds(*command: str) -> float:
        began = time.perf_counter()
        subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
        return time.perf_counter() - began

    ours, theirs = [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            (config := Path(folder, "whole.toml")).write_text(tomli_w.dumps(our_config(WHOLE)))
            ours.append(
                seconds(sys.executable, "-m", "relayrl_core", "train", str(config), "--out", f"{folder}/run")
            )
        theirs.append(min(seconds(python_for("sb3"), "-m", *worker("whole", "sb3", n)) for n in THREADS))
    mine, sb3 = statistics.median(ours), statistics.median(theirs)
    print(f"\nWhole process, CartPole: {mine:.1f} s; SB3 {sb3:.1f} s; {sb3 / mine:.2f}x quicker.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=[*RATES, "act", "whole"], help=f"{', '.join(RATES)}, act, whole"
    )
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*RATES, *GPU_RATES, "act", "whole"}:
        parser.error(f"there is no workload {', '.join(unknown)}")
    print(hardware(), end="\n\n")
    if chosen := [name for name in RATES | GPU_RATES if name in arguments.names]:
        against = [f"Against {peer}" for peer in ("SB3", "SBX", "RLtools")]
        print_row("Workload", "Steps/s", *against, "Peak MB, ours / SB3", heading=True)
    for name in chosen:
        # A slice of SAC is at least 200 steps. It needs 5,000 in all, for Adam's moments can turn denormal.
        rates(name, max(arguments.rounds, 25) if name == "sac" and DEVICE == "cpu" else arguments.rounds)
    if "act" in arguments.names:
        act(arguments.rounds)
    if "whole" in arguments.names:
        whole(max(arguments.rounds // 3, 1))


if __name__ == "__main__":
    main()
