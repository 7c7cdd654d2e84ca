"""The plugins that a release gave as examples work: unchanged, or after the changelog's upgrade step."""

import shutil

import pytest

from tests.processes import environment, relayrl_json
from tests.projects import python
from tests.release import stored

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("examples", stored.each("examples"))
def test_the_plugins_pass_their_own_tests(examples, tmp_path):
    copy = tmp_path / "examples"
    for folder in stored.example_folders(examples.parent):
        shutil.copytree(folder, copy / folder.name)
    options = [
        "-q",
        "-p",
        "no:cacheprovider",
        "-o",
        f"pythonpath={' '.join(stored.EXAMPLES)}",
        "--rootdir",
        copy,
    ]
    report = python("-m", "pytest", *options, site=tmp_path, cwd=copy).splitlines()[-1]
    assert "passed" in report
    assert "skipped" not in report


@pytest.mark.parametrize("run", stored.each("runs/example_*"))
def test_a_plugin_is_found_and_carries_its_run_on(run, tmp_path):
    env = environment(*stored.examples_on_path(run.parents[1], tmp_path / "site"))
    copy, before = shutil.copytree(run, tmp_path / "run"), stored.read_checkpoint(run)[0]["counters"]
    # The changelog's upgrade step: a name that RelayRL offers too needs its distribution.
    name = run.name.removeprefix("example_")
    changes = ["--set", "run.steps=256", "--set", f"algorithm.name=relayrl-{name}:{name}"]
    report = relayrl_json("train", copy / "config.toml", "--resume", *changes, env=env)
    assert report["steps"] == 256
    assert report["updates"] >= 2 * before["updates"]
