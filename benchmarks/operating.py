"""What a live service pays: many actors, a bad client and resuming. python -m benchmarks.operating"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil

from relayrl_core import Agent, evaluate, train
from tests.links import started
from tests.processes import ROOT, free_port, write_config
from tests.tasks import small_run


def many_actors(folder: Path) -> str:
    model = train(small_run(algorithm={"network": {"hidden": [64, 64]}}), folder).model
    with Agent(model=model) as agent:
        before = psutil.Process().memory_info().rss
        for actor in agent.new_actors(10_000):
            actor.request_action(np.zeros(4, np.float32))
        began = time.perf_counter()
        agent.update_model(model)
        seconds, grown = time.perf_counter() - began, psutil.Process().memory_info().rss - before
    return f"10,000 actors add {grown / 1e6:.0f} MB, and swap in {seconds:.3f} s"


def _served(folder: Path, algorithm: dict, **run: object) -> tuple[Path, dict]:
    link = {"transport": {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}"}}
    env = {"id": "CartPole-v1", "count": 8 if algorithm["name"] == "ppo" else 1}
    return write_config(
        folder / "c.toml", link | {"run": {"out": "run", **run}, "env": env, "algorithm": algorithm}
    ), link


def bad_client(folder: Path, algorithm: dict, steps: int, bad: bool) -> float:
    """The score of a server that a collector feeds, in two parts with a resume between."""
    config, link = _served(folder, algorithm | {"normalize_observations": True})
    env = gymnasium.make("CartPole-v1")
    for part in (1, 2):
        with (
            started(
                "serve",
                "training",
                config,
                "--resume",
                "--set",
                f"run.steps={part * steps // 2}",
                log=folder / "log",
            ) as server,
            started("collect", config, log=folder / "log"),
            Agent(
                link | {"agent": {"learn": True}},
                observation_space=env.observation_space,
                action_space=env.action_space,
            ) as agent,
        ):
            actor = agent.new_actor()
            while server.poll() is None:
                for value in (1e15, 1e30) * bad:
                    for seen, reward in (([0, value, 0, 0], 1), ([0, 0, 0, 0], value)):
                        actor.request_action(seen)
                        actor.flag_last_action(reward)
                time.sleep(0.2)
            assert server.returncode == 0 and bad == ("rejected_steps" in json.load(server.stdout)["metrics"])
    return evaluate(folder / "run", 20).mean_return


class Wide(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (4000,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.ones(4000, np.float32), {}

    def step(self, action):
        return np.ones(4000, np.float32), 0.0, False, False, {}


def resuming(folder: Path) -> str:
    sac = {
        "name": "sac",
        "buffer_size": 50_000,
        "learning_starts": 49_990,
        "train_freq": 100,
        "network": {"hidden": [8]},
    }
    config = write_config(folder / "c.toml", {"env": {"id": "benchmarks.operating:Wide"}, "algorithm": sac})
    script = (
        "import resource, sys; from relayrl_core.cli.main import main; main(sys.argv[1:]); "
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)"
    )
    peaks = []
    for steps in (50_200, 50_400):
        words = ["train", config, "--out", folder / "run", "--resume", "--set", f"run.steps={steps}"]
        done = subprocess.run(
            [sys.executable, "-c", script, *words], cwd=ROOT, capture_output=True, check=True
        )
        peaks.append(int(done.stdout.split()[-1]))
    return f"a 763 MiB replay peaks at {peaks[0]} MiB in training, and at {peaks[1]} MiB when resumed"


def main() -> None:
    for measure in (resuming, many_actors):
        with tempfile.TemporaryDirectory() as folder:
            print(measure(Path(folder)), flush=True)
    ppo = {"name": "ppo", "n_steps": 32, "batch_size": 256, "n_epochs": 20, "gae_lambda": 0.8, "gamma": 0.98}
    ppo |= {"learning_rate": {"start": 1e-3, "end": 0}, "normalize_rewards": True}
    sac = {"name": "sac", "learning_rate": 1e-3, "batch_size": 128, "network": {"hidden": [64, 64]}}
    for algorithm, steps in ((ppo, 100_000), (sac, 24_000)):
        for bad in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                score = bad_client(Path(folder), algorithm, steps, bad)
            print(
                f"{algorithm['name']} {'with' if bad else 'without'} a bad client scores {score:.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
