import numpy as np
import pytest
from gymnasium import spaces as gym

from relayrl_algo_ppo import PpoConfig, build
from relayrl_core import Batch, Context, Head, Spaces, Task

OBSERVATION = gym.Box(-np.inf, np.inf, (3,))


@pytest.fixture
def make_learner():
    def make(action, *, seed=0, device="cpu", **settings):
        task = Task({"agent": Spaces(OBSERVATION, action)})
        # Hand-worked values need rewards and observations as they are.
        plain = {
            "normalize_observations": False,
            "normalize_rewards": False,
            "n_steps": 2048,
            "batch_size": 64,
        }
        return build(PpoConfig(**plain | settings), Context(seed=seed, device=device, task=task))

    return make


@pytest.fixture
def make_batch():
    """Random steps of a policy near the first one. Trajectories are cut unless `fields` differ."""

    def make(action, lengths, *, seed=0, masked=False, **fields):
        spaces, rng = Spaces(OBSERVATION, action), np.random.default_rng(seed)
        head, rows, ends = Head(spaces.actions), sum(lengths), len(lengths)
        masks = None
        if masked:
            masks = rng.random((rows, head.logits)) < 0.5
            masks[:, [group.start for group in head.groups]] = True
        distribution = 0.3 * rng.standard_normal((rows, head.logits + 2 * head.parameters), np.float32)
        samples = head.sample(distribution, masks, rng)
        ids = np.repeat(np.arange(ends, dtype=np.uint8)[:, None], 16, axis=1)
        defaults = {
            "observations": {"": rng.standard_normal((rows, 3), np.float32)},
            "masks": masks,
            "actions": head.decode(samples),
            "samples": samples,
            "log_probs": head.log_prob(distribution, samples, masks),
            "rewards": rng.standard_normal(rows, np.float32),
            "versions": np.zeros(rows, np.int64),
            "terminated": np.zeros(ends, bool),
            "truncated": np.zeros(ends, bool),
            "observed": np.ones(ends, bool),
            "final_observations": {"": rng.standard_normal((ends, 3), np.float32)},
            "actor_ids": ids,
            "stream_ids": ids,
            "episodes": np.zeros(ends, np.int64),
            "first_steps": np.ones(ends, np.int64),
        }
        return Batch(spaces=spaces, lengths=np.array(lengths), **defaults | fields)

    return make
