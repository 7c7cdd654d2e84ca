"""One run of one side, in a process of its own. The peer has its own environment, so imports wait."""

import json
import sys
import tempfile
from typing import Any

import gymnasium
import numpy as np

from benchmarks.defaults.scoring import Act, Referee
from benchmarks.defaults.suite import SUITE, Task


def our_tables(task: Task, algorithm: str | None = None) -> dict[str, Any]:
    """What `relayrl train --env ID --steps N` chooses."""
    from relayrl_core import read_document, registry

    with tempfile.TemporaryDirectory() as empty:
        given = [f"env.id={task.env}", f"run.steps={task.steps}", f"run.out={empty}"]
        given += [f"algorithm.name={algorithm}"] if algorithm else []
        return read_document({}, given + registry().hook.relayrl_choose_settings(overrides=given)).tables


def train_ours(task: Task, seed: int, algorithm: str, referee: Referee) -> dict[str, Any]:
    """Each evaluation reads a checkpoint's model, and writing those counts as our time."""
    from relayrl_core import load_model, train

    tables = our_tables(task, algorithm)
    tables["run"] = {"steps": task.steps, "seed": seed, "threads": 1, "checkpoint_steps": referee.every}
    with tempfile.TemporaryDirectory() as folder:

        def policy() -> Act:
            model = load_model(f"{folder}/model")
            return lambda observations: [model.act(each) for each in observations]

        report = train(tables, folder, on_progress=lambda report: referee.go_on(report.steps, policy))
        return referee.result(report.steps, policy)


def train_peer(task: Task, seed: int, algorithm: str, referee: Referee, tuned: bool) -> dict[str, Any]:
    import stable_baselines3
    import torch
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)
    zoo = task.zoo if tuned else None
    settings = _peer_settings(zoo.settings) if zoo else {}
    env = make_vec_env(lambda: gymnasium.make(task.env), zoo.copies if zoo else 1, seed)
    if normalized := bool(zoo and zoo.normalize):
        env = VecNormalize(env, gamma=settings.get("gamma", 0.99))
    model = getattr(stable_baselines3, algorithm.upper())(
        "MlpPolicy", env, seed=seed, device="cpu", **settings
    )

    def act(observations: Any) -> Any:
        seen = np.array(observations)
        return model.predict(env.normalize_obs(seen) if normalized else seen, deterministic=True)[0]

    class Watch(BaseCallback):
        going = True

        def _on_rollout_start(self) -> None:
            self.going = referee.go_on(model.num_timesteps, lambda: act)

        def _on_step(self) -> bool:
            return self.going

    model.learn(zoo.steps if zoo else task.steps, callback=Watch())
    return referee.result(model.num_timesteps, lambda: act)


def _peer_settings(given: dict[str, Any]) -> dict[str, Any]:
    import torch

    def linear(start: float, end: float) -> Any:
        return lambda left: end + left * (start - end)

    settings = {key: linear(*value) if isinstance(value, tuple) else value for key, value in given.items()}
    if "activation_fn" in (network := settings.get("policy_kwargs", {})):
        settings["policy_kwargs"] = network | {"activation_fn": getattr(torch.nn, network["activation_fn"])}
    return settings


def run(job: dict[str, Any]) -> dict[str, Any]:
    task = SUITE[job["task"]]
    goals = {"target": task.target} | ({"zoo": task.zoo.score} if task.zoo else {})
    if job["until"]:
        goals = {job["until"]: goals[job["until"]]}
    referee = Referee(task, goals, bool(job["until"]), job["cap"])
    if job["side"] == "ours":
        return train_ours(task, job["seed"], job["algorithm"], referee)
    return train_peer(task, job["seed"], job["algorithm"], referee, tuned=job["side"] == "zoo")


if __name__ == "__main__":
    print(json.dumps(run(json.loads(sys.argv[1]))))
