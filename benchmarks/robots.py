"""Hidden physical parameters and noisy sensors: python -m benchmarks.robots [SEED ...]"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import onnxruntime
from gymnasium import spaces as gym
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from relayrl_core import train

STEPS, STUDENT_STEPS, EPISODES, HISTORY = 300_000, 100_000, 2000, 20
_LENGTH, _SECONDS_A_STEP, _FORCE = 100, 0.1, 2.0
_NOISE = np.array([0.02, 0.4])
"""The sensors' standard deviations: of the place in m, and of the speed in m/s."""
# The hidden parameters: the mass in kg, the drag in N s/m, and the slope's pull in N.
_LOWEST, _HIGHEST = np.array([0.5, 0.0, -1.0]), np.array([2.0, 1.0, 1.0])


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
        sensed = self._state + _NOISE * self._rng.standard_normal(self._state.shape)
        return {"sensors": np.float32(sensed), "truth": np.float32(np.hstack([self._state, self._hidden]))}

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._state, self._time = self._rng.uniform(-1, 1, (self.num_envs, 2)) * [1, 0.5], 0
        self._hidden = self._rng.uniform(_LOWEST, _HIGHEST, (self.num_envs, 3))
        return self._see(), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        never = np.zeros(self.num_envs, bool)
        if self._time == _LENGTH:
            return self.reset()[0], np.zeros(self.num_envs), never, never, {}
        (place, speed), (mass, drag, slope), push = self._state.T, self._hidden.T, actions[:, 0]
        speed += _SECONDS_A_STEP * (_FORCE * push + slope - drag * speed) / mass
        place += _SECONDS_A_STEP * speed
        self._time += 1
        return self._see(), -np.abs(place) - 0.01 * push**2, never, never | (self._time == _LENGTH), {}


def _configs(folder: Path) -> dict[str, dict[str, Any]]:
    """Every policy but the teacher acts on `sensors` alone. The settings not given here are the defaults."""
    sensors = [
        {"name": "gymnasium.wrappers.vector:FilterObservation", "kwargs": {"filter_keys": ["sensors"]}}
    ]
    ppo, withheld, history = {"name": "ppo", "gamma": 0.95}, {"privileged": ["truth"]}, {"history": HISTORY}
    student = {"name": "distill", "teacher": str(folder / "teacher")}
    short: dict[str, Any] = {"steps": STUDENT_STEPS}
    onward = {"critic_warmup_steps": 20_000, "learning_rate": 1e-4, "value_learning_rate": 2e-3}
    return {
        "teacher": {"algorithm": ppo},
        "blind": {"algorithm": ppo, "env": {"wrappers": sensors}},
        "blind, privileged": {"algorithm": ppo | {"network": withheld}},
        "history": {"algorithm": ppo | {"network": history}, "env": {"wrappers": sensors}},
        "history, privileged": {"algorithm": ppo | {"network": withheld | history}},
        "student": {"algorithm": student | {"network": withheld}, "run": short},
        "student, history": {"algorithm": student | {"network": withheld | history}, "run": short},
        "student, history, then ppo": {
            "algorithm": ppo | onward | {"network": withheld | history},
            "run": short | {"start_from": str(folder / "student, history")},
        },
    }


def cost(bundle: Path) -> float:
    """The mean over the same episodes for every model. Its ONNX file plays them all at once, as it is shipped."""
    session, env, total = onnxruntime.InferenceSession(bundle / "model.onnx"), Carts(EPISODES), 0.0
    inputs = {port.name: np.zeros((EPISODES, port.shape[1]), np.float32) for port in session.get_inputs()}
    outputs = ["action", "next_carry"] if "carry" in inputs else ["action"]
    seen, _ = env.reset(seed=1000)
    for _ in range(_LENGTH):
        inputs |= {name: value for key, value in seen.items() if (name := f"input.{key}") in inputs}
        actions, *carry = session.run(outputs, inputs)
        inputs |= {"carry": carry[0]} if carry else {}
        seen, rewards, *_ = env.step(actions)
        total -= rewards.mean()
    return total


def costs(seed: int, folder: Path) -> dict[str, float]:
    found = {}
    for name, tables in _configs(folder).items():
        run = {"steps": STEPS, "seed": seed} | tables.get("run", {})
        env = {"id": "benchmarks.robots:Carts", "count": 50} | tables.get("env", {})
        began = time.process_time()
        train({"run": run, "env": env, "algorithm": tables["algorithm"]}, folder / name)
        found[name] = cost(folder / name / "model")
        print(f"seed {seed}, {name}: {found[name]:.2f} in {time.process_time() - began:.1f} s", flush=True)
    return found


def main() -> None:
    results = []
    for seed in map(int, sys.argv[1:] or range(5)):
        with tempfile.TemporaryDirectory() as folder:
            results.append(costs(seed, Path(folder)))
    table = {name: np.array([each[name] for each in results]) for name in results[0]}
    for name, values in table.items():
        ratio = values.mean() / table["teacher"].mean()
        print(
            f"{name}: {values.mean():.2f} ({values.min():.2f} to {values.max():.2f}), {ratio:.2f}x the teacher"
        )
    student = table["student, history"].mean()
    met = student <= 1.25 * table["teacher"].mean() and student < table["blind"].mean()
    sys.exit(0 if met else "The student costs over 1.25 times its teacher, or no less than a blind policy.")


if __name__ == "__main__":
    main()
