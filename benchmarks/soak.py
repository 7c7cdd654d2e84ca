"""Kills application, server, broker and learner at random, and checks by content what was stored.

python -m benchmarks.soak [KILLS]. Each observation says which process, episode and step it is from.
"""

import collections
import contextlib
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from gymnasium import spaces

from relayrl_core import Agent, read_trajectories
from tests.nats_server import NatsServer
from tests.processes import COMMAND, ROOT, free_port, wait_for, write_config

LENGTH = 7
# The queue has an episode within a second. With a child learner only the agent's own sink can be read back,
# and that flushes a second after it has been written to.
MARGIN_SECONDS = {"zmq": 1.0, "nats": 1.0, "child": 2.0}


def application(config: str, number: int) -> None:
    """Notes when each episode ended, and stops in good order once the file `stop` exists."""
    folder, seen = Path(config).parent, spaces.Box(0, 1e7, (3,))
    with (
        Agent(config, observation_space=seen, action_space=spaces.Discrete(2)) as agent,
        (folder / f"ended-{number}").open("w", buffering=1) as ended,
    ):
        actor = agent.new_actor()
        for episode in itertools.takewhile(lambda _: not (folder / "stop").exists(), itertools.count()):
            for step in range(LENGTH):
                actor.request_action(np.float32([number, episode, step]), reward=float(step > 0))
            actor.flag_last_action(1.0)
            print(episode, time.time(), file=ended)
            time.sleep(0.004)


class Service:
    def __init__(self, folder: Path, way: str, stack: contextlib.ExitStack) -> None:
        self.folder, self.way, self.log = folder, way, stack.enter_context((folder / "log").open("a"))
        self.deaths: dict[int, float] = {}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        stack.callback(lambda: [(process.kill(), process.wait()) for process in self.processes.values()])
        run = {"out": "run", "checkpoint_seconds": 1}
        learning = {"run": run, "algorithm": {"name": "ppo", "n_steps": 512, "n_epochs": 1}}
        stored = {"sinks": [{"name": "arrow", "directory": "episodes"}]}
        agent = {"agent": {"learn": True, "queue_directory": "queue", "send_seconds": 0.2}}
        if way == "child":
            write_config(folder / "application.toml", agent | learning | stored)
        else:
            self.broker = stack.enter_context(NatsServer(folder / "nats")) if way == "nats" else None
            address = self.broker.address if self.broker else f"tcp://127.0.0.1:{free_port()}"
            link = {"transport": {"name": way, "address": address, "connect_seconds": 120}}
            write_config(folder / "application.toml", agent | link)
            write_config(folder / "server.toml", learning | stored | link)
            self.start("server")
        self.start("application")
        wait_for(lambda: (folder / "ended-0").exists() and (folder / "ended-0").stat().st_size)

    def start(self, role: str) -> None:
        command = [
            sys.executable,
            "-m",
            __spec__.name,
            "--play",
            self.folder / "application.toml",
            len(self.deaths),
        ]
        if role == "server":
            command = [*COMMAND, "serve", "training", self.folder / "server.toml", "--resume"]
        self.processes[role] = subprocess.Popen(
            list(map(str, command)), cwd=ROOT, stderr=self.log, stdout=self.log
        )

    def kill(self, role: str) -> None:
        if role == "broker":
            self.broker.kill()
            self.broker.start()
        elif role == "learner":
            for child in wait_for(psutil.Process(self.processes["application"].pid).children):
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
        else:
            assert self.processes[role].poll() is None, (self.folder / "log").read_text()
            if role == "application":
                self.deaths[len(self.deaths)] = time.time()
            self.processes[role].kill()
            self.processes[role].wait()
            self.start(role)

    def megabytes(self) -> dict[str, float]:
        return {role: psutil.Process(p.pid).memory_info().rss / 1e6 for role, p in self.processes.items()}

    def check(self) -> dict[str, int]:
        (self.folder / "stop").touch()
        assert self.processes["application"].wait(180) == 0, (self.folder / "log").read_text()
        stored = collections.Counter(
            tuple(row)
            for each in read_trajectories(self.folder / "episodes")
            for row in each.observations.tolist()
        )
        covered = []
        for file in self.folder.glob("ended-*"):
            number = int(file.name.partition("-")[2])
            latest = self.deaths.get(number, np.inf) - MARGIN_SECONDS[self.way]
            ends = (
                line.split() for line in file.read_text().splitlines(keepends=True) if line.endswith("\n")
            )
            covered += [
                (number, int(e), step) for e, when in ends if float(when) < latest for step in range(LENGTH)
            ]
        return {
            "covered": len(covered),
            "stored": len(stored),
            "lost": sum(step not in stored for step in covered),
            "repeated": sum(count > 1 for count in stored.values()),
            "left_in_queue": len(list((self.folder / "queue").glob("*.queue"))),
        }


def soak(folder: Path, way: str, kills: int, calm_seconds: float = 0) -> dict[str, object]:
    """Every role is killed in each round, in a random order and at random times."""
    rng = random.Random(0)
    roles = ["application", *{"child": ["learner"], "zmq": ["server"], "nats": ["server", "broker"]}[way]]
    with contextlib.ExitStack() as stack:
        service = Service(folder, way, stack)
        for role in [role for _ in range(kills) for role in rng.sample(roles, len(roles))][:kills]:
            time.sleep(rng.uniform(0.2, 3.0))
            service.kill(role)
        memory = {}
        if calm_seconds:
            time.sleep(calm_seconds / 2)
            early = service.megabytes()
            time.sleep(calm_seconds / 2)
            memory = {
                f"{role}_mb": f"{early[role]:.0f} -> {late:.0f}" for role, late in service.megabytes().items()
            }
            memory["grown"] = sum(late > 1.1 * early[role] for role, late in service.megabytes().items())
        return service.check() | memory


def main() -> None:
    kills, failed = int(sys.argv[1]) if len(sys.argv) > 1 else 200, False
    for way, share in {"zmq": 0.35, "nats": 0.45, "child": 0.2}.items():
        with tempfile.TemporaryDirectory() as folder:
            found = soak(Path(folder), way, round(kills * share), calm_seconds=80)
        print(way, f"{round(kills * share)} kills", found, flush=True)
        failed |= any(found[name] for name in ("lost", "repeated", "left_in_queue", "grown"))
    sys.exit(failed)


if __name__ == "__main__":
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    application(sys.argv[2], int(sys.argv[3])) if "--play" in sys.argv else main()
