import json
import signal
import subprocess
import time

import imageio.v2
import numpy as np
import pytest

from relayrl_core import Agent, ConfigError, ModelError, evaluate, main, train
from tests.core.acting.test_scores import WALK, rows
from tests.processes import COMMAND, environment, free_port, wait_for, write_config
from tests.simulators import Endless, Painter, Walk
from tests.tasks import Counter, small_run


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(small_run(64, env=WALK), tmp_path_factory.mktemp("run")).model


def test_the_eval_table_serves_the_run_and_later_evaluations(tmp_path):
    scoring = {"env": {"kwargs": {"length": 9}}, "max_episode_steps": 4}
    config = small_run(256, env=WALK | {"kwargs": {"bonus": 1}}, run={"eval_steps": 256}, eval=scoring)
    assert train(config, tmp_path / "a").mean_return == 9
    assert rows(tmp_path / "a")[-1]["eval_return"] == "14"
    assert evaluate(tmp_path / "a", 2).info["distance"] == 40
    assert evaluate(tmp_path / "a", 2, overrides=["eval.max_episode_steps=99"]).mean_return == 54
    train(tmp_path / "a" / "config.toml", tmp_path / "b")
    assert rows(tmp_path / "b")[-1]["eval_return"] == "14"


@pytest.mark.parametrize(("goal", "steps"), [(6, 128), (6.1, 512)])
def test_stop_at_ends_the_run_at_the_evaluation_that_reaches_it(tmp_path, goal, steps):
    assert (
        train(small_run(env=WALK, run={"eval_steps": 128}, eval={"stop_at": goal}), tmp_path).steps == steps
    )
    assert (
        json.loads((tmp_path / "model" / "metadata.json").read_text())["relayrl"]["origin"]["steps"] == steps
    )


@pytest.mark.parametrize(
    ("scoring", "message"),
    [
        ({"stop_at": 1}, "eval.stop_at needs evaluations"),
        ({"env": {"kwarg": {}}}, 'eval.env.kwarg is not a known key. Did you mean "kwargs"'),
        ({"env": {"count": 4}}, "eval.env.count cannot be set"),
    ],
)
def test_a_mistake_in_the_eval_table_is_named(tmp_path, scoring, message):
    with pytest.raises(ConfigError, match=message):
        train(small_run(eval=scoring), tmp_path)


def test_sampling_is_seeded_and_differs_from_the_best_action(model, capsys):
    def spread(*words):
        assert main(["eval", str(model), "--env", "tests.simulators:Choice", "--json", *words]) == 0
        return json.loads(capsys.readouterr().out)["std_return"]

    assert spread() == 0 < spread("--sample") == spread("--sample")


def test_an_endless_episode_is_cut_and_one_with_a_time_limit_is_not(model, monkeypatch, caplog):
    monkeypatch.setattr("relayrl_core.builtin.evaluation.scoring._ENDLESS_STEPS", 600)
    assert evaluate(model, 2, env=lambda: Counter(599)).mean_length == 599
    limit = {"name": "gymnasium.wrappers:TimeLimit", "kwargs": {"max_episode_steps": 700}}
    assert evaluate(model, 2, env={"id": "tests.simulators:Endless", "wrappers": [limit]}).mean_return == 700
    assert "cut" not in caplog.text
    assert (played := evaluate(model, 5, env=Endless)).episodes == 1 and played.mean_return == 600
    assert "cut there, and the evaluation ends with 1 of its 5" in caplog.text
    with Agent(model=model) as agent:
        (actor := agent.new_actor()).set_env(Endless, 2)
        assert actor.run_env_eval(4).mean_return == 600


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_an_evaluation_that_is_stuck_in_a_step(tmp_path, number):
    stuck = {"id": "tests.simulators:Endless", "kwargs": {"marker": str(marker := tmp_path / "stepping")}}
    config = write_config(
        tmp_path / "c.toml", small_run(9999, env=WALK, run={"eval_steps": 128}, eval={"env": stuck})
    )
    for words in (["train", config, "--out", tmp_path / "run"], ["eval", tmp_path / "run"]):
        with subprocess.Popen([*COMMAND, *map(str, words)], env=environment()) as process:
            wait_for(marker.exists)
            time.sleep(0.05)
            process.send_signal(number)
            assert process.wait(30) == 130
        marker.unlink()
    assert json.loads((tmp_path / "run/model/metadata.json").read_text())["relayrl"]["origin"]["steps"] == 128


def test_a_simulator_that_opens_once_is_never_opened_twice_unasked(tmp_path):
    env = {"id": "tests.simulators:OnePort", "kwargs": {"port": free_port()}, "count": 1}
    with pytest.raises(ConfigError, match=r"(?s)run.eval_steps.*simulators.py:\d+"):
        train(small_run(env=env, run={"eval_steps": 64}), tmp_path / "run")
    other = {"env": {"kwargs": {"port": free_port()}}}
    train(small_run(64, env=env, run={"eval_steps": 64}, eval=other), tmp_path / "run")
    report = train(small_run(64, env=env, collectors={"count": 1}), tmp_path / "collected")
    assert evaluate(report.model, 1).mean_return == 6
    with Agent(model=report.model) as agent:
        (actor := agent.new_actor()).set_env(env)
        actor.set_env(env)
        assert actor.run_env_eval(1).mean_return == 6


def test_with_an_environment_given_nothing_that_the_bundle_names_is_imported(tmp_path):
    train(small_run(64, env=WALK | {"kwargs": {"length": 4}}), tmp_path / "run")
    (tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nWrap = lambda env: env")
    fields = json.loads((file := tmp_path / "run/model/metadata.json").read_text())
    origin, wrappers = fields["relayrl"]["origin"], [{"name": f"{tmp_path}/theirs.py:Wrap"}]
    origin["env"] |= {"wrappers": wrappers, "kwargs": {"length": 4, "bonus": "os:system"}}
    origin["eval"] = {"env": {"wrappers": wrappers}}
    file.write_text(json.dumps(fields))
    with pytest.raises(ModelError, match=r"(?s)env.kwargs.bonus.*env.wrappers.0.name.*--trust"):
        evaluate(file, 1, env=WALK["id"])
    given = ["env.wrappers=[]", "env.kwargs.bonus=0"]
    assert evaluate(file, 1, env=WALK["id"], overrides=given).mean_return == 10
    assert (
        evaluate(file, 1, env=Walk).mean_return == evaluate(file, 1, env={"id": WALK["id"]}).mean_return == 6
    )
    assert not (tmp_path / "ran").exists()
    evaluate(file, 1, overrides=["env.kwargs.bonus=0"], trust=True)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["float", "large", "grey", "channels_first"])
def test_frames_of_any_kind_keep_their_brightness(model, tmp_path, kind):
    evaluate(model, 1, env=lambda: Painter(kind), video=tmp_path / "v.gif")
    levels = [np.atleast_3d(frame)[..., :3].mean() for frame in imageio.v2.mimread(tmp_path / "v.gif")]
    assert levels == [51, 102, 153, 204]
