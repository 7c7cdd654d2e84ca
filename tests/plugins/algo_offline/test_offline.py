import gymnasium
import numpy as np
import pytest

import relayrl_nets as nets
from relayrl_algo_offline import IqlConfig, build
from relayrl_core import (
    ConfigError,
    Context,
    InputError,
    Spaces,
    Task,
    evaluate,
    load_model,
    read_progress,
    train,
)
from tests.plugins.algo_sac.stock import Picture, Targets
from tests.plugins.algo_sac.test_loss import assert_alike, set_outputs
from tests.processes import relayrl, relayrl_json, write_config
from tests.rules import aim, mixture, record, swing_up
from tests.tasks import Recall

PENDULUM = {"id": "Pendulum-v1"}


def tables(path, updates=600, name="bc", **algorithm):
    return {
        "run": {"updates": updates},
        "data": {"path": str(path)},
        "algorithm": {"name": name, **algorithm},
    }


@pytest.fixture(scope="module")
def swings(tmp_path_factory):
    record(gymnasium.make("Pendulum-v1"), swing_up, 30, folder := tmp_path_factory.mktemp("swings"))
    return folder


@pytest.fixture(scope="module")
def clone(swings, tmp_path_factory):
    return train(tables(swings, 2000), tmp_path_factory.mktemp("clone")).model


@pytest.mark.slow
def test_a_clone_needs_no_environment_and_plays_as_the_rule(clone):
    rows = list(read_progress(clone.parent / "progress.csv"))
    assert (rows[-1]["steps"], rows[-1]["updates"]) == ("2000", "2000")
    assert float(rows[-1]["held_out_loss"]) < float(rows[0]["held_out_loss"])
    assert evaluate(clone, 20, env="Pendulum-v1").mean_return > -250


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bc", "iql"])
def test_hybrid_actions_with_masks(name, tmp_path):
    record(Targets(), aim, 300, tmp_path / "log", "csv")
    assert (
        evaluate(
            train(tables(tmp_path / "log", name=name), tmp_path / "run").model, 50, env=Targets
        ).mean_return
        > 0.9
    )


@pytest.mark.slow
def test_images(tmp_path):
    record(env := Picture(), lambda *_: env.answer, 200, tmp_path / "log")
    assert (
        evaluate(
            train(tables(tmp_path / "log", 200, batch_size=32), tmp_path / "run").model, 50, env=Picture
        ).mean_return
        > 0.9
    )


@pytest.mark.slow
def test_memory(tmp_path):
    record(env := Recall(), lambda *_: env.cue, 100, tmp_path / "log")
    config = tables(tmp_path / "log", 200, batch_size=32, network={"memory": "gru", "memory_size": 16})
    assert evaluate(train(config, tmp_path / "run").model, 50, env=Recall).mean_return == 1


@pytest.mark.slow
def test_iql_beats_its_data_and_a_clone(tmp_path):
    own = record(gymnasium.make("Pendulum-v1"), mixture(0), 100, tmp_path / "log")
    bc, iql = (
        evaluate(
            train(tables(tmp_path / "log", updates, name), tmp_path / name).model, 20, env="Pendulum-v1"
        ).mean_return
        for name, updates in [("bc", 600), ("iql", 3000)]
    )
    assert iql > max(own, bc) + 400


def iql_learner(path, env, autograd=False):
    config = IqlConfig(network=nets.NetworkConfig(hidden=(8, 8), autograd=autograd), gamma=0.5, held_out=0)
    return build(
        config, Context(task=Task({"agent": Spaces(env.observation_space, env.action_space)}), data=path)
    )


def test_recorded_gradients_are_autograds(tmp_path):
    record(Targets(), aim, 20, tmp_path)
    learners = [iql_learner(tmp_path, Targets, autograd) for autograd in (False, True)]
    assert_alike(*(each.learn({}, 1, 0) | each.state().arrays for each in learners), 2e-4)
    assert learners[0].step.engine == "compiled"


def test_the_losses_by_hand(tmp_path):
    record(env := Recall(1), lambda *_: 1 - env.cue, 9, tmp_path)
    learner = iql_learner(tmp_path, env)
    for name, value, target in [
        ("critic1", 1, 5),
        ("critic2", 1, 4),
        ("value", 2, 0),
        ("policy", [0] * 3, [0] * 3),
    ]:
        set_outputs(learner.adam.parameters, name, np.ravel(value))
        set_outputs(learner.targets[1].parameters, name, np.ravel(target))
    rows = learner.data.training[~learner.data["terminated"][learner.data.training]]
    figures = learner.step.run([learner._columns(rows)], rate=0.0)
    # No step pays. The advantage is min(5, 4) - 2, and both critics are at their target of 2 / 2.
    assert figures == pytest.approx({"value_loss": 0.8 * 4, "critic_loss": 0, "loss": np.log(3)}, abs=1e-5)


@pytest.mark.slow
def test_a_resumed_run_is_the_same_run(swings, tmp_path):
    config, seen = tables(swings) | {"env": PENDULUM}, np.float32([[0.6, 0.8, 1]])
    config["run"] |= {"eval_steps": 400, "eval_episodes": 1}
    whole = train(config, tmp_path / "whole")
    assert train(config, tmp_path / "parts", on_progress=lambda _: False).updates == 200
    parts = train(config, tmp_path / "parts", resume=True)
    np.testing.assert_array_equal(*(load_model(each.model).forward(seen) for each in (whole, parts)))
    assert (tmp_path / "whole/best").is_dir()


@pytest.mark.slow
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("name", ["ppo", "sac", "td3"])
def test_a_learner_starts_as_the_clone_and_stays_so_while_its_critic_warms_up(
    clone, name, normalize, tmp_path
):
    algorithm = {
        "name": name,
        "critic_warmup_steps": 400,
        "normalize_observations": normalize,
        "batch_size": 32,
    }
    algorithm |= {"network": {"hidden": [64, 64], "activation": "tanh"}} | (
        {"n_steps": 128} if name == "ppo" else {}
    )
    seen, config = (
        np.random.default_rng(0).uniform(-1, 1, (20, 3)).astype(np.float32),
        {"env": PENDULUM, "algorithm": algorithm},
    )
    changes = []
    for steps in (256, 768):
        model = train(
            config | {"run": {"steps": steps, "start_from": str(clone)}}, tmp_path, resume=True
        ).model
        changes.append(np.abs(load_model(model).forward(seen) - load_model(clone).forward(seen)).max())
    assert changes[0] < 1e-4 < changes[1]


@pytest.mark.slow
def test_wrong_data_is_named(swings, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    for config, words in [
        (tables(tmp_path / "empty"), "empty"),
        (tables(swings) | {"env": {"id": "CartPole-v1"}}, "data.path.*does not fit"),
        (tables(swings, name="ppo"), '"bc" or "iql"'),
        (tables(swings) | {"run": {"steps": 9}}, "run.updates"),
        ({"run": {"steps": 9}, "env": PENDULUM, "algorithm": {"name": "bc"}}, r"Add \[data\]"),
    ]:
        with pytest.raises(InputError, match=words):
            train(config, tmp_path / "run")
    monkeypatch.setattr(nets, "available_bytes", lambda: 20_000)
    with pytest.raises(ConfigError, match="will not fit in memory"):
        train(tables(swings), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_commands(swings, tmp_path):
    config = write_config(tmp_path / "clone.toml", tables(swings, 200))
    assert "would also need" not in relayrl("check", config).stdout
    assert relayrl_json("train", config, "--out", tmp_path / "run")["metrics"]["held_out_loss"] < 99
