"""Kills application, HTTP server, training server, broker and learner at random, and checks by content what was stored.

python -m benchmarks.soak [KILLS [CALM_SECONDS]]. The ways of deploying run side by side, with default settings.
Each observation says which process, episode and step it is from, and each step earns its number plus one.
"""

import bisect
import collections
import contextlib
import http.client
import itertools
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil
from gymnasium import spaces

from relayrl_core import Agent, read_trajectories
from tests.nats_server import NatsServer
from tests.processes import COMMAND, ROOT, free_port, wait_for, write_config

VICTIMS = {
    "sink": ["application"],
    "child": ["application", "learner"],
    "zmq": ["application", "server"],
    "nats": ["application", "server", "broker"],
    "http": ["http"],
}
SHARES = {"sink": 0.22, "child": 0.16, "zmq": 0.22, "nats": 0.24, "http": 0.16}
MARGIN_SECONDS = 1.5
"""A step must be stored unless the process that recorded it was killed within this time."""
SPACES = {
    "observation": {"type": "Box", "low": 0, "high": 1e7, "shape": [3]},
    "action": {"type": "Discrete", "n": 2},
}


def steps(folder: Path, number: int) -> Iterator[tuple[list[int], bool]]:
    """Observations, and whether each is its episode's last, until the file `stop` exists.

    A step is noted once the call after it, which brings its reward, has returned. Every tenth episode is long.
    """
    with (folder / f"acted-{number}").open("w", buffering=1) as acted:
        for episode in itertools.count():
            length = 300 if episode % 10 == 9 else 7
            for step in range(length):
                began, stop = time.time(), (folder / "stop").exists()
                yield [number, episode, step], stop or step == length - 1
                if step:
                    print(episode, step - 1, began, file=acted)
                if stop or step == length - 1:
                    print(episode, step, began, file=acted)
                if stop:
                    return
                time.sleep(0.01)


def application(folder: Path, way: str, number: int) -> None:
    seen = spaces.Box(0, 1e7, (3,))
    with Agent(folder / "application.toml", observation_space=seen, action_space=spaces.Discrete(2)) as agent:
        actor = agent.new_actor()
        for observation, last in steps(folder, number):
            if way == "sink":
                actor.record(observation, 0, reward=float(observation[2]))
            else:
                actor.request_action(observation, reward=float(observation[2]))
            if last:
                actor.flag_last_action(observation[2] + 1.0)


def http_client(folder: Path, port: int) -> None:
    """Makes a new actor whenever the server has lost the last one."""

    def post(path: str, **body: Any) -> Any:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            answer = connection.getresponse()
            text = answer.read()
        if answer.status == 404:
            raise ConnectionError("the server has restarted")
        assert answer.status < 300, text
        return json.loads(text or "null")

    numbers = itertools.count()
    while True:
        try:
            actor = "/v1/actors/" + post("/v1/actors")["id"]
            for observation, last in steps(folder, next(numbers)):
                post(f"{actor}/actions", observation=observation, reward=observation[2])
                if last:
                    post(f"{actor}/end", reward=observation[2] + 1)
            return
        except (OSError, http.client.HTTPException):
            time.sleep(0.05)


class Service:
    def __init__(self, folder: Path, way: str, stack: contextlib.ExitStack) -> None:
        self.folder, self.way, self.log = folder, way, stack.enter_context((folder / "log").open("a"))
        self.deaths: list[float] = []
        """Of the processes that record steps."""
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        stack.callback(lambda: [(process.kill(), process.wait()) for process in self.processes.values()])
        learning = {"run": {"out": "run"}, "algorithm": {"name": "ppo", "n_steps": 512, "n_epochs": 1}}
        stored, agent = {"sinks": [{"name": "arrow", "directory": "episodes"}]}, {"agent": {"learn": True}}
        self.port = free_port()
        if way == "http":
            served = {"spaces": SPACES, "server": {"port": self.port}}
            write_config(folder / "http.toml", learning | stored | served)
            self.start("http")
        elif way in ("sink", "child"):
            write_config(folder / "application.toml", stored if way == "sink" else agent | learning | stored)
        else:
            self.broker = stack.enter_context(NatsServer(folder / "nats")) if way == "nats" else None
            address = self.broker.address if self.broker else f"tcp://127.0.0.1:{self.port}"
            link = {"transport": {"name": way, "address": address, "connect_seconds": 120}}
            write_config(folder / "application.toml", agent | link)
            write_config(folder / "server.toml", learning | stored | link)
            self.start("server")
        self.start("application")

    def start(self, role: str) -> None:
        number = self.port if self.way == "http" else len(self.deaths)
        command = {
            "application": [sys.executable, "-m", __spec__.name, "--play", self.folder, self.way, number],
            "server": [*COMMAND, "serve", "training", self.folder / "server.toml", "--resume"],
            "http": [*COMMAND, "serve", "http", self.folder / "http.toml"],
        }[role]
        env = os.environ | {"XDG_STATE_HOME": str(self.folder / "state")}
        self.processes[role] = subprocess.Popen(
            list(map(str, command)), cwd=ROOT, env=env, stderr=self.log, stdout=self.log
        )

    def wait_for_steps(self) -> None:
        """Returns once the present life has taken a step."""

        def has_acted() -> bool:
            assert all(p.poll() is None for p in self.processes.values()), (self.folder / "log").read_text()
            notes = (file.stat() for file in self.folder.glob("acted-*"))
            return any(note.st_size and note.st_mtime > max(self.deaths, default=0) + 0.1 for note in notes)

        wait_for(has_acted, 180)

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
            self.processes[role].kill()
            if role != "server":
                self.deaths.append(time.time())
            self.processes[role].wait()
            self.start(role)

    def megabytes(self) -> dict[str, float]:
        return {role: psutil.Process(p.pid).memory_info().rss / 1e6 for role, p in self.processes.items()}

    def acted(self) -> Iterator[tuple[tuple[int, int, int], float]]:
        """Each step, and for how many seconds after it its process lived."""
        for file in self.folder.glob("acted-*"):
            lines = (line.split() for line in file.read_text().splitlines(keepends=True) if line[-1] == "\n")
            for episode, step, when in lines:
                death = [*self.deaths, math.inf][bisect.bisect(self.deaths, float(when))]
                yield (int(file.name.partition("-")[2]), int(episode), int(step)), death - float(when)

    def check(self) -> dict[str, float]:
        (self.folder / "stop").touch()
        assert self.processes["application"].wait(180) == 0, (self.folder / "log").read_text()
        if self.way == "http":
            self.processes["http"].terminate()
            self.processes["http"].wait(180)
        stored, rewards = collections.Counter(), {}
        for each in read_trajectories(self.folder / "episodes"):
            stored.update(rows := list(map(tuple, each.observations.tolist())))
            rewards.update(zip(rows, each.rewards.tolist(), strict=True))
        lived = dict(self.acted())
        covered = [step for step, seconds in lived.items() if seconds > MARGIN_SECONDS]
        longest = max((seconds for step, seconds in lived.items() if step not in stored), default=0)
        left = [file for kind in ("*.queue", "unfinished_*") for file in self.folder.rglob(kind)]
        return {
            "covered": len(covered),
            "stored": len(stored),
            "lost": sum(step not in stored for step in covered),
            "most_seconds_lost": round(longest, 2),
            "wrong": sum(rewards[step] != step[2] + 1 for step in covered if step in rewards),
            "repeated": sum(count > 1 for count in stored.values()),
            "left_in_queue": len(left),
        }


def soak(folder: Path, way: str, kills: int, calm_seconds: float = 0) -> dict[str, object]:
    """Every role is killed in each round, in a random order and at random times. One kill in five is at a start."""
    rng, roles = random.Random(0), VICTIMS[way]
    with contextlib.ExitStack() as stack:
        service = Service(folder, way, stack)
        for number, role in enumerate(
            [r for _ in range(kills) for r in rng.sample(roles, len(roles))][:kills]
        ):
            if number % 5 != 4:
                service.wait_for_steps()
            time.sleep(rng.uniform(0.2, 3.0))
            service.kill(role)
        service.wait_for_steps()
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


def main(kills: int = 500, calm_seconds: int = 80) -> None:
    def run(way: str) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            found = soak(Path(folder), way, count := round(kills * SHARES[way]), calm_seconds)
        print(way, f"{count} kills", found, flush=True)
        return any(found.get(name) for name in ("lost", "wrong", "repeated", "left_in_queue", "grown"))

    with ThreadPoolExecutor(len(SHARES)) as pool:
        sys.exit(any(list(pool.map(run, SHARES))))


if __name__ == "__main__":
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    if "--play" not in sys.argv:
        main(*map(int, sys.argv[1:]))
    elif sys.argv[3] == "http":
        http_client(Path(sys.argv[2]), int(sys.argv[4]))
    else:
        application(Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
