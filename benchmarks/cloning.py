"""Learning from recorded rules: python -m benchmarks.cloning [lander] [hybrid] [mixture] [ppo] [sac] [loading]"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.box2d.lunar_lander import heuristic

from benchmarks.slices import ROOT
from relayrl_core import evaluate, train
from relayrl_format_sb3.defaults import SB3_DEFAULTS
from tests.plugins.algo_sac.stock import Targets
from tests.rules import aim, mixture, record, swing_up

SEEDS, PENDULUM = range(3), "Pendulum-v1"
ONWARD: dict[str, dict[str, Any]] = {
    "ppo": {
        "run": {"steps": 200_000, "eval_steps": 20_000},
        "env": {"count": 8},
        "algorithm": {
            "n_steps": 256,
            "batch_size": 256,
            "gamma": 0.95,
            "learning_rate": 3e-4,
            "value_learning_rate": 3e-3,
        }
        | {"normalize_rewards": True, "critic_warmup_steps": 30_000},
    },
    "sac": {
        "run": {"steps": 24_000, "eval_steps": 1000},
        "env": {},
        "algorithm": {
            "gamma": 0.98,
            "learning_rate": 1e-3,
            "ent_coef": "auto_0.01",
            "normalize_rewards": True,
        }
        | {"n_steps": 3, "policy_delay": 4, "critic_warmup_steps": 8000, "batch_size": 128},
    },
}


def learn(folder: Path, seed: int, name: str = "bc", updates: int = 5000, **algorithm: Any) -> Path:
    tables = {"run": {"updates": updates, "seed": seed}, "data": {"path": str(folder / "log")}}
    return train(tables | {"algorithm": {"name": name, **algorithm}}, folder / f"{name}{seed}").model


def show(label: str, scores: Any) -> None:
    print(f"{label}: {', '.join(f'{score:.4g}' for score in scores)}", flush=True)


def lander(folder: Path) -> None:
    env = gymnasium.make("LunarLander-v3")
    rule = record(env, lambda seen, _: heuristic(env, seen), 200, folder / "log")
    show(
        f"LunarLander, the rule {rule:.0f}, its clones",
        (evaluate(learn(folder, s), 100, env="LunarLander-v3").mean_return for s in SEEDS),
    )


def hybrid(folder: Path) -> None:
    rule = record(Targets(), aim, 1000, folder / "log")
    show(
        f"Hybrid, the rule {rule:.2f}, its clones",
        (evaluate(learn(folder, s), 200, env=Targets).mean_return for s in SEEDS),
    )


def mixed(folder: Path) -> None:
    own = record(gymnasium.make(PENDULUM), mixture(0), 200, folder / "log")
    for name in ("bc", "iql"):
        show(
            f"Mixture of {own:.0f}, {name}",
            (evaluate(learn(folder, s, name), 50, env=PENDULUM).mean_return for s in SEEDS),
        )


def onward(folder: Path, name: str) -> None:
    """From a rule that swings up weakly. Every evaluation plays the same 20 episodes."""
    record(env := gymnasium.make(PENDULUM), lambda seen, _: swing_up(seen, gain=0.25), 100, folder / "log")
    env.action_space.seed(0)
    chance, network = (
        record(env, lambda *_: env.action_space.sample(), 20, folder / "random"),
        {"hidden": [64, 64], "activation": "relu", "layer_norm": False},
    )
    for seed in SEEDS:
        clone, tables, scores = learn(folder, seed, network=network), ONWARD[name], list[Any]()
        config = {
            "run": tables["run"] | {"seed": seed, "start_from": str(clone), "eval_episodes": 20},
            "env": tables["env"] | {"id": PENDULUM},
            "algorithm": SB3_DEFAULTS[name] | tables["algorithm"] | {"name": name, "network": network},
        }
        train(
            config,
            folder / f"{name}{seed}",
            on_progress=lambda r, s=scores: s.append(r.metrics.get("eval_return")),
        )
        first, found = (
            evaluate(clone, 20, env=PENDULUM, seed=seed).mean_return,
            [s for s in scores if s is not None],
        )
        show(
            f"{name}: the clone, the floor, the lowest, the last",
            (first, first + (chance - first) / 10, min(found), found[-1]),
        )


LOAD = """
import pathlib, sys, time, relayrl_core as r
peak = lambda: int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
from relayrl_algo_offline.dataset import Dataset
from relayrl_nets import read_batches
spaces = next(r.read_trajectories(sys.argv[1])).spaces
head, before, began = r.Head(spaces.actions), peak(), time.process_time()
data = Dataset(read_batches(pathlib.Path(sys.argv[1]), spaces, head), head, 0.1)
held = sum(column.nbytes for column in data._columns.values())
print(f"{len(data.training) + len(data.held_out):,} steps: {time.process_time() - began:.2f} s,", end=" ")
print(f"{held / 2**20:.0f} MB of data, {(peak() - before) / 2**10:.0f} MB more at the peak")
"""


def loading(folder: Path) -> None:
    env = gymnasium.wrappers.TransformObservation(
        gymnasium.make(PENDULUM), lambda seen: np.tile(seen, 200), gymnasium.spaces.Box(-8, 8, (600,))
    )
    for episodes in (50, 500):
        record(env, lambda *_: np.zeros(1, np.float32), episodes, folder / "log")
        subprocess.run([sys.executable, "-c", LOAD, folder / "log"], check=True, cwd=ROOT)
        shutil.rmtree(folder / "log")


if __name__ == "__main__":
    parts: dict[str, Any] = {"lander": lander, "hybrid": hybrid, "mixture": mixed, "loading": loading}
    for part in sys.argv[1:] or [*parts, *ONWARD]:
        with tempfile.TemporaryDirectory() as temporary:
            onward(Path(temporary), part) if part in ONWARD else parts[part](Path(temporary))
