import json
import re
import signal
import statistics
import tomllib

import psutil
import pytest

from relayrl_core import ConfigError, check, main, train
from relayrl_sweep.space import Space
from tests.links import started
from tests.processes import relayrl, relayrl_json, wait_for, write_config
from tests.tasks import small_run

HOPELESS = {
    "run": {"steps": 20_000},
    "env": {"id": "CartPole-v1", "count": 16},
    "algorithm": {"name": "ppo", "n_steps": 32, "batch_size": 256, "learning_rate": 1e-8},
    "sweep": {"episodes": 5, "space": {"algorithm.learning_rate": {"low": 1e-8, "high": 1e-2, "log": True}}},
}


def plot(runs, picture, x):
    assert main(["plot", *map(str, runs), "--out", str(picture), "--x", x, "--y", "mean_return"]) == 0


@pytest.mark.slow
def test_seeds_give_a_mean_an_interval_and_one_band(tmp_path):
    config, out = write_config(tmp_path / "run.toml", small_run(1024)), tmp_path / "a?b%20"
    found = relayrl_json("sweep", config, "--seeds", 3, "--out", out)
    margin = 4.303 * statistics.stdev(found["scores"]) / 3**0.5
    assert margin > 0
    assert (found["runs"], found["high"] - found["mean_return"]) == (3, pytest.approx(margin))
    assert "--resume" in relayrl("sweep", config, "--out", out, status=2).stderr
    train(small_run(1024, algorithm={"gamma": 0.9}), tmp_path / "other")
    plot([out, tmp_path / "other"], picture := tmp_path / "curves.svg", "seconds")
    assert "a?b%20 (3 seeds)" in picture.read_text()
    assert "other" in picture.read_text()


def test_many_trials_get_a_legend_beside_the_curves_in_their_order(tmp_path):
    for trial in range(24):
        (folder := tmp_path / "trials" / str(trial)).mkdir(parents=True)
        (folder / "progress.csv").write_text("steps,mean_return\n1000,0.1\n2000,0.2\n")
    plot([tmp_path / "trials"], picture := tmp_path / "curves.svg", "steps")
    text = picture.read_text()
    assert re.findall(r"<!-- (\d+) -->", text.partition('id="legend_1"')[2]) == [str(n) for n in range(24)]
    assert float(re.search(r'width="([\d.]+)pt"', text)[1]) > 8 * 72


@pytest.mark.slow
def test_a_killed_search_resumes_and_mends_a_hopeless_rate(tmp_path):
    config, out = write_config(tmp_path / "run.toml", HOPELESS), tmp_path / "a?b"
    arguments = ["sweep", config, "--trials", 10, "--seeds", 2, "--jobs", 2, "--out", out, "--resume"]
    with started(*arguments, log=tmp_path / "log") as sweep:
        wait_for(lambda: (out / "trials/3/status.json").exists())
        children = psutil.Process(sweep.pid).children()
        sweep.kill()
        wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in children))
    first = (out / "trials/0/status.json").stat().st_mtime_ns
    found = relayrl_json(*arguments)
    assert (
        found["runs"],
        len(list(out.glob("trials/*"))),
        (out / "trials/0/status.json").stat().st_mtime_ns,
    ) == (12, 10, first)
    assert found["mean_return"] > 150
    assert sorted(each.name for each in out.glob("seeds/*")) == ["1", "2"]
    assert (
        check(found["best"])["algorithm"]["learning_rate"]
        == found["settings"]["algorithm.learning_rate"]
        > 1e-4
    )
    assert "threads" not in tomllib.loads((out / "best.toml").read_text())["run"]


@pytest.mark.slow
def test_ctrl_c_leaves_no_child(tmp_path):
    config, out = write_config(tmp_path / "run.toml", small_run(10**9)), tmp_path / "out"
    with started("sweep", config, "--jobs", 2, "--out", out, log=tmp_path / "log") as sweep:
        wait_for(lambda: (out / "seeds/1/status.json").exists())
        children = psutil.Process(sweep.pid).children()
        sweep.send_signal(signal.SIGINT)
        assert sweep.wait(60) == 130
    assert len(children) == 2
    assert not any(each.is_running() for each in children)
    assert "Traceback" not in (tmp_path / "log").read_text()


@pytest.mark.slow
def test_a_failed_trial_is_recorded_and_the_rest_go_on(tmp_path):
    tables = small_run(256) | {"sweep": {"space": {"algorithm": {"noise_correlation": [0.0, 0.5]}}}}
    found = relayrl_json(
        "sweep",
        write_config(tmp_path / "run.toml", tables),
        "--trials",
        4,
        "--seeds",
        1,
        "--out",
        tmp_path / "out",
    )
    errors = [
        json.loads(each.read_text()).get("error") for each in (tmp_path / "out").glob("trials/*/status.json")
    ]
    assert any("continuous actions" in (each or "") for each in errors)
    assert (found["settings"], found["low"]) == ({"algorithm.noise_correlation": 0}, None)


@pytest.mark.parametrize(
    ("space", "words"),
    [
        ({"algorithm.learning_rat": [1]}, 'Did you mean "learning_rate"'),
        ({"algorithm.gamma": {"low": 0.5, "high": 2.0}}, "at most 1"),
        ({"algorithm.gamma": {"low": 0.0, "high": 1.0, "log": True}}, "above 0"),
        ({"algorithm.gamma": []}, "a list of values"),
    ],
)
def test_a_wrong_space_is_refused(space, words):
    with pytest.raises(ConfigError, match=f"sweep.space.*{words}"):
        Space(space, check(small_run()))


@pytest.mark.parametrize("name", ["ppo", "sac", "dqn", "td3"])
def test_each_algorithm_has_a_usual_space(name):
    assert (
        "algorithm.learning_rate" in Space({}, check(small_run() | {"algorithm": {"name": name}})).describe()
    )
