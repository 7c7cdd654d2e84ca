"""Hidden physical parameters and noisy sensors: python -m benchmarks.robots [SEED ...]"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import onnxruntime
from gymnasium import spaces as gym
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from relayrl_core import Array, train

STEPS, ONWARD_STEPS, EPISODES, HISTORY = 300_000, 100_000, 2000, 40
_LENGTH, _SECONDS_A_STEP, _FORCE = 100, 0.1, 2.0
_NOISE = np.array([0.02, 0.4])
"""The sensors' standard deviations: of the place in m, and of the speed in m/s."""
# At an episode's start: the place in m, the speed in m/s, the mass in kg, the drag in N s/m and the slope's pull in N.
_LOWEST, _HIGHEST = np.array([-1, -0.5, 0.5, 0, -1]), np.array([1, 0.5, 2, 1, 1])


def _move(truth: Array, actions: Array) -> Array:
    place, speed, mass, drag, slope = truth.T
    speed = speed + _SECONDS_A_STEP * (_FORCE * actions[:, 0] + slope - drag * speed) / mass
    return np.column_stack([place + _SECONDS_A_STEP * speed, speed, mass, drag, slope])


class Carts(gymnasium.vector.VectorEnv):
    """Drive a cart to 0 and hold it there. Its mass, its drag and the slope are new in each episode.

    A step costs the distance in m, and a little for the force. `sensors` has the noisy place and speed. `truth`
    has their true values, and the three parameters.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, num_envs: int = 1) -> None:
        self.num_envs = num_envs
        sizes = {"sensors": 2, "truth": 5}
        self.single_observation_space = gym.Dict(
            {k: gym.Box(-np.inf, np.inf, (n,)) for k, n in sizes.items()}
        )
        self.single_action_space = gym.Box(-1, 1, (1,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def _see(self) -> dict[str, Any]:
        sensed = self._truth[:, :2] + _NOISE * self._rng.standard_normal((self.num_envs, 2))
        return {"sensors": np.float32(sensed), "truth": np.float32(self._truth)}

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._truth, self._time = self._rng.uniform(_LOWEST, _HIGHEST, (self.num_envs, 5)), 0
        return self._see(), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        never = np.zeros(self.num_envs, bool)
        if self._time == _LENGTH:
            return self.reset()[0], np.zeros(self.num_envs), never, never, {}
        self._truth, self._time = _move(self._truth, actions), self._time + 1
        rewards = -np.abs(self._truth[:, 0]) - 0.01 * actions[:, 0] ** 2
        return self._see(), rewards, never, never | (self._time == _LENGTH), {}


def _configs(folder: Path) -> dict[str, dict[str, Any]]:
    """Every policy but the teacher acts on `sensors` alone. The settings not given here are the defaults."""
    sensors = [
        {"name": "gymnasium.wrappers.vector:FilterObservation", "kwargs": {"filter_keys": ["sensors"]}}
    ]
    ppo = {"name": "ppo", "gamma": 0.95, "gae_lambda": 0.95}
    plain = {"layer_norm": False}
    withheld, history = plain | {"privileged": ["truth"]}, plain | {"history": HISTORY}
    student = {"name": "distill", "teacher": str(folder / "teacher")}
    onward = {"critic_warmup_steps": 20_000, "learning_rate": 1e-4, "value_learning_rate": 2e-3}
    return {
        "teacher": {"algorithm": ppo | {"network": plain}},
        "blind": {"algorithm": ppo | {"network": plain}, "env": {"wrappers": sensors}},
        "blind, privileged": {"algorithm": ppo | {"network": withheld}},
        "history": {"algorithm": ppo | {"network": history}, "env": {"wrappers": sensors}},
        "history, privileged": {"algorithm": ppo | {"network": withheld | history}},
        "student": {"algorithm": student | {"network": withheld}},
        "student, history": {"algorithm": student | {"network": withheld | history}},
        "student, history, then ppo": {
            "algorithm": ppo | onward | {"network": withheld | history},
            "run": {"steps": ONWARD_STEPS, "start_from": str(folder / "student, history")},
        },
    }


Act = Callable[[dict[str, Array]], Array]


def shipped(bundle: Path) -> Act:
    """The model's ONNX file in plain onnxruntime, for one episode of every cart."""
    session = onnxruntime.InferenceSession(bundle / "model.onnx")
    inputs = {port.name: np.zeros((EPISODES, port.shape[1]), np.float32) for port in session.get_inputs()}

    def act(seen: dict[str, Array]) -> Array:
        inputs.update({name: value for key, value in seen.items() if (name := f"input.{key}") in inputs})
        if "carry" not in inputs:
            return session.run(["action"], inputs)[0]
        actions, inputs["carry"] = session.run(["action", "next_carry"], inputs)
        return actions

    return act


def filtered(teacher: Act) -> Act:
    """The teacher, on the estimates of an extended Kalman filter that knows the physics and the noise.

    It shows about how near to the teacher anything can come on these sensors.
    """
    guess = np.tile((_LOWEST + _HIGHEST) / 2, (EPISODES, 1))
    doubt = np.tile(np.diag((_HIGHEST - _LOWEST) ** 2 / 12), (EPISODES, 1, 1))

    def act(seen: dict[str, Array]) -> Array:
        nonlocal guess, doubt
        gain = doubt[:, :, :2] @ np.linalg.inv(doubt[:, :2, :2] + np.diag(_NOISE) ** 2)
        guess = guess + (gain @ (seen["sensors"] - guess[:, :2])[:, :, None])[:, :, 0]
        guess[:, 2:] = guess[:, 2:].clip(_LOWEST[2:], _HIGHEST[2:])
        actions = teacher({"sensors": np.float32(guess[:, :2]), "truth": np.float32(guess)})
        moved = _move(guess, actions)
        slopes = np.stack([(_move(guess + 1e-5 * axis, actions) - moved) / 1e-5 for axis in np.eye(5)], 2)
        guess, doubt = moved, slopes @ (doubt - gain @ doubt[:, :2]) @ slopes.transpose(0, 2, 1)
        return actions

    return act


def cost(act: Act) -> float:
    """The mean over the same episodes for every policy."""
    env, total = Carts(EPISODES), 0.0
    seen, _ = env.reset(seed=1000)
    for _ in range(_LENGTH):
        seen, rewards, *_ = env.step(act(seen))
        total -= rewards.mean()
    return total


def costs(seed: int, folder: Path) -> dict[str, float]:
    found = {}
    for name, tables in _configs(folder).items():
        run = {"steps": STEPS, "seed": seed} | tables.get("run", {})
        env = {"id": "benchmarks.robots:Carts", "count": 50} | tables.get("env", {})
        train(tables | {"run": run, "env": env}, folder / name)
        found[name] = cost(shipped(folder / name / "model"))
    return found | {"teacher, filter": cost(filtered(shipped(folder / "teacher/model")))}


def main() -> None:
    results = []
    for seed in map(int, sys.argv[1:] or range(5)):
        with tempfile.TemporaryDirectory() as folder:
            results.append(costs(seed, Path(folder)))
        print(
            f"seed {seed}:",
            "; ".join(f"{name} {value:.2f}" for name, value in results[-1].items()),
            flush=True,
        )
    table = {name: np.array([each[name] for each in results]) for name in results[0]}
    teacher, student = table["teacher"].mean(), table["student, history"].mean()
    for name, values in table.items():
        spread = f"{values.min():.2f} to {values.max():.2f}"
        print(f"{name}: {values.mean():.2f} ({spread}), {values.mean() / teacher:.2f}x the teacher")
    met = student <= 1.25 * teacher and student < table["blind"].mean()
    sys.exit(0 if met else "The student costs over 1.25 times its teacher, or no less than a blind policy.")


if __name__ == "__main__":
    main()
