"""Vector environments that users write."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from relayrl_core import (
    Collector,
    ConfigError,
    GymnasiumVector,
    RelayError,
    check_config,
    evaluate,
    load_models,
    make_backend,
    read_document,
    train,
)
from tests.tasks import small_run


class Clock(gymnasium.Env):
    """It shows the time, pays 1 a step, and is truncated after `limit` steps."""

    observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, limit=3):
        self.limit, self.metadata = limit, {}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 1.0, False, self.time == self.limit, {}


class Clocks(SyncVectorEnv):
    def __init__(self, num_envs, final_key="final_obs"):
        super().__init__([Clock] * num_envs, autoreset_mode=AutoresetMode.SAME_STEP)
        self.final_key = final_key

    def step(self, actions):
        *results, infos = super().step(actions)
        return *results, {self.final_key: infos["final_obs"]} if infos else {}


def sized(num_envs=2):
    return SyncVectorEnv([Clock] * num_envs)


def four():
    return SyncVectorEnv([Clock, *[lambda: Clock(2)] * 3])


@pytest.mark.parametrize("name", ["Clocks", "sized", "four"])
def test_a_vector_environment_that_is_named_trains_and_evaluates(tmp_path, name):
    report = train(small_run(128, env={"id": f"{__name__}:{name}"}), tmp_path)
    played = evaluate(tmp_path, 3)
    assert report.steps >= 128 and (played.episodes, played.mean_return, played.mean_length) == (3, 3, 3)


def test_a_fixed_size_must_be_the_count(tmp_path):
    with pytest.raises(ConfigError, match=r"Set env\.count = 4"):
        train(small_run(env={"id": f"{__name__}:four", "count": 2}), tmp_path)


@pytest.mark.parametrize(("key", "steps", "final"), [("final_observation", 3, 3), ("other", 2, 2)])
def test_a_truncation_never_bootstraps_from_the_next_episode(tmp_path, key, steps, final):
    models = load_models(train(small_run(8), tmp_path, env=lambda: Clocks(4, key)).model)
    copies = check_config(read_document({})).copies
    collector = Collector.start(GymnasiumVector(Clocks(1, key)), make_backend(None), copies, 0)
    collector.use(models)
    for _ in range(3):
        collector.step()
    (batch,) = collector.take().batches.values()
    learned = batch.learnable()
    assert (len(learned), learned.final_observations[""].item()) == (steps, final)
    assert not learned.terminated.any()


@pytest.mark.parametrize("key", ["final_obs", "other"])
def test_a_reset_in_the_same_step_must_be_declared(tmp_path, key):
    def make():
        env = Clocks(4, key)
        env.metadata = {}
        return env

    with pytest.raises(RelayError, match=r"AutoresetMode\.SAME_STEP"):
        train(small_run(128), tmp_path, env=make)
