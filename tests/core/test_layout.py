"""The kernel stays small, and a program imports only the parts that it uses."""

import json
import subprocess
import sys

import pytest

from tests.processes import ROOT, environment, write_config
from tests.tasks import small_run


def modules_after(code, *arguments):
    program = f"import json, sys\n{code}\nprint(json.dumps(list(sys.modules)))"
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=environment(),
    )
    assert done.returncode == 0, done.stderr
    return set(json.loads(done.stdout.splitlines()[-1]))


def test_the_kernel_is_under_nine_thousand_lines():
    """A feature that needs more has found a missing hook."""
    core = ROOT / "relayrl_core"
    files = [
        file
        for pattern in ("*.py", "*.pyi")
        for file in core.rglob(pattern)
        if core / "builtin" not in file.parents
    ]
    assert 5000 < sum(len(file.read_text().splitlines()) for file in files) < 9000


def test_training_imports_only_the_hooks_and_tables_of_the_live_part(tmp_path):
    config = write_config(tmp_path / "run.toml", small_run(64, run={"eval_steps": 32, "eval_episodes": 1}))
    code = "from relayrl_core import main; assert main(sys.argv[1:]) == 0"
    loaded = modules_after(code, "train", config, "--out", tmp_path / "run")
    assert {"relayrl_servers", "relayrl_server_http", "relayrl_transport_zmq"} <= loaded
    live = "relayrl_core.builtin.live"
    assert {name for name in loaded if name.startswith(live)} == {live, f"{live}.tables"}
    assert "torch" not in loaded


def test_the_help_imports_no_numpy():
    code = (
        "import contextlib, relayrl_core\nwith contextlib.suppress(SystemExit): relayrl_core.main(['--help'])"
    )
    loaded = modules_after(code)
    assert "relayrl_core.builtin.tools" in loaded and "numpy" not in loaded


@pytest.mark.slow
def test_only_the_conformance_suites_import_pytest():
    every_other_module = """
import importlib, pkgutil, relayrl_core
def walk(package):
    for found in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
        if found.name not in ("relayrl_core.testing", "relayrl_core.__main__"):
            module = importlib.import_module(found.name)
            if found.ispkg:
                walk(module)
walk(relayrl_core)
"""
    loaded = modules_after(every_other_module)
    assert "relayrl_core.builtin.live.agent.agent" in loaded and "pytest" not in loaded
