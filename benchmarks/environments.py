"""PPO on HalfCheetah, by the way that its copies are stepped: python -m benchmarks.environments"""

import dataclasses
import sys

from benchmarks.sides import train_ours
from benchmarks.slices import Turns, alternate, hardware, median_rate, print_row, ratio
from benchmarks.workloads import RATES

WORK = dataclasses.replace(RATES["ppo-wide"], env="HalfCheetah-v5", warm_up=8192)
WAYS = {"a loop": {}, "`workers = 2`": {"workers": 2}, "`envpool`": {"name": "envpool"}}


def main() -> None:
    results = alternate({way: ["benchmarks.environments", way] for way in WAYS}, 7)
    print(hardware(), end="\n\n")
    print_row("Stepped by", "Steps/s", "Against the loop", heading=True)
    for way, slices in results.items():
        print_row(way, median_rate(slices), ratio(slices, results["a loop"]))


if __name__ == "__main__":
    if sys.argv[1:]:
        env = {"id": WORK.env, "count": WORK.copies} | WAYS[sys.argv[1]]
        train_ours(WORK, None, Turns(WORK.warm_up).tick, env=env)
    else:
        main()
