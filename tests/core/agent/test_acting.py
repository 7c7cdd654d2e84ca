import uuid

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from relayrl_core import Agent, InputError, RelayError, load_model, read_trajectories, train
from tests.tasks import linear_onnx, small_run


def seen(value):
    return np.full(4, value, np.float32)


def test_a_reward_belongs_to_the_action_before_it(agent):
    actor, buffer = agent.new_actor(), seen(1)
    first = actor.request_action(buffer)
    buffer += 1
    first.value += 100
    first.output += 100
    actor.request_action(buffer.tolist(), reward=10)
    actor.flag_last_action(reward=20.0, truncated=True, final_observation=np.full(4, 3.0))
    (episode,) = agent.get_trajectory_memory()[actor.id]
    assert episode.observations[:, 0].tolist() == episode.actions[:, 0].tolist() == [1, 2]
    assert episode.rewards.tolist() == [10, 20]
    assert (episode.terminated, episode.truncated, episode.final_observation[0]) == (False, True, 3)


class NarrowsAtTheEnd(gymnasium.Env):
    """Truncated after one step, at an observation that allows only the first action."""

    observation_space = spaces.Dict(observation=spaces.Box(0, 1, (1,)), action_mask=spaces.MultiBinary(3))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return {"observation": np.float32([0]), "action_mask": np.int8([0, 1, 1])}, {}

    def step(self, action):
        return {"observation": np.float32([1]), "action_mask": np.int8([1, 0, 0])}, 0.0, False, True, {}


def test_a_final_observation_gives_its_mask_as_it_does_in_training(tmp_path):
    config = small_run(128, sinks=[{"name": "arrow", "directory": tmp_path / "episodes"}])
    model, env = train(config, tmp_path / "run", env=NarrowsAtTheEnd).model, NarrowsAtTheEnd()
    with Agent({"sinks": [{"name": "memory"}]}, model) as agent:
        actor = agent.new_actor()
        final = env.step(actor.request_action(env.reset()[0]).value)[0]
        actor.flag_last_action(truncated=True, final_observation=final)
    for episode in (*agent.get_trajectory_memory()[actor.id], next(read_trajectories(tmp_path / "episodes"))):
        assert (episode.masks.tolist(), episode.final_mask.tolist()) == ([[0, 1, 1]], [1, 0, 0])


def test_a_long_episode_goes_out_in_pieces_that_join_up(agent):
    actor = agent.new_actor(max_traj_length=2)
    for step in range(5):
        actor.request_action(seen(step), reward=step)
    actor.flag_last_action(5)
    pieces = agent.get_trajectory_memory()[actor.id]
    assert [(p.first_step, p.rewards.tolist(), p.terminated) for p in pieces] == [
        (0, [1, 2], False),
        (2, [3, 4], False),
        (4, [5], True),
    ]
    assert [piece.final_observation[0] for piece in pieces[:2]] == [2, 4]


def test_the_action_space_decodes_and_the_mask_is_obeyed():
    with Agent(model=load_model(linear_onnx()), action_space=spaces.Discrete(2)) as agent:
        actor, observation = agent.new_actor(), np.float32([1, 2, 0, 0])
        assert actor.request_action(observation).value == 1
        assert actor.request_action(observation, mask=[2.5, 0]).value == 0
        sampler = agent.new_actor(deterministic=False)
        assert {sampler.request_action(observation).value for _ in range(100)} == {0, 1}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((np.zeros(3, np.float32),), "shape"),
        ((seen(np.nan),), "NaN"),
        (([1e300] * 4,), "float32"),
        ((["a"] * 4,), "numbers"),
        ((seen(0), [1, 1, 1]), "length must be 2"),
        ((seen(0), [0, 0]), "allows nothing"),
        ((seen(0), None, float("nan")), "reward"),
    ],
)
def test_a_bad_request_is_named_and_records_nothing(agent, arguments, cause):
    actor, other = agent.new_actors(2)
    actor.request_action(seen(1))
    with pytest.raises(RelayError, match=cause):
        actor.request_action(*arguments)
    together = [[good, bad] for good, bad in zip((seen(0), None, 0), arguments, strict=False)]
    with pytest.raises(RelayError):
        agent.request_actions([other, actor], *together)
    actor.flag_last_action(7)
    agent.shutdown()
    assert {
        key: [e.rewards.tolist() for e in found] for key, found in agent.get_trajectory_memory().items()
    } == {actor.id: [[7]]}


@pytest.mark.parametrize(
    "call",
    [
        lambda agent, actor: agent.scale_throughput(0),
        lambda agent, actor: agent.scale_throughput(-1),
        lambda agent, actor: agent.new_actors(0),
        lambda agent, actor: agent.remove_actors([]),
        lambda agent, actor: agent.remove_actors([actor, uuid.uuid4()]),
        lambda agent, actor: agent.update_model(load_model(linear_onnx(1)), [actor, "nobody"]),
        lambda agent, actor: agent.update_model(load_model(linear_onnx(inputs=5))),
        lambda agent, actor: agent.update_model("nowhere"),
        lambda agent, actor: agent.set_actor_id(actor, "player"),
        lambda agent, actor: agent.set_actor_id(actor, agent.get_actor_ids()[1]),
        lambda agent, actor: agent.new_actor(device="gpu"),
        lambda agent, actor: actor.flag_last_action(),
        lambda agent, actor: actor.run_env_eval(),
    ],
)
def test_a_refusal_changes_nothing(agent, call):
    actor, _ = agent.new_actors(2)
    before = agent.get_actor_ids()
    with pytest.raises(RelayError):
        call(agent, actor)
    action = actor.request_action(seen(0))
    assert (agent.get_actor_ids(), action.version, action.value[0]) == (before, 0, 0)


def test_without_a_model_or_after_shutdown_acting_is_an_error():
    agent = Agent()
    actor = agent.new_actor()
    assert agent.get_model_version(actor) == -1
    with pytest.raises(RelayError, match="no model"):
        actor.request_action(seen(0))
    agent.update_model(load_model(linear_onnx()))
    assert actor.request_action(seen(0)).version == 0
    agent.shutdown()
    for call in (lambda: actor.request_action(seen(0)), agent.new_actor):
        with pytest.raises(RelayError, match="shut down"):
            call()


def test_ids_and_nametags_can_change(agent):
    actors = agent.new_actors(3, nametag="player")
    agent.set_actor_nametag(actors[0], "player_2")
    assert [actor.nametag for actor in actors] == ["player_2_1", "player_1", "player_2"]
    actors[0].request_action(seen(0))
    agent.set_actor_id(actors[0].id, new := uuid.uuid4())
    agent.remove_actor(new)
    assert list(agent.get_trajectory_memory()) == [str(new)]


def test_a_batched_request_gives_each_actor_its_own_model(agent):
    actors = agent.new_actors(3)
    agent.update_model(load_model(linear_onnx(10)), [actors[1], actors[1].id])
    actions = agent.request_actions(actors, np.stack([seen(1), seen(2), seen(3)]), masks=[None, None, [0, 1]])
    assert [(a.value.tolist(), a.version) for a in actions] == [([1, 1], 0), ([12, 12], 1), ([0, 3], 0)]
    agent.request_actions(actors, [seen(0)] * 3, rewards=[4, 5, 6])
    agent.shutdown()
    assert [agent.get_trajectory_memory()[actor.id][0].rewards[0] for actor in actors] == [4, 5, 6]


@pytest.mark.parametrize(("mode", "count", "sessions"), [("shared", 1000, 1), ("independent", 3, 1)])
def test_shared_actors_hold_one_session(mode, count, sessions):
    with Agent({"agent": {"model_mode": mode}}, load_model(linear_onnx())) as agent:
        actors = [agent.new_actor() for _ in range(count)]
        agent.update_model(load_model(linear_onnx(1)))
        assert set(agent.get_model_version().values()) == {1}
        assert len({id(actor._state.handle.policy.runner.session) for actor in actors}) == sessions


def test_arguments_of_the_wrong_kind_are_input_errors(agent):
    actor, seen = agent.new_actor(), np.zeros((1, 4), np.float32)
    actor.request_action(seen)
    for call in (
        lambda: agent.request_actions(actor, seen),
        lambda: agent.request_actions([actor], seen, rewards=np.array(1.0)),
        lambda: agent.set_config_path(None),
        lambda: actor.flag_last_action(truncated=np.array([True, False])),
    ):
        with pytest.raises(InputError):
            call()
