import csv
import json

import numpy as np
import pytest

from relayrl_core import Agent, Checkpoint, ConfigError, RelayError, evaluate, main, read_trajectories, train
from tests.processes import write_config
from tests.simulators import Walk
from tests.tasks import small_run

WALK = {"id": "tests.simulators:Walk", "count": 2, "metrics": ["distance", "deep.bonus"]}
CLIP = {"name": "gymnasium.wrappers:ClipReward", "kwargs": {"min_reward": -1, "max_reward": 1}}
FIGURES = {"mean_length": 3, "success_rate": 0.5, "info.distance": 30, "info.deep.bonus": 0}


def rows(folder):
    return list(csv.DictReader((folder / "progress.csv").read_text().splitlines()))


def has(metrics, wanted):
    return {name: float(metrics[name]) for name in wanted} == wanted


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"env": {"workers": 2}}, {"collectors": {"count": 1}}], ids=str)
def test_length_success_and_info_reach_every_report(tmp_path, more):
    log = {"name": "log", "format": "json", "file": tmp_path / "log"}
    config = small_run(768, monitors=[log], **more | {"env": WALK | more.get("env", {})})
    report = train(config, tmp_path / "run")
    assert has(report.metrics, FIGURES) and "mean_score" not in report.metrics
    assert has(rows(tmp_path / "run")[-1], FIGURES)
    assert has(json.loads((tmp_path / "log").read_text().splitlines()[-1]), FIGURES)
    assert has(train(config, tmp_path / "run", resume=True).metrics, FIGURES)
    assert evaluate(report.model, 4).metrics == FIGURES


def test_the_commands_show_them(tmp_path, capsys):
    config, run = (
        write_config(tmp_path / "c.toml", small_run(600, env=WALK, run={"eval_steps": 300})),
        tmp_path / "r",
    )
    assert main(["train", str(config), "--out", str(run), "--json"]) == 0
    shown = capsys.readouterr()
    assert has(json.loads(shown.out), FIGURES) and "success 50%  info.distance 30" in shown.err
    assert has(rows(run)[-1], {"eval_return": 6, "eval_length": 3, "eval_info.distance": 30})
    assert main(["eval", str(run), "--json", "--set", "env.kwargs.length=4"]) == 0
    assert has(
        json.loads(capsys.readouterr().out), {"mean_return": 10, "mean_length": 4, "info.distance": 40}
    )
    assert main(["plot", str(run), "--y", "info.distance", "--out", str(tmp_path / "p.png")]) == 0
    assert main(["eval", str(run), "--set", "run.seed=1"]) == 2


def test_a_key_that_is_absent_or_no_number_is_named(tmp_path, caplog):
    assert "info.dist" not in train(small_run(64, env=WALK | {"metrics": ["dist"]}), tmp_path / "a").metrics
    assert caplog.text.count("env.metrics has 'dist'") == 1
    with pytest.raises(RelayError, match=r"info\['deep'\].*one number"):
        train(small_run(64, env=WALK | {"metrics": ["deep"]}), tmp_path / "b")


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_the_games_score_is_kept_beneath_clipping_and_lives(tmp_path, workers):
    wrappers = [{"name": "tests.simulators:Lives"}, CLIP]
    env = WALK | {"kwargs": {"length": 6}, "wrappers": wrappers, "workers": workers}
    report = train(small_run(240, env=env), tmp_path)
    assert (report.mean_return, report.metrics["mean_score"]) == (2, 21)
    played = evaluate(tmp_path, 2)
    assert (played.episodes, played.mean_return, played.mean_length, played.mean_score) == (2, 2, 2, 21)
    assert evaluate(tmp_path, 1, overrides=["eval.max_episode_steps=3"]).mean_score == 6


def test_clip_rewards_changes_what_is_learned_and_nothing_else(tmp_path):
    sinks = [{"name": "csv", "directory": tmp_path / "episodes"}]
    own = train(small_run(env=WALK, algorithm={"clip_rewards": True}, sinks=sinks), tmp_path / "own")
    train(small_run(env=WALK | {"wrappers": [CLIP]}), tmp_path / "wrapped")
    learned = [
        Checkpoint.read(tmp_path / name / "checkpoint.safetensors").state for name in ("own", "wrapped")
    ]
    np.testing.assert_equal(learned[0].arrays, learned[1].arrays)
    assert own.mean_return == 6
    assert next(read_trajectories(tmp_path / "episodes")).rewards.tolist() == [1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"env": {"workers": 2}}, {"collectors": {"count": 1}}], ids=str)
def test_a_schedule_moves_the_training_copies_alone(tmp_path, more):
    env = WALK | {"schedules": {"bonus": {"start": 100, "end": 200}}} | more.get("env", {})
    sinks = [{"name": "arrow", "directory": tmp_path / "episodes"}]
    report = train(
        small_run(640, run={"eval_steps": 640}, sinks=sinks, **more | {"env": env}), tmp_path / "r"
    )
    bonuses = sorted({each.rewards[0] - 1 for each in read_trajectories(tmp_path / "episodes")})
    assert bonuses[:2] == [100, 110] and 170 <= bonuses[-1] <= 200
    assert (report.metrics["env.bonus"], float(rows(tmp_path / "r")[-1]["eval_return"])) == (200, 6)


def test_a_resumed_run_goes_on_with_its_schedule(tmp_path):
    env = WALK | {"schedules": {"bonus": {"start": 0, "end": 100}}}
    train(small_run(64, env=env), tmp_path / "run")
    sinks = [{"name": "arrow", "directory": tmp_path / "episodes"}]
    train(small_run(128, env=env, sinks=sinks), tmp_path / "run", resume=True)
    assert {each.rewards[0] for each in read_trajectories(tmp_path / "episodes")} == {51}


@pytest.mark.parametrize(
    "env",
    [WALK, {"id": "CartPole-v1"}, {"name": "pettingzoo", "id": "tests.teams:Guess"}, WALK | {"workers": 1}],
)
def test_a_schedule_for_no_attribute_is_refused(tmp_path, env):
    config = small_run(env=env | {"schedules": {"bonsu": 1}}, algorithm={"name": "ippo"})
    with pytest.raises(ConfigError, match='no attribute "bonsu"'):
        train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_actor_reports_them_too():
    with Agent() as agent:
        actor = agent.new_actor(deterministic=True)
        actor.set_env(WALK)
        assert has(actor.run_env_with({"name": "ppo", "n_steps": 30}, 120).metrics, FIGURES)
        assert actor.run_env_eval(4).metrics == FIGURES
        actor.set_env(lambda: Walk(5))
        assert actor.run_env_eval(2).mean_length == 5
