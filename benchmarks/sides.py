"""Trains a workload with RelayRL or a peer. The peers run in their own environment, so imports wait."""

import functools
import statistics
import tempfile
from collections.abc import Callable
from typing import Any

from benchmarks.workloads import Workload

Tick = Callable[[int, float | None], None]
"""Gets the steps so far and the mean return of the last 100 episodes, between updates."""
Act = Callable[[Any], Any]


def our_config(work: Workload, threads: int | None = None) -> dict[str, Any]:
    settings = {
        k: {"start": v[0], "end": v[1]} if isinstance(v, tuple) else v for k, v in work.settings.items()
    }
    network = {"hidden": work.hidden, "activation": work.activation}
    return {
        "run": {"steps": work.steps, "threads": threads},
        "env": {"id": work.env, "count": work.copies},
        "algorithm": {"name": work.algorithm, **settings, "network": network},
    }


def train_ours(work: Workload, threads: int | None, tick: Tick, **tables: Any) -> Act:
    from relayrl_core import load_model, train

    with tempfile.TemporaryDirectory() as folder:
        result = train(
            our_config(work, threads) | tables, folder, on_progress=lambda r: tick(r.steps, r.mean_return)
        )
        return load_model(result.model).act


def make_peer(library: str, work: Workload, threads: int | None) -> Any:
    import torch
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(threads or torch.get_num_threads())
    if library == "sb3":
        import stable_baselines3 as module

        activation = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[work.activation]
    else:
        import flax.linen
        import sbx as module

        activation = getattr(flax.linen, work.activation)
    settings = {
        key: (lambda left, pair=value: pair[1] + left * (pair[0] - pair[1]))
        if isinstance(value, tuple)
        else value
        for key, value in work.settings.items()
    }
    network = {"net_arch": list(work.hidden), "activation_fn": activation}
    # By default it asks for pictures, and LunarLander then also simulates its exhaust.
    env = make_vec_env(work.env, work.copies, seed=0, env_kwargs={"render_mode": None})
    return getattr(module, work.algorithm.upper())(
        "MlpPolicy", env, policy_kwargs=network, seed=0, device="cpu", **settings
    )


def train_peer(library: str, work: Workload, threads: int | None, tick: Tick) -> Act:
    from stable_baselines3.common.callbacks import BaseCallback

    model = make_peer(library, work, threads)

    class Ticks(BaseCallback):
        last = 0

        def _on_rollout_start(self) -> None:
            if model.num_timesteps >= self.last + 200:  # As often as RelayRL reports.
                self.last, returns = model.num_timesteps, [episode["r"] for episode in model.ep_info_buffer]
                tick(self.last, statistics.fmean(returns) if returns else None)

        def _on_step(self) -> bool:
            return True

    model.learn(work.steps, callback=Ticks())
    return lambda observation: model.predict(observation, deterministic=True)[0]


TRAIN: dict[str, Callable[[Workload, int | None, Tick], Act]] = {
    "relayrl": train_ours,
    "overlap": functools.partial(train_ours, collectors={"count": 1}),
    "sb3": functools.partial(train_peer, "sb3"),
    "sbx": functools.partial(train_peer, "sbx"),
}
