"""A live learner meets absurd readings, and real changes of size, with no option set."""

import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces

from relayrl_core import Agent, read_trajectories
from relayrl_nets import RunningMoments

SAC = {"name": "sac", "learning_starts": 10_000, "normalize_observations": True, "normalize_rewards": True}
LENGTH = 50


def learn_from(folder, readings, rewards, bound=np.inf, **run):
    """Records episodes of 50 steps.

    Returns the learner's arrays, and each step in its replay as (seen, reward, next).
    """
    config = {"run": {"out": str(folder / "run"), **run}, "agent": {"learn": True}, "algorithm": SAC}
    config["sinks"] = [{"name": "arrow", "directory": str(folder / "steps")}]
    with Agent(
        config, observation_space=spaces.Box(-bound, bound, (1,)), action_space=spaces.Discrete(2)
    ) as agent:
        actor = agent.new_actor()
        for start in range(0, len(readings), LENGTH):
            for step in range(start, start + LENGTH):
                actor.record([readings[step]], 0, rewards[step - 1] if step > start else 0.0)
            actor.flag_last_action(rewards[step])
            agent.flush()
    stored = np.concatenate([each.observations[:, 0] for each in read_trajectories(folder / "steps")])
    np.testing.assert_array_equal(np.sort(stored), np.sort(readings))
    arrays = safetensors.numpy.load_file(folder / "run" / "checkpoint.safetensors")
    seen, kept = arrays["replay.observation."][:, 0], arrays["replay.has_step"]
    following = np.where(arrays["replay.terminated"], np.nan, seen[arrays["replay.following"]])
    return arrays, np.c_[seen, arrays["replay.rewards"], following][kept]


def usual(steps=600):
    return np.linspace(0.5, 1, steps, dtype=np.float32), np.ones(steps, np.float32)


@pytest.mark.slow
@pytest.mark.parametrize(("bound", "place"), [(1, 0), (np.inf, 20), (np.inf, 316)])
def test_an_absurd_reading_or_reward_is_stored_but_costs_the_learner_only_the_steps_around_it(
    tmp_path, bound, place
):
    readings, rewards = usual()
    readings[place], readings[430], rewards[530] = 4294967295, -65535, 2147483647
    arrays, steps = learn_from(tmp_path, readings, rewards, bound)
    assert 600 - 4 * 8 <= len(steps) <= 600 - 3 * 8
    assert np.nanmax(np.abs(steps)) <= 1
    assert (
        arrays["features.variance"] == pytest.approx(0.5**2 / 12, rel=0.2)
        and arrays["returns.variance"] < 400
    )
    # Each step that is left still leads to the reading that followed it.
    gaps = steps[:, 2] - steps[:, 0]
    np.testing.assert_allclose(gaps[~np.isnan(gaps)], 0.5 / 599, rtol=1e-3)


@pytest.mark.slow
def test_a_lasting_shift_and_a_rare_large_reward_are_learned_from(tmp_path):
    readings, rewards = usual()
    readings[195:] *= 1e7
    rewards[:] = 0
    rewards[[60, 120]] = 50_000, 5_000_000
    arrays, steps = learn_from(tmp_path, readings, rewards)
    assert (steps[:, 0] > 1e6).sum() >= 400 and steps[:, 1].sum() == 5_050_000
    assert arrays["features.mean"] > 1e6


@pytest.mark.slow
def test_the_remedy_in_the_warning_lets_such_values_through(tmp_path):
    readings, rewards = usual(100)
    rewards[70] = 1e6
    assert learn_from(tmp_path, readings, rewards, value_limit=1e7)[1][:, 1].max() == 1e6


def test_one_value_at_most_doubles_a_normalisers_variance_and_many_move_it_all_the_way():
    rng, moments = np.random.default_rng(0), RunningMoments(1, "x")
    moments.update(rng.standard_normal((1000, 1)))
    before = moments.variance
    moments.update(np.array([[900.0]]))
    assert moments.variance == pytest.approx(2 * before, rel=0.01)
    for _ in range(40):
        moments.update(1e6 * rng.standard_normal((1000, 1)))
    assert moments.std == pytest.approx(1e6, rel=0.1)


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_a_normaliser_has_no_units_of_its_own(unit):
    moments = RunningMoments(2, "x")
    for values in ([[1, 5], [2, 5]], [[6, 5]]):
        moments.update(unit * np.array(values))
    np.testing.assert_allclose(moments.mean, [3 * unit, 5 * unit])
    np.testing.assert_allclose(moments.std, [unit * (14 / 3) ** 0.5, 5 * unit])
    assert moments.varies.tolist() == [True, False]
