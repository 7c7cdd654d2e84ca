import csv
import json

import pytest
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TransformObservation

from relayrl_core import Checkpoint, ConfigError, RelayError, evaluate, load_model, read_trajectories, train
from tests.processes import write_config
from tests.tasks import Counter, small_run


def weights(result):
    return (result.model / "model.onnx").read_bytes()


def origin(folder):
    return json.loads((folder / "metadata.json").read_text())["relayrl"]["origin"]


def test_the_same_seed_gives_the_same_weights_and_the_saved_config_reruns(tmp_path):
    first = train(small_run(), tmp_path / "a")
    assert 512 <= first.steps < 516
    assert first.updates == 4
    assert weights(train(tmp_path / "a" / "config.toml", tmp_path / "b")) == weights(first)
    assert weights(train(small_run(run={"seed": 1}), tmp_path / "c")) != weights(first)


def test_a_run_is_never_overwritten(tmp_path):
    before = weights(result := train(small_run(), tmp_path))
    with pytest.raises(ConfigError, match="--resume"):
        train(small_run(run={"seed": 1}), tmp_path)
    assert weights(result) == before


def test_one_process_at_a_time_uses_a_folder(tmp_path):
    def intrude(_):
        with pytest.raises(ConfigError, match="in use"):
            train(small_run(), tmp_path, resume=True)
        return False

    assert train(small_run(), tmp_path, on_progress=intrude).steps < 512


def test_a_stopped_run_resumes_and_a_finished_one_continues(tmp_path):
    stopped = train(small_run(1024), tmp_path, resume=True, on_progress=lambda report: report.steps < 500)
    assert 500 <= stopped.steps < 1024
    finished = train(small_run(1024), tmp_path, resume=True)
    assert train(small_run(1024), tmp_path, resume=True).steps == finished.steps
    longer = train(small_run(2048), tmp_path, resume=True)
    assert (longer.updates, longer.steps // 4) == (16, 512)
    assert longer.episodes > finished.episodes > stopped.episodes
    with (tmp_path / "progress.csv").open() as file:
        steps = [int(row["steps"]) for row in csv.DictReader(file)]
    assert steps == sorted(set(steps))
    assert steps[-1] == longer.steps


@pytest.mark.parametrize(
    ("change", "named"),
    [({"algorithm": {"network": {"hidden": [9]}}}, "hidden"), ({"env": {"id": "Acrobot-v1"}}, "spaces")],
)
def test_a_change_that_the_checkpoint_cannot_take_is_refused(tmp_path, change, named):
    train(small_run(), tmp_path)
    before = (tmp_path / "config.toml").read_text()
    with pytest.raises(ConfigError, match=named):
        train(small_run(1024, **change), tmp_path, resume=True)
    assert (tmp_path / "config.toml").read_text() == before


def test_keep_holds_the_newest_earlier_models(tmp_path):
    train(small_run(1024, run={"checkpoint_steps": 128, "keep": 2}), tmp_path)
    earlier = sorted((tmp_path / "earlier").iterdir())
    assert [origin(folder)["steps"] // 128 for folder in earlier] == [6, 7]
    assert load_model(earlier[0]).act([0, 0, 0, 0]) in (0, 1)


def test_keep_spread_holds_the_first_model_and_thins_the_old_ones_most(tmp_path):
    train(small_run(2048, run={"checkpoint_steps": 128, "keep": 5, "keep_spread": True}), tmp_path)
    kept = [origin(folder)["steps"] // 128 for folder in sorted((tmp_path / "earlier").iterdir())]
    assert (len(kept), kept[0], kept[-1]) == (5, 0, 15)
    assert 4 <= kept[1] <= 10 and kept[-2] >= 13


@pytest.mark.parametrize("source", ["", "model"])
def test_start_from_takes_the_weights_of_a_run_or_a_bundle(tmp_path, source):
    first = train(small_run(), tmp_path / "a")
    still = small_run(run={"start_from": tmp_path / "a" / source, "seed": 5}, algorithm={"learning_rate": 0})
    assert weights(train(still, tmp_path / "b")) == weights(first)


@pytest.mark.parametrize("where", ["reward", "observation"])
def test_a_nan_from_the_environment_is_named_and_the_work_so_far_is_saved(tmp_path, where):
    with pytest.raises(
        RelayError, match=f"environment returned a NaN .* the {where} in copy 0, after 396 steps"
    ):
        train(small_run(), tmp_path, env=lambda: Counter(nan_at=100, nan_in=where))
    assert origin(tmp_path / "model")["steps"] == 396
    assert evaluate(tmp_path, 2, env=Counter).mean_return == 6


def test_a_diverging_loss_leaves_a_model_that_works(tmp_path):
    with pytest.raises(RelayError, match=r"NaN|finite"):
        train(small_run(algorithm={"learning_rate": 1e18, "network": {"activation": "relu"}}), tmp_path)
    assert load_model(tmp_path).act([0.1, 0.1, 0.1, 0.1]) in (0, 1)
    assert Checkpoint.read(tmp_path / "checkpoint.safetensors").counters["steps"] == 0


def test_a_damaged_checkpoint_is_named(tmp_path):
    train(small_run(), tmp_path)
    file = tmp_path / "checkpoint.safetensors"
    file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(RelayError, match=r"checkpoint is damaged.*start_from"):
        train(small_run(1024), tmp_path, resume=True)


def test_sinks_get_whole_episodes_and_every_step(tmp_path):
    config = small_run(sinks=[{"name": "arrow", "directory": tmp_path / "episodes"}])
    result = train(config, tmp_path / "run", env=lambda: Counter(50))
    episodes = list(read_trajectories(tmp_path / "episodes"))
    assert sorted((len(e), e.terminated) for e in episodes) == [(28, False)] * 4 + [(50, True)] * 8
    assert (result.steps, result.episodes, result.mean_return) == (512, 8, 1275)


def test_a_discrete_observation_outside_its_space_is_named(tmp_path):
    def make():
        return TransformObservation(Counter(9), lambda seen: int(seen[0]), Discrete(4))

    with pytest.raises(RelayError, match=r"observation is outside Discrete\(4\)"):
        train(small_run(), tmp_path, env=make)


def test_versions_lost_in_a_failure_stay_used_through_a_resume_that_takes_no_step(tmp_path):
    def fail(report):
        if report.steps >= 512:
            raise KeyError

    train(small_run(256), tmp_path)
    checkpoint = (file := tmp_path / "checkpoint.safetensors").read_bytes()
    with pytest.raises(KeyError):
        train(small_run(1024), tmp_path, resume=True, on_progress=fail)
    used = origin(tmp_path / "model")["version"]
    file.write_bytes(checkpoint)  # As after a kill.
    train(small_run(256), tmp_path, resume=True)
    assert origin(train(small_run(384), tmp_path, resume=True).model)["version"] > used


def test_an_endless_episode_reaches_the_sinks_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr("relayrl_core.training.run._LONGEST_EPISODE", 50)
    config = small_run(sinks=[{"name": "arrow", "directory": tmp_path / "episodes"}])
    train(config, tmp_path / "run", env=lambda: Counter(999))
    assert sorted(map(len, read_trajectories(tmp_path / "episodes"))) == [28] * 4 + [50] * 8


def test_a_config_of_the_users_own_is_not_overwritten(tmp_path):
    before = (file := write_config(tmp_path / "config.toml", small_run())).read_text()
    with pytest.raises(ConfigError, match="would be overwritten"):
        train(file, tmp_path, resume=True)
    assert file.read_text() == before


def test_a_step_in_the_old_gym_style_is_named(tmp_path):
    class Old(Counter):
        def step(self, action):
            return *super().step(action)[:3], {}

    with pytest.raises(RelayError, match="terminated, truncated, info"):
        train(small_run(), tmp_path, env=Old)


def test_evaluate_refuses_what_is_no_model():
    with pytest.raises(RelayError, match="not NoneType"):
        evaluate(None)


@pytest.mark.parametrize("value", [None, object()])
def test_an_argument_that_would_reach_a_collector_changed_is_refused(tmp_path, value):
    env = {"id": "tests.tasks:Counter", "kwargs": {"nan_in": value}}
    with pytest.raises(ConfigError, match=r"env\.kwargs\.nan_in .* cannot be sent"):
        train(small_run(env=env, collectors={"count": 1}), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_argument_that_toml_cannot_hold_is_warned_of(tmp_path, caplog):
    train(small_run(env={"id": "tests.tasks:Counter", "kwargs": {"nan_at": None}}), tmp_path)
    assert "kwargs.nan_at is None, which cannot be sent to another process, or saved" in caplog.text
