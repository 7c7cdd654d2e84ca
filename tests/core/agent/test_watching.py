import numpy as np
import pytest

from relayrl_core import Agent, ConfigError, ModelError, load_model
from tests.processes import wait_for, write_config
from tests.tasks import linear_onnx

ZEROS = np.zeros(4, np.float32)


def configure(folder, **settings):
    table = {"model": "model", "watch_seconds": 0.01} | settings
    return write_config(folder / "agent.toml", {"agent": table, "sinks": [{"name": "memory"}]})


def test_a_new_model_is_picked_up_and_a_broken_one_is_not(tmp_path, caplog):
    bundle = load_model(linear_onnx(1)).save(tmp_path / "model")
    with Agent(configure(tmp_path)) as agent:
        actor, apart = agent.new_actor(), agent.new_actor(model=load_model(linear_onnx(7)))
        (bundle / "model.onnx").write_bytes(linear_onnx(2)[:40])
        wait_for(lambda: "old one stays" in caplog.text)
        assert actor.request_action(ZEROS).value[0] == 1
        load_model(linear_onnx(2)).save(bundle)
        wait_for(lambda: actor.request_action(ZEROS).value[0] == 2)
        assert (agent.get_model_version(actor), apart.request_action(ZEROS).value[0]) == (1, 7)


def test_some_settings_apply_at_once_and_the_rest_at_a_restart(tmp_path, caplog):
    load_model(linear_onnx(3)).save(tmp_path / "other")
    with Agent(file := configure(tmp_path)) as agent:
        actor = agent.new_actor()
        configure(tmp_path, model="other", routers=3, max_traj_length=5)
        wait_for(lambda: "agent.max_traj_length need restart" in caplog.text)
        assert (agent.get_stats()["routers"], actor.request_action(ZEROS).value[0]) == (3, 3)
        file.write_text("[agent\n")
        wait_for(lambda: "not valid TOML" in caplog.text)
        with pytest.raises(ConfigError):
            agent.restart()
        assert actor.max_traj_length == 1000
        configure(tmp_path, model="other", max_traj_length=5)
        agent.restart()
        assert (actor.max_traj_length, actor.request_action(ZEROS).value[0]) == (5, 3)
        assert len(agent.get_trajectory_memory()[actor.id]) == 1


def test_a_restart_into_learning_without_an_algorithm_leaves_the_agent_running(agent):
    actor = agent.new_actor()
    with pytest.raises(ConfigError, match=r"needs algorithm\.name"):
        agent.restart({"agent": {"learn": True}, "env": {"id": "CartPole-v1"}})
    assert actor.request_action(ZEROS).version == 0


def test_a_restart_finds_a_new_model_and_only_a_new_number_overrules_scale_throughput(tmp_path):
    load_model(linear_onnx(1)).save(tmp_path / "model")
    with Agent(file := configure(tmp_path, watch_seconds=0)) as agent:
        agent.scale_throughput(3)
        agent.set_config_path(file)
        assert agent.get_stats()["routers"] == 4
        agent.set_config_path(configure(tmp_path, watch_seconds=0, routers=2))
        assert agent.get_stats()["routers"] == 2
        load_model(linear_onnx(2)).save(tmp_path / "model")
        agent.restart()
        assert agent.new_actor().request_action(ZEROS).value[0] == 2


def test_a_model_that_gives_only_nan_leaves_the_old_one(agent, tmp_path):
    actor = agent.new_actor()
    (tmp_path / "bad.onnx").write_bytes(linear_onnx(np.nan))
    with pytest.raises(ModelError, match="NaN"):
        agent.update_model(tmp_path / "bad.onnx")
    assert actor.request_action(ZEROS).version == 0
