"""Whether the shipped configs learn, seed by seed: python -m benchmarks.learning [NAME ...]

A name is an example, such as `cartpole`, or one that learns over the link, such as `cartpole:zmq`.
With `:plain` it has no memory and no hindsight, and must then miss its bar.
The exit status is 1 if too few seeds of any name reach its bar.
"""

import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.slices import ROOT, print_row
from tests.links import started
from tests.nats_server import NatsServer
from tests.processes import COMMAND, environment, free_port, write_config
from tests.projects import install


class Bar(NamedTuple):
    mean_return: float
    """Of the best actions of the last model."""
    needed: int
    seeds: int
    episodes: int = 20
    figure: str = "mean_return"
    """What the bar is of, if not the return."""


BARS = {
    "cartpole": Bar(495, 4, 5),
    "acrobot": Bar(-80, 4, 5, 100),
    "pendulum": Bar(-160, 4, 5, 750),
    "lander": Bar(270, 4, 5, 100),
    "sac_pendulum": Bar(-200, 2, 3),
    "sac_cartpole": Bar(475, 5, 5, 100),
    "sac_platform": Bar(0.85, 2, 3),
    "sac_mountain_car": Bar(88, 2, 3),
    "dqn_cartpole": Bar(475, 2, 3),
    "dqn_acrobot": Bar(-90, 2, 3),
    "td3_pendulum": Bar(-170, 2, 3, 100),
    "dqn_bit_flipping": Bar(0.9, 2, 3, 100, "success_rate"),
    "dqn_bit_flipping:plain": Bar(0.9, 0, 3, 100, "success_rate"),
    "memory_cartpole": Bar(475, 2, 3),
    "memory_cartpole:plain": Bar(475, 0, 3),
    "memory_popgym": Bar(0.9, 2, 3, 100),
    "memory_popgym:plain": Bar(0.9, 0, 3, 100),
    "ippo_spread": Bar(-17, 2, 3, 100),
    "mappo_spread": Bar(-17, 2, 3, 100),
    "cartpole:zmq": Bar(475, 1, 1),
    "cartpole:nats": Bar(475, 1, 1),
    "cartpole:codecs": Bar(475, 1, 1),
    "cartpole:process": Bar(475, 1, 1),
    "sac_pendulum:zmq": Bar(-200, 1, 1),
    "reinforce:zmq": Bar(200, 1, 1),
    "dqn:zmq": Bar(70, 1, 1),
}
# Ray looks for other machines, and HalfCheetah takes a quarter of an hour.
ON_REQUEST = {"cartpole:ray": Bar(475, 1, 1), "sac_cheetah": Bar(6500, 1, 1)}
CODECS = [
    {"name": "quantize", "format": "int8_symmetric"},
    {"name": "zstd"},
    {"name": "checksum"},
    {"name": "encrypt", "key": {"file": "link.key"}},
]


def relayrl(*arguments: object, folder: Path) -> dict[str, float]:
    command = [*COMMAND, *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(folder / "site"))
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def read_example(example: str, folder: Path) -> dict[str, Any]:
    """An example that is a plugin is installed in `folder`."""
    config = ROOT / "examples" / f"{example}.toml"
    if not config.exists():
        install(folder / "site", ROOT / "examples" / example)
        config = ROOT / "examples" / example / "cartpole.toml"
    shutil.copy(ROOT / "examples" / "partial.py", folder)
    return tomllib.loads(config.read_text())


def serve(tables: dict[str, Any], way: str, folder: Path) -> None:
    """Trains behind a training server with two collectors."""
    with contextlib.ExitStack() as stack:
        transport = {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}"}
        if way == "nats":
            transport = {"name": "nats", "address": stack.enter_context(NatsServer()).address}
        if way == "codecs":
            relayrl("keys", "shared", folder / "link", folder=folder)
            tables = tables | {"codecs": CODECS}
        config = write_config(folder / "run.toml", tables | {"transport": transport})
        for _ in range(2):
            stack.enter_context(started("collect", config, log=folder / "log"))
        relayrl("serve", "training", config, folder=folder)


def score(name: str, seed: int, bar: Bar) -> float:
    example, _, way = name.partition(":")
    with tempfile.TemporaryDirectory() as temporary:
        tables = read_example(example, folder := Path(temporary))
        tables["run"] |= {"seed": seed, "out": "run"}
        if way == "plain":
            way, _ = "", tables["algorithm"].pop("her", None) or tables["algorithm"]["network"].pop("memory")
        if way in ("zmq", "nats", "codecs"):
            serve(tables, way, folder)
        else:
            tables |= {"collectors": {"name": way, "count": 2}} if way else {}
            relayrl("train", write_config(folder / "run.toml", tables), folder=folder)
        return relayrl("eval", folder / "run", "--episodes", bar.episodes, folder=folder)[bar.figure]


def main(names: list[str]) -> str | None:
    bars, missed = BARS | ON_REQUEST, []
    if unknown := [name for name in names if name not in bars]:
        return f"There is no bar for {', '.join(unknown)}. Choose from: {', '.join(bars)}."
    print_row("Example", "Bar", "Score by seed", "Mean", "Reached", "Needed", heading=True)
    for name in names or BARS:
        bar = bars[name]
        scores = [score(name, seed, bar) for seed in range(bar.seeds)]
        reached, shown = sum(each >= bar.mean_return for each in scores), (f"{each:.4g}" for each in scores)
        mean = f"{statistics.fmean(scores):.4g}"
        print_row(
            f"`{name}`", bar.mean_return, ", ".join(shown), mean, f"{reached} of {bar.seeds}", bar.needed
        )
        missed += [name] * (reached < bar.needed if bar.needed else reached > 0)
    return f"Below the bar: {', '.join(missed)}" if missed else None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
