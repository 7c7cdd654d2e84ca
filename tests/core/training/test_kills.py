"""A kill between any two changes to a run's folder leaves a run that resumes, with whole bundles."""

import shutil
import signal
import subprocess
import sys

import pytest

from relayrl_core import load_model, train
from tests.processes import environment

CONFIG = {
    "run": {
        "steps": 160,
        "threads": 1,
        "checkpoint_steps": 40,
        "keep": 1,
        "eval_steps": 80,
        "eval_episodes": 1,
    },
    "env": {"name": "pettingzoo", "id": "classic/tictactoe-v3"},
    "algorithm": {"name": "ppo", "n_steps": 16, "n_epochs": 1, "network": {"hidden": [8]}},
    "self_play": {"pool": 2, "snapshot_steps": 40},
}
# A kill leaves the folder as it is at that moment, so one process can show what each of many kills would leave.
PROGRAM = f"""
import os, shutil, signal, sys
from relayrl_core import train
copies, busy = 0, False
def copy(event, arguments):
    global copies, busy
    if event in ("os.rename", "os.remove", "os.rmdir") and not busy and os.path.isdir("run"):
        busy, copies = True, copies + 1
        shutil.copytree("run", f"left/{{copies:04d}}")
        busy = False
        if event == "os.rmdir" and "pool" in str(arguments[0]) and os.path.isdir("run/pool/160"):
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(copy)
train({CONFIG!r}, "run")
"""


@pytest.mark.slow
def test_every_moment_leaves_whole_bundles_and_a_full_pool(tmp_path):
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment(), timeout=120)
    assert done.returncode == -signal.SIGKILL
    shapes = {}
    for run in [*sorted((tmp_path / "left").iterdir()), tmp_path / "run"]:
        bundles = [p for name in ("model", "best", "pool/[0-9]*", "earlier/[0-9]*") for p in run.glob(name)]
        for bundle in bundles:
            assert {"metadata.json", "model.onnx"} <= {file.name for file in bundle.iterdir()}, bundle
        shapes[frozenset(p.name for p in run.iterdir() if p.name[0] != "." or "next" in p.name)] = run
    assert len(shapes) > 5
    for run in shapes.values():
        had_best = (run / "best").exists() or (run / ".best.next").exists()
        config = CONFIG | {"run": CONFIG["run"] | {"steps": 176, "eval_steps": None}}
        assert train(config, run, resume=True).steps >= 176
        assert len([load_model(member) for member in run.glob("pool/[0-9]*")]) == 2
        assert (run / "best").exists() == had_best


@pytest.mark.slow
def test_a_pool_with_a_half_removed_member_resumes(tmp_path, caplog):
    train(CONFIG, tmp_path)
    shutil.rmtree(oldest := min(tmp_path.glob("pool/[0-9]*")))
    oldest.mkdir()
    assert train(CONFIG | {"run": {"steps": 176}}, tmp_path, resume=True).steps >= 176
    assert str(oldest) in caplog.text
