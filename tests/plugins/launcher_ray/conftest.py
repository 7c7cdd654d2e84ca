"""Ray asks outside addresses what machine it is on, so it runs only where there is nothing but loopback."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.processes import environment, wait_for

HOLDER = """
import fcntl, socket, struct, sys
if (names := [name for _, name in socket.if_nameindex()]) != ["lo"]:
    sys.exit(f"a new namespace has the interfaces {names}")
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
print("ready", flush=True)
sys.stdin.read()
"""


def network_of(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/ns/net").readlink()


class Namespace:
    def __init__(self, holder, home):
        self._holder, self._home, self._started = holder, home, []
        self._network = network_of(holder)
        assert self._network not in (None, network_of("self"))
        self.enter = ["nsenter", f"--target={holder}", "--user", "--net", "--preserve-credentials"]
        (home / "ray_bootstrap_config.yaml").write_text("{}")

    def start(self, *command, log, env=None):
        """Standard error goes to the file `log`."""
        env = {
            name: value for name, value in (env or environment()).items() if not name.startswith("RAY_")
        } | {
            "HOME": str(self._home),
            "RAY_TMPDIR": str(self._home),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        with log.open("a") as errors:
            process = subprocess.Popen(
                [*self.enter, *map(str, command)],
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env=env,
                start_new_session=True,
            )
        self._started.append(process)
        return process

    def processes(self):
        """All that `start` has led to, orphans included."""
        pids = (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit())
        return {pid for pid in pids if network_of(pid) == self._network} - {self._holder}

    def empty(self):
        for pid in (left := self.processes()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not left

    def close(self):
        wait_for(self.empty)
        for process in self._started:
            process.communicate()


def unavailable(reason):
    verdict = pytest.fail if "CI" in os.environ else pytest.skip
    verdict(f"Ray needs a network namespace with only loopback, and none can be made: {reason}")


@pytest.fixture
def namespace():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    try:
        subprocess.run(["nsenter", "--version"], capture_output=True)
        holder = subprocess.Popen(["unshare", "-rn", sys.executable, "-c", HOLDER], text=True, **pipes)
    except OSError as cause:
        unavailable(cause)
    # Ray's socket paths would be too long under pytest's folders.
    with holder, tempfile.TemporaryDirectory(dir="/tmp") as home:
        if holder.stdout.readline() != "ready\n":
            unavailable(holder.stderr.read().strip())
        with contextlib.closing(Namespace(holder.pid, Path(home))) as made:
            yield made
