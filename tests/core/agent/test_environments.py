import pytest

from relayrl_core import Agent, RelayError, load_model
from tests.tasks import Counter, linear_onnx


def test_an_actor_is_scored_in_its_own_environments():
    with Agent({"sinks": [{"name": "memory"}]}, load_model(linear_onnx(inputs=1))) as agent:
        actor = agent.new_actor(max_traj_length=2)
        actor.set_env(Counter, count=4)
        actor.set_env_count(2)
        assert (actor.get_env_count(), actor.run_env_eval(episodes=4).mean_return) == (2, 6)
        pieces = agent.get_trajectory_memory()[actor.id]
        assert sorted(piece.rewards.tolist() for piece in pieces) == [[1, 2]] * 4 + [[3]] * 4
        actor.remove_env()
        assert actor.get_env_count() == 0


def test_a_busy_actor_refuses_a_second_run():
    class Intruder(Counter):
        def step(self, action):
            with pytest.raises(RelayError, match="busy"):
                actor.run_env_eval()
            return super().step(action)

    with Agent(model=load_model(linear_onnx(inputs=1))) as agent:
        actor = agent.new_actor()
        actor.set_env(Intruder)
        assert actor.run_env_eval(1).mean_return == 6


@pytest.mark.slow
def test_an_actor_learns_in_process_and_keeps_the_result():
    algorithm = {"name": "ppo", "n_steps": 32, "batch_size": 256, "n_epochs": 20, "learning_rate": 1e-3}
    with Agent({"sinks": [{"name": "memory"}]}) as agent:
        actor = agent.new_actor()
        actor.set_env("CartPole-v1", count=8)
        first, second = actor.run_env_with(algorithm, 5120), actor.run_env_with(algorithm, 5120)
        assert sum(map(len, agent.get_trajectory_memory()[actor.id])) == first.steps + second.steps
        assert agent.get_model_version(actor) == first.updates + second.updates == 40
        assert actor.run_env_eval(8).mean_return > 100
        assert actor.request_action([0, 0, 0.1, 1]).value == second.model.act([0, 0, 0.1, 1]) == 1


def test_shutting_down_from_inside_a_run_ends_it_and_loses_no_step():
    class Quitter(Counter):
        def step(self, action):
            if self.total == 2:
                agent.shutdown()
            return super().step(action)

    with Agent({"sinks": [{"name": "memory"}]}, load_model(linear_onnx(inputs=1))) as agent:
        actor = agent.new_actor()
        actor.set_env(Quitter)
        with pytest.raises(RelayError):
            actor.run_env_eval(1)
    assert [episode.rewards.tolist() for episode in agent.get_trajectory_memory()[actor.id]] == [[1, 2]]
