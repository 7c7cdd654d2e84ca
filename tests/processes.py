"""Runs the command line as a user would, and waits with deadlines."""

import contextlib
import json
import os
import socket
import sys
import time
from pathlib import Path

import tomli_w

from tests.forks import run_python

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "relayrl_core"]
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_WORKERS = max(
    int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")), _WORKER + 1
)  # One may be a replacement.
# The start depends on the process, so that two test runs on one machine seldom meet.
_PORTS = (port for port in range(10_000 + os.getpid() * 997 % 15_000, 32_768) if port % _WORKERS == _WORKER)


def environment(*folders):
    """Lets a child import `tests.tasks`, and find the plugins in `folders`."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, *folders]))}


def relayrl(*arguments, status=0, env=None, cwd=None, fresh=False):
    """The command runs in a fork, or with `fresh` in a new interpreter."""
    done = run_python(*COMMAND[1:], *arguments, env=env or environment(), cwd=cwd, fresh=fresh)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def relayrl_json(*arguments, **options):
    return json.loads(relayrl(*arguments, "--json", **options).stdout)


def write_config(path, tables):
    path.write_text(tomli_w.dumps(tables))
    return path


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def free_port():
    """A port that stays free while a server starts, or restarts.

    The system gives the ports from 32768 up to any new connection, so these lie below, and each worker of
    pytest has its own.
    """
    for port in _PORTS:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no port is free")


def install_plugin(folder, name, source):
    """Lays out a plugin as pip would, for a process that has `folder` on its path."""
    (folder / f"{name}.py").write_text(source)
    info = folder / f"{name}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[relayrl]\n{name} = {name}\n")
