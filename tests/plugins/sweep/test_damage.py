import os
import resource
import shutil
import subprocess

import pytest

from relayrl_core import main
from tests.processes import COMMAND, environment, write_config
from tests.tasks import small_run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A finished sweep's arguments but for --out, and its folder."""
    folder = tmp_path_factory.mktemp("sweep")
    tables = small_run(64) | {"sweep": {"episodes": 1, "space": {"algorithm.gamma": [0.9, 0.99]}}}
    config = write_config(folder / "run.toml", tables)
    arguments = ["sweep", str(config), "--trials", "1", "--seeds", "1", "--jobs", "1", "--resume"]
    assert main([*arguments, "--out", str(folder / "whole")]) == 0
    return arguments, folder / "whole"


@pytest.mark.parametrize("name", ["sweep.json", "study.sqlite", "best.toml", "seeds/1/status.json"])
def test_a_file_that_is_cut_short_is_named_in_one_line(name, swept, tmp_path, capsys):
    arguments, whole = swept
    file = shutil.copytree(whole, out := tmp_path / "out") / name
    for length in (file.stat().st_size - 1, file.stat().st_size // 2, 0):
        os.truncate(file, length)
        assert main([*arguments, "--out", str(out)]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert f"{file} is cut short" in line
    if name == "sweep.json":
        shutil.copy(whole / name, file)
    else:
        file.unlink()
    if name == "study.sqlite":
        shutil.rmtree(out / "trials")
    assert main([*arguments, "--out", str(out)]) == 0


def test_a_full_disk_is_one_line_and_the_sweep_resumes(swept, tmp_path):
    arguments = [*swept[0], "--out", str(tmp_path)]
    for limit, name in ((100, "sweep.json"), (20_000, "study.sqlite")):
        done = subprocess.run(
            [*COMMAND, *arguments],
            capture_output=True,
            text=True,
            env=environment() | {"PYTHONDONTWRITEBYTECODE": "1"},  # The limit would cut its caches short.
            preexec_fn=lambda limit=limit: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        )
        (line,) = done.stderr.splitlines()
        assert done.returncode == 1
        assert f"{name} cannot be used" in line
    assert main(arguments) == 0


def test_a_trial_that_finds_the_disk_full_is_tried_again(tmp_path, capsys):
    (full := tmp_path / "full").touch()
    (tmp_path / "task.py").write_text(f"""
import os, gymnasium
def make():
    if os.path.exists({str(full)!r}):
        raise OSError(28, os.strerror(28))
    return gymnasium.make("CartPole-v1")
""")
    tables = small_run(64) | {"env": {"id": "task.py:make"}, "sweep": {"space": {"algorithm.gamma": [0.9]}}}
    config = write_config(tmp_path / "run.toml", tables)
    arguments = ["sweep", str(config), "--seeds", "1", "--resume", "--out", str(tmp_path / "out")]
    assert main(arguments) == 1
    assert "Make room" in capsys.readouterr().err
    full.unlink()
    assert main(arguments) == 0
