import json
import tomllib

import pytest

from relayrl_core import Agent, main, read_trajectories, train
from tests.core.model.graphs import write_bundle

CONFIG = {"client_config": {"config_update_polling_seconds": 3, "metrics_meter_name": "mine"}}


@pytest.fixture
def relayrl(capsys):
    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in arguments else out

    return run


def test_inspect_describes_a_model(tmp_path, relayrl):
    write_bundle(tmp_path / "red")
    facts = relayrl("inspect", tmp_path / "red" / "metadata.json", "--json")
    assert (facts["kind"], facts["input_shape"], facts["output_shape"]) == ("model", [1, 2], [1, 3])
    assert "inputs:\n  input: float32 [N, 2]\n" in relayrl("inspect", tmp_path / "red", "--backend", "numpy")
    write_bundle(tmp_path / "blue")
    assert list(relayrl("inspect", tmp_path, "--json")["models"]) == ["blue", "red"]


def test_inspect_describes_a_run_even_with_trajectories_in_it(tmp_path, relayrl):
    config = {
        "run": {"steps": 128},
        "env": {"id": "CartPole-v1"},
        "algorithm": {"name": "ppo", "n_steps": 64},
        "sinks": [{"name": "csv", "directory": tmp_path / "episodes"}],
    }
    report = train(config, out=tmp_path)
    facts = relayrl("inspect", tmp_path, "--json")
    assert (facts["kind"], facts["steps"], facts["episodes"]) == ("run", 128, report.episodes)
    assert facts["mean_return"] == pytest.approx(report.mean_return)
    assert facts["models"]["default"]["action_space"] == "Discrete(2)"
    assert "id: CartPole-v1" in relayrl("inspect", tmp_path)


def test_trajectories_go_to_their_plugin(tmp_path, relayrl):
    sinks = [{"name": "csv", "directory": tmp_path / "episodes"}]
    with Agent({"sinks": sinks}, model=write_bundle(tmp_path / "model")) as agent:
        actor = agent.new_actor()
        actor.request_action([1, 2])
        actor.request_action([3, 4], reward=1.0)
        actor.flag_last_action(reward=0.5)
    facts = relayrl("inspect", tmp_path / "episodes", "--json")
    assert (facts["trajectories"], facts["steps"], facts["total_reward"]) == (1, 2, 1.5)
    relayrl("convert", *(tmp_path / "episodes").glob("*.csv"), tmp_path / "one.arrow")
    assert [each.rewards.tolist() for each in read_trajectories(tmp_path / "one.arrow")] == [[1.0, 0.5]]


def test_a_rust_config_is_described_and_converted(tmp_path, relayrl):
    (source := tmp_path / "client.json").write_text(json.dumps(CONFIG))
    assert relayrl("inspect", source, "--json")["config"] == {"agent": {"watch_seconds": 3}}
    assert "metrics_meter_name" in relayrl("convert", source, tmp_path / "client.toml")
    assert tomllib.loads((tmp_path / "client.toml").read_text()) == {"agent": {"watch_seconds": 3}}
    assert "relative ones" in relayrl("convert", source, tmp_path / "a" / "b.toml", "--json")["notes"][-1]


def test_bad_input_exits_with_2_and_writes_nothing(tmp_path, relayrl):
    (source := tmp_path / "client.json").write_text(json.dumps(CONFIG))
    (bad := tmp_path / "bad.json").write_text('{"client_config": {"max_traj_length": 0}}')
    (mine := tmp_path / "mine.toml").write_text("mine")
    for arguments, cause in [
        (["inspect", tmp_path / "absent"], "no such file"),
        (["inspect", mine], "mine.toml"),
        (["inspect", tmp_path], "no metadata.json"),
        (["inspect", bad], "max_traj_length is 0"),
        (["convert", source, mine], "already exists"),
        (["convert", source, mine / "under.toml"], "cannot be written"),
        (["convert", source, tmp_path / "out.csv"], "ends in .toml"),
        (["convert", mine, tmp_path / "out.toml"], "no installed plugin recognises"),
        (["convert", bad, tmp_path / "out.toml"], "max_traj_length is 0"),
    ]:
        assert cause in relayrl(*arguments, status=2)
    assert sorted(tmp_path.iterdir()) == [bad, source, mine]
    assert mine.read_text() == "mine"
