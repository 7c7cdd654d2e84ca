"""Who has won a game, however it ends."""

import pettingzoo
import pytest
from gymnasium import spaces

from relayrl_core import RelayError, evaluate, train


class Fixed(pettingzoo.AECEnv):
    """The first two players move, and then all get their `prizes` and are taken out at once."""

    def __init__(self, prizes, accumulates=True):
        self.prizes, self.accumulates, self.possible_agents = prizes, accumulates, list(prizes)

    def observation_space(self, agent):
        return spaces.Discrete(2)

    action_space = observation_space

    def observe(self, agent):
        return 0

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list(self.prizes), "a"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.agent_selection == "b":
            self.rewards, self.agents = dict(self.prizes), []
            if self.accumulates:
                self._accumulate_rewards()
        self.agent_selection = "b"


CONFIG = {"run": {"steps": 8}, "algorithm": {"name": "ppo", "n_steps": 8}, "self_play": {}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prizes", "results"),
    [((1, -1), (1, 0, 1)), ((1, -1, 1, -1), (2, 0, 2)), ((2, 2, 2), (0, 3, 0)), ((3, 2, 1), (1, 0, 2))],
)
def test_each_seat_gets_its_result(tmp_path, prizes, results):
    def make():
        return Fixed(dict(zip("abcd", prizes, strict=False)))

    played = evaluate(train(CONFIG, tmp_path, env=make).model, len(prizes), env=make, opponent="random")
    assert (played.wins, played.draws, played.losses) == results


def test_rewards_that_are_never_accumulated_are_refused(tmp_path):
    with pytest.raises(RelayError, match="_accumulate_rewards"):
        train(CONFIG, tmp_path, env=lambda: Fixed({"a": 1, "b": -1}, accumulates=False))
