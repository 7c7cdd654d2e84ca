"""Decisions with late rewards: python -m benchmarks.services [http] [decide] [open]"""

import asyncio
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from fastapi import FastAPI
from pydantic import BaseModel

from benchmarks.slices import ROOT, hardware
from relayrl_core import Agent
from tests.processes import free_port, wait_for, write_config
from tests.web import Client, serving

SPACES = {
    "observation": {"type": "Box", "low": 0, "high": 1, "shape": [5]},
    "action": {"type": "Discrete", "n": 5},
}
TABLES = {"spaces": SPACES, "algorithm": {"name": "ppo"}}
SEEN, CONNECTIONS, ROUNDS = np.full(5, 0.5, np.float32), 32, 7
bare = FastAPI()


class Question(BaseModel):
    observation: list[float]


@bare.post("/v1/decisions")
async def answer(question: Question) -> dict[str, Any]:
    return {"key": "a", "action": 1, "version": 0, "log_prob": 0.0}


async def rate(port: int) -> float:
    """Requests a second, over a second."""
    body, done, end = json.dumps({"observation": SEEN.tolist()}), 0, time.perf_counter() + 1
    head = f"POST /v1/decisions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    head += "\r\nContent-Type: application/json"

    async def ask() -> None:
        nonlocal done
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while time.perf_counter() < end:
            writer.write(f"{head}\r\n\r\n{body}".encode())
            assert (await reader.readuntil(b"}")).startswith(b"HTTP/1.1 200")
            done += 1
        writer.close()

    await asyncio.gather(*(ask() for _ in range(CONNECTIONS)))
    return done / (time.perf_counter() - end + 1)


def http(folder: Path) -> None:
    """A turn of ours lasts until it has closed that turn's decisions and learned, so the bare route has the machine."""
    ours, theirs = free_port(), free_port()
    config = write_config(
        folder / "run.toml", TABLES | {"run": {"out": "run"}, "rewards": {"window_seconds": 0.1}}
    )
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "benchmarks.services:bare",
        "--port",
        str(theirs),
        "--log-level",
        "error",
    ]
    with serving(config, ours) as (server, client), subprocess.Popen(command, cwd=ROOT) as peer:
        try:
            wait_for(lambda: Client(theirs)("GET /docs")[0])
            pairs = []
            for _ in range(ROUNDS):
                pairs.append((asyncio.run(rate(theirs)), asyncio.run(rate(ours))))
                time.sleep(0.7)
        finally:
            peer.terminate()
        version = client("POST /v1/decisions", {"observation": SEEN.tolist()})[1]["version"]
        server.terminate()
        server.wait()
    share, own = statistics.median(b / a for a, b in pairs), statistics.median(b for _, b in pairs)
    print(
        f"HTTP: {own:,.0f} requests/s, {share:.2f}x a bare FastAPI route, with {version} updates meanwhile."
    )


@contextlib.contextmanager
def learning(folder: Path) -> Iterator[Agent]:
    tables = {"run": {"out": str(folder)}, "agent": {"learn": True}, "rewards": {"window_seconds": 3600}}
    with Agent(TABLES | tables | {"algorithm": {"name": "ppo", "n_steps": 10**6}}) as agent:
        agent.decide(SEEN, "first")
        yield agent


def decide(folder: Path) -> None:
    """Both are timed with their flush, so the ledger's writes count."""
    with learning(folder) as agent:
        actor, pairs = agent.new_actor(), []
        for _ in range(ROUNDS):
            keys, times = [uuid.uuid4().hex for _ in range(10_000)], []
            for call in (lambda _: actor.request_action(SEEN), lambda key: agent.decide(SEEN, key)):
                began = time.perf_counter()
                for key in keys:
                    call(key)
                agent.flush()
                times.append((time.perf_counter() - began) * 100)
            pairs.append(times)
    own, share = statistics.median(b for _, b in pairs), statistics.median(b / a for a, b in pairs)
    print(f"decide: {own:.0f} us, {share:.2f}x request_action.")


def open_decisions(folder: Path) -> None:
    with learning(folder) as agent:
        for number in range(1, 1_000_001):
            agent.decide(SEEN, f"order-{number}")
            if number in (100_000, 1_000_000):
                agent.flush()
                megabytes = psutil.Process().memory_info().rss >> 20
                print(f"{agent.get_stats()['open_decisions']:,} open decisions: {megabytes} MB.")


if __name__ == "__main__":
    print(hardware())
    parts = {"http": http, "decide": decide, "open": open_decisions}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as temporary:
            parts[name](Path(temporary))
