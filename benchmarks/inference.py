"""The inference server with batching on and off: python -m benchmarks.inference

Two `relayrl serve inference` processes serve one 1024-1024 network over ZeroMQ, and are loaded by turns.
Each client has its own connection and one request of one observation in flight. There are two loads:

- "sockets": one thread drives all the connections. It sends frames encoded beforehand, and checks
  every reply's kind and id but reads no arrays. It is light enough to measure the server on two cores.
- "Agent": a thread for each actor calls `request_action`. They share one interpreter lock, so this
  mostly measures the client's process.
"""

import argparse
import concurrent.futures
import contextlib
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zmq

from benchmarks.slices import hardware, median_rate, print_row, ratio
from relayrl_core import Actor, Agent, Message, Wire, train
from tests.processes import COMMAND, free_port, write_config

Load = Callable[[float], list[float]]
"""Sends requests for some seconds, and returns their latencies."""
SIDES = {"on": 256, "off": 1}


def make_model(folder: Path) -> Path:
    algorithm = {"name": "ppo", "n_steps": 8, "batch_size": 8, "network": {"hidden": [1024, 1024]}}
    config = {"run": {"steps": 8}, "env": {"id": "CartPole-v1"}, "algorithm": algorithm}
    return Path(train(config, out=folder / "run").model)


@contextlib.contextmanager
def server(folder: Path, model: Path, max_batch: int) -> Iterator[str]:
    address = f"tcp://127.0.0.1:{free_port()}"
    tables = {
        "agent": {"model": str(model)},
        "server": {"max_batch": max_batch},
        "transport": {"name": "zmq", "address": address},
    }
    config = write_config(folder / f"{max_batch}.toml", tables)
    with subprocess.Popen([*COMMAND, "serve", "inference", config]) as process:
        try:
            yield address
        finally:
            process.kill()


@contextlib.contextmanager
def sockets(address: str, observations: np.ndarray) -> Iterator[Load]:
    wire, context, poller = Wire(), zmq.Context(), zmq.Poller()
    requests: dict[Any, tuple[bytes, bytes]] = {}
    clients = [context.socket(zmq.DEALER) for _ in observations]
    for index, client in enumerate(clients):
        client.rcvtimeo = 60_000
        client.connect(address)
        client.send(wire.encode(Message("describe", {"id": "describe"})))
        form = wire.decode(client.recv()).fields["form"]
        request = Message("ask", {"form": form, "best": True}, {"observations/": observations[index, None]})
        request.fields["id"] = f"{index:024}"
        requests[client] = (wire.encode(request), f'["answer",{{"id":"{index:024}"'.encode())
        poller.register(client, zmq.POLLIN)

    def load(seconds: float) -> list[float]:
        end, sent, latencies = time.perf_counter() + seconds, {}, []
        for client in clients:
            sent[client] = time.perf_counter()
            client.send(requests[client][0])
        while sent:
            if not (ready := poller.poll(60_000)):
                raise RuntimeError("the server has stopped answering")
            for client, _ in ready:
                frame, expected = requests[client]
                if expected not in (reply := client.recv()):
                    raise RuntimeError(f"not the answer: {wire.decode(reply)}")
                latencies.append((now := time.perf_counter()) - sent.pop(client))
                if now < end:
                    sent[client] = now
                    client.send(frame)
        return latencies

    try:
        yield load
    finally:
        context.destroy(linger=0)


@contextlib.contextmanager
def actors(address: str, observations: np.ndarray) -> Iterator[Load]:
    config = {
        "agent": {"inference": "server", "deadline_seconds": 60},
        "transport": {"name": "zmq", "address": address},
    }

    def play(actor: Actor, observation: np.ndarray, end: float) -> list[float]:
        latencies = []
        while (began := time.perf_counter()) < end:
            actor.request_action(observation)
            latencies.append(time.perf_counter() - began)
        return latencies

    with Agent(config) as agent, concurrent.futures.ThreadPoolExecutor(len(observations)) as pool:
        made = agent.new_actors(len(observations))

        def load(seconds: float) -> list[float]:
            ends = [time.perf_counter() + seconds] * len(made)
            return [latency for each in pool.map(play, made, observations, ends) for latency in each]

        yield load


def compare(name: str, loads: dict[str, Load], rounds: int, seconds: float) -> None:
    slices: dict[str, list[dict[str, Any]]] = {side: [] for side in loads}
    for load in loads.values():
        load(seconds)  # Warms up.
    for _ in range(rounds):
        for side, load in loads.items():
            began = time.perf_counter()
            latencies = load(seconds)
            slices[side].append(
                {"rate": len(latencies) / (time.perf_counter() - began), "latencies": latencies}
            )
    for side, each in slices.items():
        percentiles = np.percentile(np.concatenate([one["latencies"] for one in each]), [50, 90, 99])
        gain = ratio(each, slices["off"]) if side == "on" else ""
        print_row(name, side, median_rate(each), gain, *(f"{1000 * p:.2f}" for p in percentiles))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=10, help="at least 2")
    parser.add_argument("--seconds", type=float, default=1.0, help="the length of a slice")
    arguments = parser.parse_args()
    observations = np.random.default_rng(0).normal(size=(arguments.clients, 4)).astype(np.float32)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = make_model(folder)
        addresses = {side: stack.enter_context(server(folder, model, size)) for side, size in SIDES.items()}
        print(f"{hardware()}; {arguments.clients} clients. The target is 3x under the load of sockets.\n")
        print_row(
            "Load", "Batching", "Requests/s", "Ratio (quartiles)", "p50 ms", "p90 ms", "p99 ms", heading=True
        )
        for name, generator in (("sockets", sockets), ("Agent", actors)):
            with contextlib.ExitStack() as clients:
                loads = {
                    side: clients.enter_context(generator(at, observations)) for side, at in addresses.items()
                }
                compare(name, loads, arguments.rounds, arguments.seconds)


if __name__ == "__main__":
    main()
