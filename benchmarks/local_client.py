"""CartPole from Node through `relayrl serve http`: python -m benchmarks.local_client [--seeds N] [--free]

For each seed three sides take turns, with PPO's defaults: `relayrl train`, the JavaScript client, and /v1/actors.
Solved is a mean of 475 over 20 training episodes in a row. The client flushes after each episode, and its time
includes that. With --free it only yields to the event loop there, and so may outrun the learner.
"""

import argparse
import collections
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

import gymnasium

from benchmarks.slices import ROOT, hardware
from relayrl_core import train
from tests.processes import free_port, write_config
from tests.toolchains import program, run
from tests.web import serving

SOLVED, EPISODES, MOST_STEPS = 475, 20, 400_000
ALGORITHM = {"name": "ppo"}


class Solved(BaseException):
    """Ends a local run. It is no `Exception`, so that it is not taken for the environment's failure."""


class UntilSolved(gymnasium.Wrapper):
    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self.steps, self._ends = 0, collections.deque([0], maxlen=EPISODES + 1)

    def step(self, action: Any) -> Any:
        result = super().step(action)
        self.steps += 1
        if result[2] or result[3]:
            self._ends.append(self.steps)
            if self.steps - self._ends[0] >= SOLVED * EPISODES:  # Each step earns 1.
                raise Solved
        return result


def local_steps(folder: Path, seed: int) -> int:
    config, env = {"run": {"steps": MOST_STEPS, "seed": seed}, "env": {"count": 1}}, UntilSolved()
    try:
        train(config | {"algorithm": ALGORITHM}, folder / "local", env=lambda: env)
    except Solved:
        return env.steps
    return MOST_STEPS


def through_the_server(folder: Path, seed: int, sides: list[str]) -> list[dict[str, float]]:
    """The sides share a server, and only the first finds it untrained."""
    tables = {"run": {"out": "served", "seed": seed}, "env": {"id": "CartPole-v1", "count": 1}}
    config = write_config(folder / "run.toml", tables | {"algorithm": ALGORITHM})
    script = ROOT / "benchmarks" / "local_client.mjs"
    with serving(config, port := free_port()) as (server, _):
        printed = [run(program("node"), script, side, f"http://127.0.0.1:{port}", seed) for side in sides]
        server.terminate()
        server.wait()
    return list(map(json.loads, printed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--free", action="store_true")
    arguments, rows = parser.parse_args(), []
    print(hardware())
    print("seed, steps in a local run, steps with the client, its steps/s, steps/s of /v1/actors")
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as name:
            sides = ["free" if arguments.free else "flushing", "actors"]
            local, (ours, peer) = local_steps(Path(name), seed), through_the_server(Path(name), seed, sides)
        assert not ours["dropped"]
        rows.append((local, ours["steps"], *(side["steps"] / side["seconds"] for side in (ours, peer))))
        print(seed, *(f"{figure:,.0f}" for figure in rows[-1]), sep="  ")
    local, served, _, _ = map(statistics.median, zip(*rows, strict=True))
    speed = statistics.median(ours / peer for _, _, ours, peer in rows)
    print(
        f"Medians: {served / local:.2f}x the steps of a local run, at {speed:.1f}x the steps/s of /v1/actors."
    )


if __name__ == "__main__":
    main()
