import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from relayrl_core import Batch, ConfigError, Context, RelayError, Spaces, Task, train
from relayrl_nets.config import HindsightConfig
from relayrl_nets.replay.hindsight import Hindsight

REWARDS = {
    "both": lambda a, b: np.abs(a - b).sum(-1) < 0.5,
    "rows": lambda a, b: np.linalg.norm(a - b, axis=1) < 0.5,
    "single": lambda a, b: float(np.linalg.norm(a - b) < 0.5),
    "first": lambda a, b: abs(a[0] - b[0]) < 0.5,
}


class Walk(gymnasium.Env):
    """Places 0 to 5. The goal pays 1, and with `ends` it ends the episode. Place 0 is a pit, which always does."""

    place = spaces.Box(0, 5, (2,))
    observation_space = spaces.Dict(achieved_goal=place, desired_goal=place)
    action_space = spaces.Discrete(2)

    def __init__(self, ends=True, reward=REWARDS["both"]):
        self.ends, self.reward = ends, reward

    def show(self):
        return {"achieved_goal": np.float32([self.at, 0]), "desired_goal": np.float32([self.goal, 0])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, (self.at, self.goal) = 0, 1 + self.np_random.choice(5, 2, replace=False)
        return self.show(), {}

    def step(self, action):
        self.time, self.at = self.time + 1, min(self.at + 2 * int(action) - 1, 5)
        ended = bool(self.at == 0 or (self.ends and self.at == self.goal))
        return self.show(), float(self.at == self.goal), ended, self.time == 8 and not ended, {}

    def compute_reward(self, achieved, desired, info):
        return self.reward(achieved, desired)


class Declared(Walk):
    def compute_terminated(self, achieved, desired, info):
        return self.ends and bool((achieved == desired).all())


class Unwritten(Walk):
    def compute_terminated(self, achieved, desired, info):
        raise NotImplementedError


class Tenth(gymnasium.ObservationWrapper):
    def observation(self, seen):
        return {key: value / 10 for key, value in seen.items()}


class MendedTenth(Tenth):
    def compute_reward(self, achieved, desired, info):
        return self.unwrapped.compute_reward(achieved * 10, desired * 10, info)


class Endless(gymnasium.Wrapper):
    def step(self, action):
        seen, reward, ended, cut, info = self.env.step(action)
        return seen, reward, False, cut or ended, info


def episodes(env, count):
    rng, pair = np.random.default_rng(0), Spaces(env.observation_space, env.action_space)
    for number in range(count):
        seen, steps = [env.reset(seed=number)[0]], []
        while not (steps and any(steps[-1][2:])):
            following, *outcome, _ = env.step(action := rng.integers(2))
            seen.append(following)
            steps.append((action, *outcome))
        actions, rewards, terminated, truncated = map(np.array, zip(*steps, strict=True))
        ids = np.zeros((1, 16), np.uint8)
        yield Batch(
            spaces=pair,
            observations=pair.observations.many(seen[:-1]),
            masks=None,
            actions={"": actions},
            rewards=np.float32(rewards),
            versions=0 * actions,
            lengths=np.array([len(steps)]),
            terminated=terminated[-1:],
            truncated=truncated[-1:],
            observed=np.array([True]),
            final_observations=pair.observations.one(seen[-1]),
            final_masks=None,
            actor_ids=ids,
            stream_ids=ids,
            episodes=np.array([number]),
            first_steps=np.array([0]),
        )


def make_hindsight(env, **context):
    task = Task({"agent": Spaces(env.observation_space, env.action_space)})
    config = HindsightConfig(goal_selection_strategy="episode")
    return Hindsight(config, Context(task=task, open_env=lambda: env, **context), np.random.default_rng(0))


def relabelled(env, count=40):
    """Where the new steps led, their goals, and the steps. Those of the first episodes are left out."""
    hindsight = make_hindsight(env)
    steps = Batch.concatenate([new for each in episodes(env, count) for new in hindsight.relabel(each)][5:])
    return *(steps.final_observations[key][:, 0] for key in ("achieved_goal", "desired_goal")), steps


@pytest.mark.parametrize("form", REWARDS)
def test_compute_reward_may_take_rows_or_single_goals(form):
    at, goal, steps = relabelled(Walk(reward=REWARDS[form]))
    np.testing.assert_array_equal(steps.rewards, at == goal)
    assert 0.1 < steps.rewards.mean() < 0.9


@pytest.mark.parametrize("kind", [Walk, Declared, Unwritten])
@pytest.mark.parametrize("ends", [True, False])
def test_a_new_step_ends_where_the_environment_would_have(kind, ends):
    at, goal, steps = relabelled(kind(ends))
    assert (at == 0).any()
    np.testing.assert_array_equal(steps.terminated, (at == 0) | (ends & (at == goal)))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Tenth(Walk()), "compute_reward gives 1"),
        (lambda: gymnasium.wrappers.TransformReward(Walk(), lambda r: r - 1), "compute_reward gives"),
        (lambda: gymnasium.wrappers.TransformReward(Walk(), lambda r: r * 10), "earned 10"),
        (lambda: Endless(Declared()), "compute_terminated says that it ended"),
        (lambda: Walk(reward=lambda a, b: None), "one number for each goal"),
    ],
)
def test_methods_that_contradict_the_real_steps_stop_the_run(make, cause, tmp_path):
    with pytest.raises(RelayError, match=cause):
        train(
            {"run": {"steps": 200}, "algorithm": {"name": "dqn", "buffer_size": 200, "her": {}}},
            tmp_path,
            env=make,
        )


def test_a_wrapper_with_its_own_compute_reward_is_taken():
    at, goal, steps = relabelled(MendedTenth(Walk()))
    np.testing.assert_array_equal(steps.rewards, at == goal)


class Dense(Walk):
    """It ends within 0.5 of a goal that lies between the places."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.goal - self.np_random.uniform(0.01, 0.4)
        return self.show(), {}

    def step(self, action):
        seen, _, fell, cut, info = super().step(action)
        ended = fell or abs(self.at - self.goal) < 0.5
        return seen, -abs(self.at - self.goal), ended, cut and not ended, info

    def compute_reward(self, achieved, desired, info):
        return -np.abs(achieved - desired).sum(-1)


class DeclaredDense(Dense):
    def compute_terminated(self, achieved, desired, info):
        return np.abs(achieved - desired).sum(-1) < 0.5


def test_a_dense_reward_that_ends_near_the_goal_needs_compute_terminated():
    with pytest.raises(ConfigError, match="Give the environment the method compute_terminated"):
        relabelled(Dense())
    at, goal, steps = relabelled(DeclaredDense())
    np.testing.assert_array_equal(steps.terminated, (at == 0) | (at == goal))


def test_one_stray_episode_among_many_is_left_out_but_not_two(caplog):
    hindsight, played = make_hindsight(env := Walk()), list(episodes(env, 102))
    for episode in played[:100]:
        assert list(hindsight.relabel(episode))
    for episode in played[100:]:
        episode.rewards[0] = 7
    assert not list(hindsight.relabel(played[100]))
    assert "earned 7" in caplog.text
    with pytest.raises(ConfigError, match="earned 7"):
        list(hindsight.relabel(played[101]))


def test_self_play_is_named_as_the_cause():
    with pytest.raises(ConfigError, match=r"algorithm.her cannot be used with \[self_play\]"):
        make_hindsight(Walk(), self_play=True)
