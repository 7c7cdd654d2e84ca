"""A real nats-server on a free loopback port."""

import functools
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.processes import ROOT, free_port, wait_for


@functools.cache
def program():
    done = subprocess.run([ROOT / "scripts/nats-server.sh"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class NatsServer:
    """Runs from `with` or `start()`. `config` is text for the server's own config file."""

    def __init__(self, folder=None, *, config="", jetstream=True):
        self._temporary = None if folder else tempfile.TemporaryDirectory()
        self.folder = Path(folder or self._temporary.name)
        self.port = free_port()
        self.address = f"nats://127.0.0.1:{self.port}"
        self.config = config
        self._jetstream = jetstream
        self._process = None

    def start(self):
        """Starts it on the same port and store as before, and waits until it answers."""
        assert self._process is None, "it is running already"
        self.folder.mkdir(parents=True, exist_ok=True)
        log, config = self.folder / "nats.log", self.folder / "nats.conf"
        config.write_text(f"listen: 127.0.0.1:{self.port}\n{self.config}\n")
        store = ["--jetstream", "--store_dir", self.folder] if self._jetstream else []
        with log.open("a") as output:
            self._process = subprocess.Popen([program(), "-c", config, *store], stdout=output, stderr=output)

        def answers():
            assert self._process.poll() is None, log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        wait_for(answers)
        return self

    def kill(self):
        """As `kill -9`."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def __enter__(self):
        return self if self._process else self.start()

    def __exit__(self, *_):
        self.kill()
        if self._temporary:
            self._temporary.cleanup()
