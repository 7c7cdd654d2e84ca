"""Wrappers with running statistics: replaced by the algorithm's own, or refused."""

import re
import tomllib

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from relayrl_core import ConfigError, evaluate, train
from tests.tasks import small_run

OBSERVATION, REWARD = ({"name": f"gymnasium.wrappers:Normalize{kind}"} for kind in ("Observation", "Reward"))


def cartpole():
    return gymnasium.make("CartPole-v1")


def frozen(env):
    env = wrappers.NormalizeObservation(env)
    env.update_running_mean = False
    return env


class Whiten(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.running_mean, self.running_var, self.count = np.zeros(4), np.ones(4), 0

    def observation(self, observation):
        return observation


def test_listed_normalizers_train_and_resume_as_the_algorithms_own(tmp_path, caplog):
    listed = {"env": {"wrappers": [OBSERVATION, REWARD]}}
    own = {"env": {"vector": False}, "algorithm": {"normalize_observations": True, "normalize_rewards": True}}
    for steps in (128, 256):
        moved = train(small_run(steps, **listed), tmp_path / "moved", resume=steps > 128)
    assert "NormalizeReward is replaced by algorithm.normalize_rewards" in caplog.text
    recorded = tomllib.loads((tmp_path / "moved/config.toml").read_text())
    assert not recorded["env"].get("wrappers") and own["algorithm"].items() <= recorded["algorithm"].items()
    for steps in (128, 256):
        wanted = train(small_run(steps, **own), tmp_path / "own", resume=steps > 128)
    assert moved.mean_return == wanted.mean_return
    assert evaluate(moved.model, 2) == evaluate(wanted.model, 2)


@pytest.mark.parametrize(
    ("make", "key"),
    [
        (lambda: wrappers.NormalizeObservation(cartpole()), "observations"),
        (lambda: wrappers.NormalizeReward(cartpole()), "rewards"),
        (lambda: Whiten(cartpole()), "observations"),
        (lambda: wrappers.vector.NormalizeReward(gymnasium.make_vec("CartPole-v1", 4)), "rewards"),
        (lambda: gymnasium.vector.SyncVectorEnv([lambda: Whiten(cartpole())] * 4), "observations"),
    ],
)
def test_a_normalizer_in_code_is_refused_before_a_folder_is_made(tmp_path, make, key):
    with pytest.raises(ConfigError, match=f"set algorithm.normalize_{key} = true"):
        train(small_run(64), tmp_path / "run", env=make)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "tables",
    [
        {
            "env": {
                "wrappers": [REWARD, {"name": "gymnasium.wrappers:ClipReward", "kwargs": {"max_reward": 1}}]
            }
        },
        {"env": {"wrappers": [REWARD]}, "algorithm": {"clip_rewards": True}},
        {"eval": {"env": {"wrappers": [REWARD]}}},
    ],
)
def test_a_listed_normalizer_that_cannot_be_replaced_is_refused(tmp_path, tables):
    with pytest.raises(ConfigError, match="NormalizeReward learns statistics"):
        train(small_run(64, **tables), tmp_path)


def test_fixed_statistics_are_kept(tmp_path):
    assert train(small_run(128), tmp_path, env=lambda: frozen(cartpole())).steps == 128


def test_a_run_that_began_with_a_normalizer_resumes_with_it(tmp_path, caplog):
    # Such a run can no longer be begun, so its config is written into one that has the same spaces.
    train(small_run(128, env={"wrappers": [{"name": f"{__name__}:frozen"}]}), tmp_path)
    file = tmp_path / "config.toml"
    file.write_text(re.sub(r"[^\"]*:frozen", OBSERVATION["name"], file.read_text()))
    assert train(small_run(256, env={"wrappers": [OBSERVATION]}), tmp_path, resume=True).steps == 256
    assert "NormalizeObservation" in file.read_text() and "not saved with the model" in caplog.text
    caplog.clear()
    assert evaluate(tmp_path, 1).episodes == 1 and "other inputs than training did" in caplog.text
