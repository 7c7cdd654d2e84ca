import pytest
from gymnasium import spaces as gym

from relayrl_core import Agent, read_trajectories


@pytest.mark.parametrize("places", [("", "monday", "may/tuesday"), ("a/b", "c", "d")])
def test_every_subfolder_is_read_once_in_the_order_of_writing(places, tmp_path):
    spaces = {"observation_space": gym.Box(0, 1, (1,)), "action_space": gym.Discrete(2)}
    for reward, place in enumerate([*places, ".hidden"]):
        sink = {"name": "arrow" if reward else "csv", "directory": str(tmp_path / place)}
        with Agent({"sinks": [sink]}, **spaces) as agent:
            actor = agent.new_actor()
            actor.record([0.5], 1)
            actor.flag_last_action(reward)
    (tmp_path / places[1] / "loop").symlink_to(tmp_path)
    assert [each.rewards[0] for each in read_trajectories(tmp_path)] == [0, 1, 2]
