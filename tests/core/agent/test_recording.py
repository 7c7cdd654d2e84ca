import numpy as np
import pytest
from gymnasium import spaces as gym

from relayrl_core import Agent, InputError, read_progress

SEEN, SEEING = np.ones(2, np.float32), gym.Box(-9, 9, (2,))
HYBRID = gym.Tuple((gym.Discrete(3, start=1), gym.Box(0, 5, (1,))))
MEMORY = {"sinks": [{"name": "memory"}]}


def test_a_rule_is_recorded_without_a_model():
    with Agent(MEMORY, observation_space=SEEING, action_space=HYBRID) as agent:
        actor = agent.new_actor()
        with pytest.raises(InputError, match="no action to override"):
            actor.override((1, [1]))
        actor.record(SEEN, (1, [2.5]))
        for action, mask, words in [
            ((0, [1]), None, "outside"),
            ((1, [6]), None, "outside"),
            ((1, [1]), [0, 1, 1], "forbids"),
        ]:
            with pytest.raises(InputError, match=words):
                actor.record(SEEN, action, 7, mask)
        actor.record(SEEN, (2, [0]), reward=1, mask=[0, 1, 1])
        with pytest.raises(InputError, match="forbids"):
            actor.override((1, [1]))
        actor.override((3, [5]))
        actor.flag_last_action(2)
    ((stored,),) = agent.get_trajectory_memory().values()
    assert [part.tolist() for part in stored.actions] == [[1, 3], [[2.5], [5]]]
    assert (stored.rewards.tolist(), stored.versions.tolist(), stored.log_probs) == ([1, 2], [-1, -1], None)


def test_it_needs_spaces():
    with Agent() as agent, pytest.raises(InputError, match="observation_space"):
        agent.new_actor().record(SEEN, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "figures"),
    [
        ({"name": "ppo", "n_steps": 1000, "network": {"memory": "gru"}}, {"stale_steps": "100"}),
        ({"name": "dqn", "learning_starts": 100}, {"stale_steps": "0", "replay_steps": "300.0"}),
    ],
)
def test_only_an_off_policy_learner_takes_such_steps(algorithm, figures, tmp_path):
    tables = MEMORY | {"run": {"out": str(tmp_path)}, "agent": {"learn": True}, "algorithm": algorithm}
    with Agent(tables, observation_space=SEEING, action_space=gym.Discrete(2)) as agent:
        actor = agent.new_actor()
        for _ in range(50):
            actor.request_action(SEEN)
            actor.record(SEEN, 1)
            for _ in range(3):
                actor.request_action(SEEN)
            actor.override(0)
            actor.request_action(SEEN)
            actor.flag_last_action(1)
    (stored,) = agent.get_trajectory_memory().values()
    assert [(each.versions < 0).tolist() for each in stored] == [
        [False, True, False, False, True, False]
    ] * 50
    *_, last = read_progress(tmp_path / "progress.csv")
    assert {name: float(last[name]) for name in figures} == {
        name: float(value) for name, value in figures.items()
    }
