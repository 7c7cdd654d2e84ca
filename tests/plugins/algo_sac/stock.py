"""Learners, batches and small tasks for SAC's tests."""

import gymnasium
import numpy as np
from gymnasium import spaces as gym

from relayrl_algo_sac import SacConfig, build
from relayrl_core import SOLE_POLICY, Batch, Context, Head, Schedule, Spaces, Task
from relayrl_nets import NetworkConfig

OBSERVATION = gym.Box(-np.inf, np.inf, (3,))
BOX = gym.Box(2, 10, (2,))
CHOICE = gym.Discrete(3)
HYBRID = gym.Tuple((CHOICE, gym.Dict({"a": gym.Box(0, 5, (1,)), "b": gym.Box(-1, 1, (2,))})))
# Hand-worked values need rewards and observations as they are, one-step targets and a constant rate.
PLAIN = {
    "normalize_observations": False,
    "normalize_rewards": False,
    "n_steps": 1,
    "learning_rate": Schedule.constant(3e-4),
    "buffer_size": 500,
    "batch_size": 32,
    "learning_starts": 0,
}
_PLAIN_SAC = PLAIN | {
    "policy_delay": 1,
    "tau": 0.005,
    "ent_coef": "auto",
    "target_entropy": "auto",
    "target_choice_entropy": 0.2,
    "clipped_double_q": True,
    "recency": 0.0,
}


def make_learner(
    action, *, observation=OBSERVATION, seed=0, copies=1, device="cpu", network=None, **settings
):
    network = NetworkConfig(**{"hidden": (16, 12), "activation": "relu"} | (network or {}))
    config = SacConfig(network=network, **_PLAIN_SAC | settings)
    task = Task({"agent": Spaces(observation, action)})
    return build(config, Context(seed=seed, copies=copies, device=device, task=task))


def make_batch(action, lengths, *, observation=OBSERVATION, seed=0, masked=False, **fields):
    """Random steps. Each trajectory has its own stream and is cut, unless `fields` differ."""
    spaces, rng = Spaces(observation, action), np.random.default_rng(seed)
    head, rows, ends = Head(spaces.actions, "squashed"), sum(lengths), len(lengths)

    def masks(count):
        flags = rng.random((count, head.logits)) < 0.5
        flags[np.arange(count), rng.integers(head.logits, size=count)] = True
        return flags

    def observations(count):
        return {"": rng.standard_normal((count, *observation.shape)).astype(observation.dtype)}

    allowed = masks(rows) if masked else None
    samples = head.sample(np.zeros((rows, head.logits + 2 * head.parameters), np.float32), allowed, rng)
    ids = np.repeat(np.arange(ends, dtype=np.uint8)[:, None], 16, axis=1)
    defaults = {
        "observations": observations(rows),
        "masks": allowed,
        "actions": head.decode(samples),
        "rewards": rng.standard_normal(rows, np.float32),
        "versions": np.zeros(rows, np.int64),
        "terminated": np.zeros(ends, bool),
        "truncated": np.zeros(ends, bool),
        "observed": np.ones(ends, bool),
        "final_observations": observations(ends),
        "final_masks": masks(ends) if masked else None,
        "actor_ids": ids,
        "stream_ids": ids,
        "episodes": np.zeros(ends, np.int64),
        "first_steps": np.zeros(ends, np.int64),
    }
    return Batch(spaces=spaces, lengths=np.array(lengths), **defaults | fields)


def feed(learner, batch, progress=0.0):
    return learner.learn({SOLE_POLICY: batch}, len(batch), progress)


def small_run(steps, *, run=None, **algorithm):
    defaults = {"name": "sac", "learning_rate": 3e-3, "batch_size": 64, "buffer_size": 10_000}
    return {
        "run": {"steps": steps} | (run or {}),
        "env": {"count": 1},
        "algorithm": defaults | {"ent_coef": "auto_0.1", "network": {"hidden": [32, 32]}} | algorithm,
    }


class Targets(gymnasium.Env):
    """One step. The best choice is the one shown, with its own lever at 4 + 4x and the other anywhere.

    Option 2 would pay most, but it is masked, and raises.
    """

    observation_space = gym.Tuple((gym.Discrete(2), gym.Box(0, 1, (1,))))
    action_space = gym.Dict(
        {"choice": gym.Discrete(3, start=1), "levers": gym.Tuple((gym.Box(2, 10, (1,)), gym.Box(2, 10, ())))}
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = (int(self.np_random.integers(2)), self.np_random.random(1, np.float32))
        return self.shown, {"action_mask": np.array([1, 1, 0], np.int8)}

    def step(self, action):
        assert self.action_space.contains(action)
        assert action["choice"] != 3
        choice = action["choice"] - 1
        miss = abs(action["levers"][choice].item() - (4 + 4 * self.shown[1].item()))
        reward = (choice == self.shown[0]) - miss / 4
        return self.shown, reward, True, False, {"action_mask": np.zeros(3, np.int8)}


class Picture(gymnasium.Env):
    """One step. It pays to name the bright half of the image, or the other half if `flip` is set."""

    observation_space = gym.Dict({"flip": gym.Discrete(2), "image": gym.Box(0, 255, (8, 8, 1), np.uint8)})
    action_space = gym.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        side, flip = self.np_random.integers(2, size=2).tolist()
        image = self.np_random.integers(0, 40, (8, 8, 1), np.uint8)
        image[:, 4 * side : 4 * side + 4] += 200
        self.shown, self.answer = {"flip": flip, "image": image}, side ^ flip
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == self.answer), True, False, {}
