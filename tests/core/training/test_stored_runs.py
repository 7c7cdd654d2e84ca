"""Rollbacks, damaged files and full disks."""

import json
import os
import resource
import shutil
import signal
import subprocess

import numpy as np
import pytest
from hypothesis import given, strategies as st

from relayrl_core import Checkpoint, ConfigError, ModelError, RunFolder, load_model, main, train
from tests.processes import COMMAND, write_config
from tests.tasks import small_run

SAC = {"name": "sac", "learning_starts": 8, "batch_size": 8, "network": {"hidden": [8]}}
CHECKPOINT = "checkpoint.safetensors"


def config(steps, **run):
    run = {"steps": steps, "checkpoint_steps": 100, "keep": 5} | run
    return {"run": run, "env": {"id": "CartPole-v1"}, "algorithm": SAC}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(config(300), tmp_path_factory.mktemp("run")).model.parent


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize("has_critics", [True, False])
def test_a_rollback_takes_the_earlier_weights_and_keeps_the_replay_and_the_counts(run, capsys, has_critics):
    before, earlier = Checkpoint.read(run / CHECKPOINT), run / "earlier" / f"{100:012d}"
    critics = Checkpoint.read(earlier / "learner.safetensors").state.arrays
    if not has_critics:
        (earlier / "learner.safetensors").unlink()
    left = load_model(run).id
    assert main(["rollback", str(run), "--to", "100", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"steps": 300, "version": before.counters["version"] + 1}
    assert (
        load_model(run).id == load_model(earlier).id != left == load_model(run / "earlier" / f"{300:012d}").id
    )
    after = Checkpoint.read(run / CHECKPOINT).state.arrays
    np.testing.assert_equal(after["replay.rewards"], before.state.arrays["replay.rewards"])
    assert all(np.array_equal(after[name], array) for name, array in critics.items()) == has_critics
    assert train(config(320), run, resume=True).metrics["replay_steps"] == 320


def test_a_rollback_is_refused_in_a_run_in_use_or_to_steps_that_were_not_kept(run, capsys):
    assert main(["rollback", str(run), "--to", "150"]) == 2
    assert "Choose one of: 100, 200" in capsys.readouterr().err
    (folder := RunFolder(run)).lock()
    assert main(["rollback", str(run), "--to", "100"]) == 2
    assert "in use" in capsys.readouterr().err
    folder.close()


def test_resuming_takes_only_the_start_that_the_run_had(run, tmp_path):
    with pytest.raises(ConfigError, match="relayrl rollback"):
        train(config(400, start_from=run / "model"), run, resume=True)
    assert "start_from" not in (run / "config.toml").read_text()
    for steps, start in ((8, run), (16, None), (24, run)):
        assert train(config(steps, start_from=start), tmp_path / "next", resume=True).steps == steps


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_any_changed_byte_of_a_checkpoint_is_refused_or_harmless(trained, place, change):
    whole = (trained / CHECKPOINT).read_bytes()
    data = bytearray(whole)
    data[int(place * len(data))] ^= change
    (file := trained.parent / "changed.safetensors").write_bytes(data)
    try:
        read = Checkpoint.read(file)
    except ModelError as error:
        assert "changed.safetensors" in str(error)
    else:
        original = Checkpoint.read(trained / CHECKPOINT)
        np.testing.assert_equal(
            (read.state.arrays, read.counters), (original.state.arrays, original.counters)
        )


def test_a_large_replay_is_checked_and_restored_whole(tmp_path, monkeypatch):
    for module in ("relayrl_core.training.checkpoint", "relayrl_nets.replay.ram"):
        monkeypatch.setattr(f"{module}._CHUNK", 1000)
    train(config(300), tmp_path)
    before = Checkpoint.read(tmp_path / CHECKPOINT).state.arrays["replay.observation."].copy()
    train(config(301), tmp_path, resume=True)
    np.testing.assert_equal(
        Checkpoint.read(tmp_path / CHECKPOINT).state.arrays["replay.observation."][: len(before)], before
    )
    (tmp_path / CHECKPOINT).write_bytes(
        (tmp_path / CHECKPOINT).read_bytes().replace(before[99].tobytes(), bytes(16))
    )
    with pytest.raises(ModelError, match="checksum"):
        train(config(302), tmp_path, resume=True)


def zeros(file):
    file.parent.mkdir(exist_ok=True)
    with file.open("wb") as opened:
        opened.truncate(20 * 10**9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("model/model.onnx", "eval ."),
        ("model/metadata.json", "eval ."),
        (CHECKPOINT, "train config.toml --resume"),
        (CHECKPOINT, "inspect ."),
        ("progress.csv", "inspect ."),
        ("progress.csv", "plot . --out p.png"),
        ("episodes/pending.journal", "inspect episodes"),
        ("episodes/a_traj_1_actions.csv", "inspect episodes"),
        ("steps.csv", "inspect steps.csv"),
        ("steps.arrow", "convert steps.arrow steps.csv"),
        ("m.onnx", "convert m.onnx bundle"),
    ],
)
def test_gigabytes_of_zeros_are_refused_by_name_in_little_memory(run, name, words):
    zeros(run / name)

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    done = subprocess.run([*COMMAND, *words.split()], cwd=run, capture_output=True, text=True, preexec_fn=cap)
    (run / name).unlink()
    assert done.returncode == 2 and name.rpartition("/")[2] in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "damage"),
    [
        (".next-version", lambda file: file.write_bytes(b"")),
        ("progress.csv", lambda file: file.write_bytes(file.read_bytes().replace(b"\n", b"\xe9\n"))),
        ("progress.csv", zeros),
        ("model/metadata.json", lambda file: file.write_text("{")),
        (".tmpA1b2C3", lambda file: file.touch()),
    ],
)
def test_a_damaged_side_file_does_not_block_resuming(run, name, damage):
    version = Checkpoint.read(run / CHECKPOINT).counters["version"]
    damage(run / name)
    assert train(config(310), run, resume=True).steps == 310
    assert Checkpoint.read(run / CHECKPOINT).counters["version"] > version
    assert (run / "progress.csv").read_text().splitlines()[-1].startswith("310,")
    assert not list(run.glob(".tmp*"))
    (run / "progress.damaged.csv").unlink(missing_ok=True)
    assert (run / CHECKPOINT).stat().st_mode == (run / "config.toml").stat().st_mode


@pytest.mark.slow
def test_a_full_disk_names_the_run_and_leaves_the_last_checkpoint(run):
    size = (run / CHECKPOINT).stat().st_size

    def fill():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size + 100, size + 100))

    words = [*COMMAND, "train", write_config(run.parent / "c.toml", config(900)), "--out", run, "--resume"]
    done = subprocess.run(
        words,
        capture_output=True,
        text=True,
        preexec_fn=fill,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert done.returncode == 1 and f"{run}: the run cannot be saved" in done.stderr
    assert Checkpoint.read(run / CHECKPOINT).counters["steps"] == 300


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [("steps.csv", "", "it is empty"), ("a_traj_1_actions.csv", "a,b\n1,2\n", "no line names the columns")],
)
def test_a_csv_without_our_header_is_told_what_it_lacks(tmp_path, capsys, name, text, words):
    (tmp_path / name).write_text(text)
    assert main(["inspect", str(tmp_path / name)]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.slow
def test_a_program_that_ends_without_shutdown_imports_nothing_more(tmp_path):
    model = train(small_run(8), tmp_path / "run").model
    program = f"""
import atexit, sys
atexit.register(lambda: print(sorted(sys.modules.keys() - before), "pandas" in before))
from relayrl_core import Agent
tables = {{"sinks": [{{"name": "arrow", "directory": "a"}}, {{"name": "csv", "directory": "b"}}]}}
Agent(tables | {{"monitors": [{{"name": "log", "file": "log"}}]}}, {str(model)!r}).new_actor().request_action([0] * 4)
before = set(sys.modules)
"""
    done = subprocess.run([COMMAND[0], "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "[] True\n", done.stderr
    assert list((tmp_path / "a").glob("*.arrow"))
