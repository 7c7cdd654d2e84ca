import numpy as np
import pytest
from gymnasium import spaces as gym

from relayrl_core import Agent, Context, RelayError, evaluate, read_trajectories, train
from relayrl_env_pettingzoo import PettingZooConfig, build
from tests.teams import Fenced, Guess, Relay


def record(make, n_steps=4, steps=8):
    """The episodes of one copy, by their first reward, and the mean return."""
    with Agent({"sinks": [{"name": "memory"}]}) as agent:
        actor = agent.new_actor()
        actor.set_env(make)
        learned = actor.run_env_with({"name": "mappo", "n_steps": n_steps}, steps)
        episodes = agent.get_trajectory_memory()[actor.id]
    assert learned.steps == steps
    return sorted(episodes, key=lambda episode: episode.rewards[0]), learned.mean_return


def open_copies(make, copies=1, **settings):
    return build(PettingZooConfig(id="test", **settings), Context(copies=copies, make_env=make))


@pytest.mark.slow
@pytest.mark.parametrize("n_steps", [1, 2, 3, 8])
def test_every_step_and_the_last_reward_of_agents_that_come_and_go_are_recorded(n_steps):
    episodes, mean_return = record(Relay, n_steps)
    # late's first reward is 20 for joining and 30 for its action.
    assert [e.rewards.tolist() for e in episodes] == [[1, 2]] * 2 + [[50, 40]] * 2 + [
        [100, 200, 300, 400]
    ] * 2
    early, late, anchor = episodes[::2]
    assert [e.observations.ravel().tolist() for e in (early, late, anchor)] == [[0, 1], [2, 3], [0, 1, 2, 3]]
    assert [e.final_observation.item() for e in (early, late, anchor)] == [2, 4, 4]
    assert [(e.terminated, e.truncated) for e in (early, late)] == [(True, False), (False, True)]
    assert mean_return == pytest.approx((3 + 90 + 1000) / 3)


@pytest.mark.slow
@pytest.mark.parametrize(("leaving", "terminated"), [("dropped", True), ("cut off", False)])
def test_an_agent_that_leaves_without_a_final_observation_keeps_its_last_reward(leaving, terminated):
    (early, *_), _ = record(lambda: Relay(leaving))
    assert (early.rewards.tolist(), early.final_observation) == ([1, 2], None)
    assert (early.terminated, early.truncated, early.complete) == (terminated, not terminated, terminated)


def test_a_reward_after_an_agent_has_left_goes_to_its_last_step():
    episodes, mean_return = record(lambda: Relay(afterwards=7), n_steps=8)
    assert [e.rewards.tolist() for e in episodes[:2]] == [[1, 9]] * 2
    assert mean_return == pytest.approx(1100 / 3)


def test_a_reward_for_a_step_that_was_handed_on_counts_and_is_warned_of(caplog):
    _, mean_return = record(lambda: Relay(afterwards=7), n_steps=2)
    assert mean_return == pytest.approx(1100 / 3)
    assert caplog.text.count("rewarded an agent that had left") == 1


def test_without_a_state_the_observations_are_one_with_zeros_for_absent_agents():
    env = open_copies(Relay)
    env.reset([0])
    actions = {agent: spaces.actions.zeros(1) for agent, spaces in env.task.agents.items()}
    states = [env.step(actions)["anchor"].reached.states[0].tolist() for _ in range(3)]
    # early's time, late's time as a one-hot, anchor's time, then which agent this is.
    assert states[0] == [1, 0, 0, 0, 0, 0, 1, 0, 0, 1]
    assert states[2] == [0, 0, 0, 0, 1, 0, 3, 0, 0, 1]


def test_the_state_at_an_episodes_end_is_read_before_the_reset():
    env = open_copies(Guess, 16)
    before = env.reset(range(16))["player_1"].states
    outcome = env.step(dict.fromkeys(env.task.agents, {"": np.zeros(16, np.int64)}))["player_1"]  # noqa: RUF024
    np.testing.assert_array_equal(outcome.reached.states, before)
    assert (outcome.following.states != before).any()


def test_a_huge_state_is_kept_only_when_asked_for():
    class Pictured(Guess):
        def state(self):
            return np.zeros((200, 200, 3), np.uint8)

    sources = ("auto", "environment", "observations", "none")
    assert [open_copies(Pictured, state=s).task.state_size for s in sources] == [0, 120_002, 4, 0]


@pytest.mark.slow
def test_masks_are_obeyed_in_training_and_evaluation(tmp_path):
    config = {"run": {"steps": 200}, "env": {"count": 3}, "algorithm": {"name": "mappo", "n_steps": 7}}
    result = train(config, tmp_path, env=Fenced)
    assert evaluate(result.model, 20, env=Fenced).episodes == 20


@pytest.mark.slow
@pytest.mark.parametrize("sink", ["csv", "arrow"])
def test_file_sinks_store_agents_whose_spaces_differ(tmp_path, sink):
    config = {"run": {"steps": 16}, "env": {"count": 2}, "algorithm": {"name": "ippo", "n_steps": 3}}
    train(config | {"sinks": [{"name": sink, "directory": tmp_path / "out"}]}, tmp_path / "run", env=Relay)
    totals = sorted(episode.rewards.sum() for episode in read_trajectories(tmp_path / "out"))
    assert totals == [3] * 4 + [90] * 4 + [1000] * 4


def test_a_faulty_environment_is_told_which_agent_is_at_fault():
    class Blind(Relay):
        def reset(self, seed=None, options=None):
            return {"early": super().reset()[0]["early"]}, {}

    class Misshapen(Relay):
        def observation_space(self, agent):
            return gym.Box(0, 4, (2,)) if agent == "anchor" else super().observation_space(agent)

    with pytest.raises(RelayError, match=r"lists anchor .* no observation"):
        open_copies(Blind)
    with pytest.raises(RelayError, match=r"Agent anchor: .* does not fit"):
        open_copies(Misshapen).reset([0])
