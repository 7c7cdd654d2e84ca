"""Trains a workload with RelayRL or a peer. The peers run in their own environment, so imports wait."""

import functools
import itertools
import os
import statistics
import tempfile
from collections.abc import Callable
from typing import Any

from benchmarks.workloads import Workload

DEVICE = os.environ.get("BENCH_DEVICE", "cpu")
Tick = Callable[[int, float | None], None]
"""Gets the steps so far and the mean return of the last 100 episodes, between updates."""
Act = Callable[[Any], Any]


def our_config(work: Workload, threads: int | None = None) -> dict[str, Any]:
    """With Stable-Baselines3's value for each key that the workload leaves out, so that all do the same work."""
    from relayrl_format_sb3.defaults import SB3_DEFAULTS

    settings = SB3_DEFAULTS[work.algorithm] | {
        k: {"start": v[0], "end": v[1]} if isinstance(v, tuple) else v for k, v in work.settings.items()
    }
    network = {"hidden": work.hidden, "activation": work.activation, "layer_norm": False, **work.network}
    return {
        "run": {"steps": work.steps, "device": DEVICE} | ({"threads": threads} if threads else {}),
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
    env = (
        _emulators(work)
        if work.is_atari
        else make_vec_env(work.env, work.copies, 0, env_kwargs={"render_mode": None})
    )
    if "memory" in work.network:
        from sb3_contrib import RecurrentPPO

        # One LSTM for both, as ours has.
        network |= {"lstm_hidden_size": 128, "shared_lstm": True, "enable_critic_lstm": False}
        return RecurrentPPO("MlpLstmPolicy", env, policy_kwargs=network, seed=0, device=DEVICE, **settings)
    return getattr(module, work.algorithm.upper())(
        "CnnPolicy" if work.is_atari else "MlpPolicy",
        env,
        policy_kwargs=network,
        seed=0,
        device=DEVICE,
        **settings,
    )


def _emulators(work: Workload) -> Any:
    """ALE's own vector form, as Stable-Baselines3 takes one."""
    import ale_py  # noqa: F401
    import gymnasium
    from stable_baselines3.common.vec_env import VecEnv

    class Emulators(VecEnv):
        def __init__(self) -> None:
            self.env = gymnasium.make_vec(work.env.partition(":")[2], work.copies, autoreset_mode="SameStep")
            super().__init__(work.copies, self.env.single_observation_space, self.env.single_action_space)

        def reset(self) -> Any:
            return self.env.reset(seed=0)[0]

        def step_async(self, actions: Any) -> None:
            self.actions = actions

        def step_wait(self) -> Any:
            observations, rewards, terminated, truncated, _ = self.env.step(self.actions)
            return observations, rewards, terminated | truncated, [{} for _ in rewards]

        def get_attr(self, *_: Any) -> Any:
            return [None] * work.copies

        close = set_attr = env_method = env_is_wrapped = get_attr

    return Emulators()


def train_rltools(work: Workload, threads: int | None, tick: Tick) -> Act:
    """Its compiling comes before the first tick. It never ends, and is only for rates."""
    import gymnasium
    import rltools

    def make() -> Any:
        return gymnasium.wrappers.RescaleAction(gymnasium.make(work.env), -1, 1)

    given = work.settings
    sizes = {f"{part}_HIDDEN_DIM": work.hidden[0] for part in ("ACTOR", "CRITIC")}
    if work.algorithm == "sac":
        steps, sizes = 1, sizes | {f"{part}_BATCH_SIZE": given["batch_size"] for part in ("ACTOR", "CRITIC")}
        sizes |= {"REPLAY_BUFFER_CAP": given["buffer_size"], "N_WARMUP_STEPS": given["learning_starts"]}
    else:
        steps, sizes = given["n_steps"] * work.copies, sizes | {"N_ENVIRONMENTS": work.copies}
        sizes |= {"ON_POLICY_RUNNER_STEPS_PER_ENV": given["n_steps"], "BATCH_SIZE": given["batch_size"]}
        sizes |= {"N_EPOCHS": given["n_epochs"]}
    algorithm = getattr(rltools, work.algorithm.upper())
    state = algorithm(make, enable_evaluation=False, STEP_LIMIT=10**9 // steps, **sizes).State(0)
    for done in itertools.count(steps, steps):
        state.step()
        if done % 200 < steps:
            tick(done, None)
    raise AssertionError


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
    "rltools": train_rltools,
    "sbx": functools.partial(train_peer, "sbx"),
}
