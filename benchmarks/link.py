"""The link beside bare pyzmq and nats-py, and a server's memory with 200 actors: python -m benchmarks.link

Both sides send the arrays of a real CartPole batch to another process, which reads them as arrays
and acknowledges them, with up to 16 batches in flight. Ours is a whole training server whose learner
discards what it gets. The bare sides check nothing and could lose anything.
"""

import asyncio
import contextlib
import functools
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import attrs
import numpy as np
import psutil

from benchmarks.slices import ROOT, Turns, alternate, hardware, median_rate, print_row, ratio
from relayrl_core import (
    Collector,
    Config,
    Context,
    Experience,
    Learner,
    Offer,
    Task,
    Wire,
    check_config,
    main as relayrl,
    make_backend,
    open_environment,
    read_document,
    registry,
)
from relayrl_core.builtin.live.link.client import Client, one_at_a_time
from relayrl_core.builtin.live.link.payloads import experience_message
from relayrl_core.plugins.registry import Entry
from tests.nats_server import NatsServer
from tests.processes import free_port, write_config

WINDOW = 16


def configure(name: str, address: str) -> Config:
    env, transport = {"id": "CartPole-v1", "count": 8}, {"name": name, "address": address}
    return check_config(read_document({"env": env, "algorithm": {"name": "ppo"}, "transport": transport}))


def real_experience(config: Config, steps: int) -> tuple[Task, Experience]:
    env = open_environment(config)
    collector = Collector(env, make_backend(None), np.random.default_rng(0))
    collector.use(config.algorithm.build(config.context(task=env.task)).models())
    collector.reset(list(range(8)))
    collector.run(steps)
    return env.task, collector.take()


def connect(config: Config, task: Task) -> Client[Experience]:
    endpoint = functools.partial(config.choice("transport").build(config.context()).connect, "training")
    return Client(
        endpoint, Wire(), {"task": task.to_json(), "paced": False}, one_at_a_time, lambda _: None, 60
    )


def serve(name: str, address: str) -> None:
    def build(_: object, context: Context) -> Learner:
        learner = config.algorithm.build(context)
        learner.learn = lambda *_: None
        return learner

    config = configure(name, address)
    registry().entries.append(
        Entry("algorithm", Offer("discard", attrs.make_class("Nothing", []), build), "benchmarks")
    )
    with tempfile.TemporaryDirectory() as folder:
        tables = config.to_tables() | {
            "algorithm": {"name": "discard"},
            "run": {"out": "run", "checkpoint_steps": 10**12},
        }
        relayrl(["serve", "training", str(write_config(Path(folder, "run.toml"), tables))])


def send(name: str, address: str, steps: str) -> None:
    task, experience = real_experience(config := configure(name, address), int(steps))
    client, turns = connect(config, task), Turns(1)
    for count in itertools.count(1):
        client.put(experience)
        client.wait(lambda: client.backlog < 2 * WINDOW)
        turns.tick((count - client.backlog) * experience.steps)


def bare_zmq(address: str, steps: str, role: str) -> None:
    import zmq

    _, experience = real_experience(configure("zmq", address), int(steps))
    arrays, turns = list(experience_message(experience).arrays.values()), Turns(1)
    socket = zmq.Context.instance().socket(zmq.ROUTER if role == "serve" else zmq.DEALER)
    socket.linger = 0
    (socket.bind if role == "serve" else socket.connect)(address)
    for count in itertools.count(1):
        if role == "serve":
            peer, *frames = socket.recv_multipart()
            [np.ndarray(a.shape, a.dtype, frame) for a, frame in zip(arrays, frames, strict=True)]
            socket.send_multipart([peer, b""])
        else:
            socket.send_multipart(arrays, copy=False)
            if count >= WINDOW:
                socket.recv()
                turns.tick(count * experience.steps)


async def bare_nats(address: str, steps: str, role: str) -> None:
    import nats

    _, experience = real_experience(configure("nats", address), int(steps))
    arrays, turns = list(experience_message(experience).arrays.values()), Turns(1)
    offsets = [0, *itertools.accumulate(array.nbytes for array in arrays)]
    connection = await nats.connect(address)
    stream = connection.jetstream()
    await stream.add_stream(name="bare", subjects=["bare.batches"], retention="workqueue")
    if role == "serve":
        async for message in (
            await stream.subscribe("bare.batches", durable="bare", manual_ack=True)
        ).messages:
            [np.ndarray(a.shape, a.dtype, message.data, at) for a, at in zip(arrays, offsets, strict=False)]
            await message.ack()
            await connection.publish("bare.done")
    done = await connection.subscribe("bare.done")
    for count in itertools.count(1):
        await connection.publish("bare.batches", b"".join(arrays))
        if count >= WINDOW:
            await done.next_msg(60)
            turns.tick(count * experience.steps)


@contextlib.contextmanager
def running(*arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen([sys.executable, "-m", *arguments], cwd=ROOT, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def new_address(name: str, stack: contextlib.ExitStack) -> str:
    return stack.enter_context(NatsServer()).address if name == "nats" else f"tcp://127.0.0.1:{free_port()}"


def throughput(name: str, steps: int) -> None:
    with contextlib.ExitStack() as stack:
        ours, bare = new_address(name, stack), new_address(name, stack)
        module, peer = "benchmarks.link", ["benchmarks.link", f"bare_{name}", bare, str(steps)]
        stack.enter_context(running(module, "serve", name, ours))
        stack.enter_context(running(*peer, "serve"))
        results = alternate({"relayrl": [module, "send", name, ours, str(steps)], "bare": [*peer, "send"]}, 7)
    print_row(f"`{name}`", steps, *map(median_rate, results.values()), ratio(*results.values()))


def crowd(actors: int = 200, rounds: int = 50) -> None:
    config = configure("zmq", address := f"tcp://127.0.0.1:{free_port()}")
    task, experience = real_experience(config, 256)
    with running("benchmarks.link", "serve", "zmq", address) as server:
        clients, sizes, began = [connect(config, task) for _ in range(actors)], [], time.monotonic()
        for _ in range(rounds):
            for client in clients * 4:
                client.put(experience)
            for client in clients:
                client.flush()
            sizes.append(psutil.Process(server.pid).memory_info().rss / 2**20)
        seconds = time.monotonic() - began
        for client in clients:
            client.close()
    print(
        f"\n{actors} connected actors sent {4 * actors * rounds * experience.steps:,} steps in {seconds:.0f} s."
    )
    print(
        f"The server held {sizes[rounds // 10]:.0f} MB after a tenth of them, and {sizes[-1]:.0f} MB at the end."
    )


def main() -> None:
    print(hardware(), end="\n\n")
    print_row("Transport", "Steps a batch", "Link, steps/s", "Bare, steps/s", "Ratio", heading=True)
    for name, steps in itertools.product(("zmq", "nats"), (256, 8192)):
        throughput(name, steps)
    crowd()


if __name__ == "__main__":
    roles = {
        "serve": serve,
        "send": send,
        "bare_zmq": bare_zmq,
        "bare_nats": lambda *a: asyncio.run(bare_nats(*a)),
    }
    roles[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] else main()
