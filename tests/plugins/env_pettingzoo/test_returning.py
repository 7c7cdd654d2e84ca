import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

from relayrl_core import evaluate, read_trajectories, train


class Duel(ParallelEnv):
    """Ten steps that earn 1. "a" dies at the steps `deaths`, and stays listed: back at once, or dead for good."""

    possible_agents = ("a", "b")

    def __init__(self, deaths, back):
        self.deaths, self.back, self.level = deaths, back, 0

    def observation_space(self, agent):
        return spaces.Discrete(11)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, ["a", "b"]
        return {"a": 0, "b": 0}, {"a": {}, "b": {}}

    def step(self, actions):
        assert actions.keys() == {"a", "b"}
        self.t += 1
        dead = self.t in self.deaths if self.back else self.t >= self.deaths[0]
        earned = {"a": np.array([self.back or self.t <= self.deaths[0]]), "b": 1}
        self.agents = self.agents if self.t < 10 else []
        infos = {
            "a": {"is_success": False, "level": self.level},
            "b": {"is_success": True, "level": self.level},
        }
        return (
            dict.fromkeys("ab", self.t),
            earned,
            {"a": dead, "b": False},
            dict.fromkeys("ab", self.t == 10),
            infos,
        )


@pytest.mark.parametrize(
    ("deaths", "back", "lengths"),
    [([3], True, [3, 7, 10]), ([3, 5, 6], True, [1, 2, 3, 4, 10]), ([3], False, [3, 10])],
)
def test_an_agent_that_stays_listed_gets_an_action_and_a_new_trajectory_if_it_is_back(
    tmp_path, deaths, back, lengths
):
    sinks = [{"name": "csv", "directory": tmp_path / "episodes"}]
    env = {"metrics": ["level"], "schedules": {"level": 7}}
    config = {"run": {"steps": 10}, "algorithm": {"name": "ippo"}, "sinks": sinks, "env": env}
    report = train(config, tmp_path / "run", env=lambda: Duel(deaths, back))
    assert sorted(map(len, read_trajectories(tmp_path / "episodes"))) == lengths
    assert report.mean_return == sum(lengths) / 2
    assert [report.metrics[name] for name in ("mean_length", "success_rate", "info.level")] == [10, 0.5, 7]
    cut = evaluate(report.model, 2, env=lambda: Duel(deaths, back), overrides=["eval.max_episode_steps=2"])
    assert (cut.mean_return, cut.mean_length, cut.info) == (2, 2, {"level": 0})
