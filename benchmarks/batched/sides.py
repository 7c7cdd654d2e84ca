"""One side of one workload: python -m benchmarks.batched.sides WORKLOAD SIDE THREADS SEED

Both sides have the defaults of rsl_rl's PPO, and normalise observations. After each update, a side reports its
steps per second and waits for its next turn.
"""

import dataclasses
import json
import math
import statistics
import sys
import tempfile
from collections.abc import Callable

from benchmarks.slices import peak_megabytes

STEPS = 24


@dataclasses.dataclass(frozen=True)
class Workload:
    simulator: str
    copies: int
    hidden: tuple[int, ...]
    privileged: tuple[str, ...] = ()
    first_std: float = 1.0


WORKLOADS = {
    "trivial": Workload("Trivial", 4096, (64, 64)),
    # Go1's reward is clipped at 0. With rsl_rl's first noise of 1, neither side earns any in 300,000 steps.
    "go1": Workload("Go1", 64, (512, 256, 128), ("privileged_state",), first_std=0.2),
}


def train_ours(work: Workload, threads: int, seed: int, tick: Callable[[], None]) -> None:
    from relayrl_core import train

    algorithm = {
        "name": "ppo",
        "n_steps": STEPS,
        "batch_size": STEPS * work.copies // 4,
        "n_epochs": 5,
        "gamma": 0.99,
        "gae_lambda": 0.95,
        "clip_range": 0.2,
        "learning_rate": 1e-3,
        "desired_kl": 0.01,
        "clip_range_vf": 0.2,
        "vf_coef": 1.0,
        "ent_coef": 0.01,
        "max_grad_norm": 1.0,
        "adam_eps": 1e-8,
        "log_std_init": math.log(work.first_std),
        "std_type": "scalar",
        "normalize_observations": True,
        "normalize_rewards": False,
        "network": {
            "hidden": work.hidden,
            "activation": "elu",
            "layer_norm": False,
            "ortho_init": False,
            "privileged": work.privileged,
        },
    }
    env = {"name": "rsl_rl", "id": f"benchmarks.batched.simulators:{work.simulator}", "count": work.copies}
    updates = [0]

    def on_progress(report) -> None:
        if report.updates > updates[0]:
            updates[0] = report.updates
            tick()

    with tempfile.TemporaryDirectory() as folder:
        run = {"steps": 10**12, "threads": threads, "seed": seed}
        train({"run": run, "env": env, "algorithm": algorithm}, folder, on_progress=on_progress)


def train_peer(work: Workload, threads: int, seed: int, tick: Callable[[], None]) -> None:
    """Without a folder for logs, which spares it TensorBoard and its tally of episodes."""
    import torch
    from rsl_rl.runners import OnPolicyRunner

    from benchmarks.batched import simulators

    torch.manual_seed(seed)
    network = {
        "class_name": "MLPModel",
        "hidden_dims": work.hidden,
        "activation": "elu",
        "obs_normalization": True,
    }
    config = {
        "num_steps_per_env": STEPS,
        "obs_groups": {"actor": ["state"], "critic": ["state", *work.privileged]},
        "algorithm": {"class_name": "PPO"},
        "actor": network
        | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": work.first_std}},
        "critic": network,
    }
    runner = OnPolicyRunner(getattr(simulators, work.simulator)(work.copies, seed), config)
    runner.iteration_callbacks.append(lambda *_: tick())
    runner.learn(10**9)


def main(name: str, side: str, threads: str, seed: str) -> None:
    import torch

    from benchmarks.batched.simulators import clock, opened

    work, began = WORKLOADS[name], [clock()]
    torch.set_num_threads(int(threads))

    def tick() -> None:
        seconds, simulator, steps = clock() - began[0], opened[-1], len(opened[-1].rewards) * work.copies
        turn = {
            "rate": steps / seconds,
            "own_rate": steps / (seconds - simulator.seconds),
            "reward": statistics.fmean(simulator.rewards),
            "megabytes": peak_megabytes(),
        }
        print("turn", json.dumps(turn), flush=True)
        if not sys.stdin.readline():
            sys.exit(0)
        simulator.seconds, simulator.rewards, began[0] = 0.0, [], clock()

    {"relayrl": train_ours, "rsl_rl": train_peer}[side](work, int(threads), int(seed), tick)


if __name__ == "__main__":
    main(*sys.argv[1:])
