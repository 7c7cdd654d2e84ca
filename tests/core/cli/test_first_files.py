"""What `init` and `convert` write or refuse, and how figures are printed."""

import contextlib
import io
import os
import zipfile
from pathlib import Path

import pytest

from relayrl_core import RunFolder, describe_metrics, format_figure, load_model, main, train
from tests.processes import ROOT

RUN = str(ROOT / "tests" / "release" / "0.1.0" / "runs" / "ppo_masked")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "dqn", "sac", "td3", "ippo", "mappo", "bc", "iql"])
def test_what_init_writes_checks_and_trains(name):
    assert main(["init", "--algorithm", name]) == 0
    if from_data := name in ("bc", "iql"):
        sinks = [{"name": "arrow", "directory": "episodes"}]
        train(
            {
                "run": {"steps": 200},
                "env": {"id": "CartPole-v1"},
                "algorithm": {"name": "ppo"},
                "sinks": sinks,
            }
        )
    assert main(["check", "relayrl.toml"]) == 0
    assert main(["train", "relayrl.toml", "--set", "run.updates=2" if from_data else "run.steps=30"]) == 0


def test_init_keeps_an_environment_that_is_named():
    assert main(["init", "--algorithm", "td3", "--env", "mine.py:Arm"]) == 0
    assert 'id = "mine.py:Arm"' in Path("relayrl.toml").read_text()


@pytest.mark.parametrize("name", ["policy.c", "policy.onnx", "policy.h5", "policy.final"])
def test_convert_refuses_a_files_name_for_a_bundle_until_that_folder_is_made(name, capsys):
    assert main(["convert", RUN, name]) == 2
    assert f"make the folder {name} first" in capsys.readouterr().err
    assert not Path(name).exists()
    Path(name).mkdir()
    assert main(["convert", RUN, name]) == 0
    assert load_model(name).id == load_model(RUN).id


@pytest.mark.parametrize("name", ["policy-1.2", "policy.v2"])
def test_a_version_is_no_suffix(name):
    assert main(["convert", RUN, name]) == 0


@pytest.mark.parametrize(("name", "kept"), [("a.zip", 0.5), ("download", 0.5), ("a.npz", 0.001), ("a.pt", 0)])
def test_part_of_an_archive_is_called_damaged(name, kept, capsys):
    with zipfile.ZipFile(whole := io.BytesIO(), "w") as archive:
        archive.writestr("policy.pth", bytes(2000))
    Path(name).write_bytes(whole.getvalue()[: int(kept * whole.tell())])
    assert main(["convert", name, "bundle"]) == 2
    assert "Copy or download it again" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (-6.3e-4, "-0.00063"),
        (0.0123, "0.0123"),
        (0.5, "0.50"),
        (0, "0.00"),
        (475.126, "475.13"),
        (3e20, "3e+20"),
    ],
)
def test_a_figure_keeps_its_significant_digits(value, text):
    assert format_figure(value) == text


def test_rare_successes_and_rare_losses_are_not_rounded_away():
    shown = describe_metrics({"mean_score": 2e-5, "success_rate": 0.003, "win_rate": 0.9999})
    assert shown == ["score 2e-05", "success 0.3%", "wins 99.99%"]


@pytest.mark.skipif(os.name != "posix", reason="Only POSIX has such modes.")
def test_a_config_with_a_secret_is_private_as_soon_as_it_is_written(tmp_path):
    with contextlib.closing(RunFolder(tmp_path)) as folder:
        folder.begin({"run": {}, "env": {"kwargs": {"password": "hunter2"}}}, endless=False)
    assert folder.config.stat().st_mode & 0o777 == 0o600
