"""`request_action` while learning, and what a step costs a server: python -m benchmarks.live"""

import contextlib
import tempfile
import time
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import psutil

from benchmarks.link import configure, connect, new_address, real_experience, running
from benchmarks.slices import ROOT, hardware, print_row
from relayrl_core import Agent, Wire
from relayrl_core.builtin.live.link.payloads import experience_message
from tests.processes import write_config

STEPS = 30_000


def latency(way: str) -> None:
    tables, env, times = (
        tomllib.loads((ROOT / "examples" / "live.toml").read_text()),
        gymnasium.make("CartPole-v1"),
        [],
    )
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        tables["run"]["out"] = "run"
        if way != "child":
            tables["transport"] = {"name": way, "address": new_address(way, stack)}
        config = write_config(folder / "live.toml", tables)
        if way != "child":
            stack.enter_context(running("relayrl_core", "serve", "training", str(config)))
        actor, over = stack.enter_context(Agent(config)).new_actor(), True
        for _ in range(STEPS):
            if over:
                (observation, _), reward = env.reset(), 0.0
            began = time.perf_counter()
            action = actor.request_action(observation, reward=reward)
            times.append(time.perf_counter() - began)
            observation, reward, terminated, truncated, _ = env.step(action.value)
            if over := terminated or truncated:
                actor.flag_last_action(reward, not terminated, observation)
    # The first request waits for the first model.
    print_row(way, *map(float, np.percentile(times[1:], [50, 99]) * 1e6), action.version)


def cost(name: str, steps: int) -> None:
    """Without learning or sinks: those are costs of their own."""
    with contextlib.ExitStack() as stack:
        config = configure(name, where := new_address(name, stack))
        task, experience = real_experience(config, steps)
        server = psutil.Process(stack.enter_context(running("benchmarks.link", "serve", name, where)).pid)
        client, used = stack.enter_context(contextlib.closing(connect(config, task))), []
        for count in (10, 2000):
            for _ in range(count):
                client.put(experience)
                client.flush()
            used.append(sum(server.cpu_times()[:2]))
    size = len(Wire().encode(experience_message(experience)))
    print_row(f"`{name}`", experience.steps, float(size), (used[1] - used[0]) / count * 1e6)


def main() -> None:
    print(hardware(), end="\n\n")
    print_row("Learner", "Median, us", "99th percentile, us", "Last version", heading=True)
    for way in ("child", "zmq", "nats"):
        latency(way)
    print()
    print_row(
        "Transport", "Steps a batch", "Bytes a batch", "Server's processor time a batch, us", heading=True
    )
    for name in ("zmq", "nats"):
        for steps in (32, 2048):
            cost(name, steps)


if __name__ == "__main__":
    main()
