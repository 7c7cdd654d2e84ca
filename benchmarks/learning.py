"""Whether the shipped configs learn, seed by seed: python -m benchmarks.learning [NAME ...]"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.slices import ROOT, print_row

# By example: the mean return to reach, the number of seeds, and the episodes to score over.
BARS = {
    "cartpole": (495, 5, 20),
    "acrobot": (-95, 5, 20),
    "pendulum": (-250, 5, 20),
    "sac_pendulum": (-200, 3, 20),
    "sac_cartpole": (450, 3, 20),
    "sac_platform": (0.85, 3, 20),
    "ippo_spread": (-17, 3, 100),
    "mappo_spread": (-17, 3, 100),
}
COMMAND = [sys.executable, "-m", "relayrl_core"]


def relayrl(*arguments: object) -> dict[str, float]:
    done = subprocess.run(
        [*COMMAND, *map(str, arguments), "--json"], capture_output=True, text=True, check=True
    )
    return json.loads(done.stdout)


def score(config: Path, seed: int, episodes: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        relayrl("train", config, "--out", folder, "--set", f"run.seed={seed}")
        return relayrl("eval", folder, "--episodes", episodes)["mean_return"]


def served_score(config: Path) -> float:
    """The same config, behind a training server with two collectors."""
    link = ["--set", "transport.name=zmq", "--set", "transport.address=tcp://127.0.0.1:17776"]
    with tempfile.TemporaryDirectory() as folder:
        collectors = [
            subprocess.Popen([*COMMAND, "collect", config, *link], stdout=subprocess.DEVNULL) for _ in "ab"
        ]
        try:
            relayrl("serve", "training", config, "--out", folder, *link)
        finally:
            for collector in collectors:
                collector.kill()
                collector.wait()
        return relayrl("eval", folder, "--episodes", 20)["mean_return"]


def main(names: list[str]) -> None:
    print_row("Example", "Bar", "Mean return by seed", "Reached", heading=True)
    for name in names or [*BARS, "sac_pendulum:served"]:
        example, _, served = name.partition(":")
        (bar, seeds, episodes), config = BARS[example], ROOT / "examples" / f"{example}.toml"
        scores = (
            [served_score(config)] if served else [score(config, seed, episodes) for seed in range(seeds)]
        )
        reached = f"{sum(each >= bar for each in scores)} of {len(scores)}"
        print_row(f"`{name}`", str(bar), ", ".join(f"{each:.4g}" for each in scores), reached)


if __name__ == "__main__":
    main(sys.argv[1:])
