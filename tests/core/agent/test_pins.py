import pytest

from relayrl_core import Agent, ModelError, load_model
from relayrl_core.builtin.live.agent import team
from tests.processes import wait_for
from tests.tasks import linear_onnx


def offsets(*actors):
    return [actor.request_action([0] * 4).value[0] for actor in actors]


def test_a_pin_holds_followers_while_the_watched_model_changes(tmp_path, caplog):
    caplog.set_level("INFO")
    load_model(linear_onnx(1)).save(tmp_path)
    with Agent({"agent": {"model": tmp_path, "watch_seconds": 0.02}}) as agent:
        early, own = agent.new_actor(), agent.new_actor(model=load_model(linear_onnx(9)))
        agent.pin(load_model(linear_onnx(2)))
        load_model(linear_onnx(3)).save(tmp_path)
        wait_for(lambda: "Loaded a new model" in caplog.text)
        agent.restart()
        assert offsets(early, late := agent.new_actor(), own) == [2, 2, 9]
        with pytest.raises(ModelError, match="pinned"):
            agent.update_model(tmp_path)
        agent.unpin()
        assert offsets(early, late, own) == [3, 3, 9]


def test_actors_share_a_session_until_one_is_updated():
    with Agent(model=load_model(linear_onnx(1))) as agent:
        actors = agent.new_actors(3)
        agent.update_model(load_model(linear_onnx(2)), actors[0])
        assert offsets(*actors) == [2, 1, 1]
        agent.update_model(load_model(linear_onnx(3)))
        assert len({actor._state.handle.policy.runner for actor in actors}) == 1
        assert list(agent.get_model_version().values()) == [2, 1, 1]


def test_the_watcher_outlives_a_lack_of_memory(tmp_path, monkeypatch, caplog):
    load_model(linear_onnx(1)).save(tmp_path)
    with Agent({"agent": {"model": tmp_path, "watch_seconds": 0.02}}) as agent:
        with monkeypatch.context() as patch:
            patch.setattr(team, "load_models", lambda *_: bytearray(2**62))
            load_model(linear_onnx(2)).save(tmp_path)
            wait_for(lambda: "MemoryError" in caplog.text)
        load_model(linear_onnx(3)).save(tmp_path)
        wait_for(lambda: offsets(agent.new_actor()) == [3])
