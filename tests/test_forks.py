"""Most tests run their commands as forks, so a fork must behave as a new interpreter does."""

import json
import signal
import subprocess

import pytest

from tests.forks import run_python, start_python
from tests.processes import environment, wait_for

PROGRAM = """
import atexit, json, os, pathlib, sys, time
atexit.register(print, "at exit", file=sys.stderr)
print(json.dumps([sys.argv, sys.path, os.getcwd(), os.environ["COLOUR"], __name__]))
if sys.argv[1] == "wait":
    pathlib.Path("waiting").touch()
    time.sleep(60)
sys.exit(3)
"""


@pytest.fixture
def options(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "program.py").write_text(PROGRAM)
    return {"env": environment(tmp_path / "site") | {"COLOUR": "red"}, "cwd": tmp_path}


@pytest.mark.parametrize("flags", [[], ["-P"]])
def test_a_fork_sees_and_says_what_a_new_interpreter_does(options, flags):
    forked, fresh = (run_python(*flags, "-m", "program", "é", fresh=new, **options) for new in (False, True))
    assert json.loads(forked.stdout) == json.loads(fresh.stdout)
    assert (forked.returncode, forked.stderr) == (fresh.returncode, fresh.stderr) == (3, "at exit\n")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_fork_runs_until_a_signal_ends_it(options, number):
    with start_python("-m", "program", "wait", **options) as process:
        wait_for((options["cwd"] / "waiting").exists)
        assert process.poll() is None
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.01)
        process.send_signal(number)
        assert process.wait(60) == -number
