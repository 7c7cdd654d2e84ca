"""How soon `relayrl serve http` answers again after SIGTERM: python -m benchmarks.restart [--open N]"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.slices import hardware
from relayrl_core import Agent
from tests.processes import COMMAND, free_port, wait_for, write_config
from tests.web import Client

SEEN, ROUNDS = np.full(5, 0.5, np.float32), 5
TABLES = {
    "spaces": {
        "observation": {"type": "Box", "low": 0, "high": 1, "shape": [5]},
        "action": {"type": "Discrete", "n": 5},
    },
    "algorithm": {"name": "ppo"},
    "agent": {"learn": True},
    "rewards": {"window_seconds": 3600},
    "run": {"out": "run"},
}


def start_and_stop(config: Path, port: int) -> tuple[float, float, float, float]:
    """The seconds to the first decision, the server's processor seconds by then, to its learner, and to stop."""
    client, began = Client(port), time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*COMMAND, "serve", "http", config], **quiet) as server:
        try:
            wait_for(lambda: client("POST /v1/decisions", {"observation": SEEN.tolist()})[0] == 200)
            answering, processor = (
                time.perf_counter() - began,
                sum(psutil.Process(server.pid).cpu_times()[:2]),
            )
            wait_for(lambda: client("GET /healthz")[1]["status"] == "ok")
            learning = time.perf_counter() - began
        finally:
            server.terminate()
        assert server.wait() == 0
    return answering, processor, learning, time.perf_counter() - began - learning


def main(folder: Path, open_decisions: int) -> None:
    port = free_port()
    config = write_config(folder / "run.toml", TABLES | {"server": {"port": port}})
    with Agent(config) as agent:
        for number in range(open_decisions):
            agent.decide(SEEN, f"order-{number}")
    rounds = [start_and_stop(config, port) for _ in range(ROUNDS)]
    answering, processor, learning, stopping = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"With {open_decisions:,} open decisions, a restart answers after {answering:.2f} s ({processor:.2f} s of "
        f"processor time) and learns after {learning:.2f} s. SIGTERM ends it in {stopping:.2f} s."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--open", type=int, default=100_000, metavar="N", help="open decisions (default: 100000)"
    )
    count = parser.parse_args().open
    print(hardware())
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), count)
