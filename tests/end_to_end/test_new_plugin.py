import contextlib
import re
import zipfile

import pytest

from relayrl_core import main
from tests.processes import ROOT, environment, relayrl_json, write_config
from tests.projects import install, python, run_tests

KINDS = ("backend", "algorithm", "environment", "transport", "sink")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Holds a project of each kind, and `site`, where they are installed."""
    home = tmp_path_factory.mktemp("projects")
    with contextlib.chdir(home):
        assert [main(["new-plugin", kind, f"my-{kind}"]) for kind in KINDS] == [0] * 5
    install(home / "site", *home.iterdir())
    return home


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_new_plugin_passes_its_suite(home, kind):
    assert int(re.search(r"(\d+) passed", run_tests(home / f"relayrl-my-{kind}", home / "site"))[1]) > 5
    assert (home / "site" / f"relayrl_my_{kind}" / "py.typed").is_file()


@pytest.mark.slow
def test_new_plugins_are_listed(home):
    listed = relayrl_json("plugins", env=environment(home / "site"))
    for kind in KINDS:
        assert {"kind": kind, "name": f"my-{kind}", "distribution": f"relayrl-my-{kind}"} in listed


@pytest.mark.slow
def test_new_plugins_train_together(home, tmp_path):
    tables = {
        "run": {"steps": 4000, "out": "run"},
        "env": {"name": "my-environment", "length": 6, "max_steps": 8, "count": 8},
        "algorithm": {"name": "relayrl-my-algorithm:my-algorithm", "n_steps": 16},
        "agent": {"backend": "my-backend"},
        "sinks": [{"name": "my-sink", "file": "episodes.jsonl"}],
    }
    report = relayrl_json(
        "train", write_config(tmp_path / "run.toml", tables), env=environment(home / "site")
    )
    assert len((tmp_path / "episodes.jsonl").read_text().splitlines()) >= report["episodes"] > 100
    assert report["mean_return"] > 0.5  # Chance reaches the end in about a fifth of its episodes.


@pytest.mark.parametrize(
    "name",
    ["", "Big", "9lives", "a_b", "a--b", "a-", "a b", "../a", "a\n", "é", "a" * 41, "core", "algo-ppo"],
)
def test_a_bad_name_is_refused(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["new-plugin", "sink", name]) == 2
    assert "name" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_bad_kind_is_refused_with_the_choices(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        main(["new-plugin", "sinks", "mine"])
    assert "transport" in capsys.readouterr().err


def test_nothing_is_overwritten(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["new-plugin", "sink", "mine"]) == 0
    (readme := tmp_path / "relayrl-mine" / "README.md").write_text("mine")
    assert main(["new-plugin", "backend", "mine"]) == 2
    assert readme.read_text() == "mine"


@pytest.mark.slow
def test_the_skeletons_ship_in_the_wheel(tmp_path):
    python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, site=tmp_path, cwd=ROOT)
    skeletons = {path.relative_to(ROOT).as_posix() for path in (ROOT / "relayrl_core").rglob("*.tmpl")}
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert skeletons and skeletons <= set(wheel.namelist())
