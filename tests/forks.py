"""Starts `python -m MODULE` as a fork of a process that has done the imports, which saves most of a second.

A fork is a real process, with its own signals, exit status, folder and environment. It shows nothing of what a
command imports, and its command line is the server's, so a test of either needs `subprocess`.
"""

import contextlib
import functools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

enabled = False
"""tests/conftest.py sets it. The benchmarks, which share the tests' helpers, always get a new interpreter."""


def start_python(*arguments, env, cwd=None, stderr=subprocess.PIPE, fresh=False):
    """Returns a `Popen` or a `Fork`, whose `communicate` gives text. `fresh` asks for a new interpreter."""
    words = list(map(str, arguments))
    if enabled and not fresh:
        return Fork(words, env, Path(cwd or ".").absolute(), stderr)
    return subprocess.Popen(
        [sys.executable, *words], stdout=subprocess.PIPE, stderr=stderr, text=True, env=env, cwd=cwd
    )


def run_python(*arguments, **options):
    """As `subprocess.run`, with the output captured as text."""
    with start_python(*arguments, **options) as process:
        try:
            output, errors = process.communicate(timeout=280)
        finally:
            process.kill()
    return subprocess.CompletedProcess(arguments, process.returncode, output, errors)


def _channel():
    return socket.socketpair(type=socket.SOCK_SEQPACKET)


@functools.cache
def _server():
    """The process, and the socket for requests. The process ends when that socket closes."""
    ours, theirs = _channel()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.fork_server", str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            cwd=Path(__file__).parent.parent,
        )
    return process, ours


def _text_of(file):
    file.seek(0)
    return file.read().decode()


class Fork:
    """The part of `subprocess.Popen` that the tests use."""

    def __init__(self, arguments, env, cwd, stderr):
        self.args, self.returncode = arguments, None
        request = json.dumps({"arguments": arguments, "cwd": str(cwd), "env": env}).encode()
        self._reports, theirs = _channel()
        with contextlib.ExitStack() as stack, theirs:
            stack.enter_context(self._reports)
            self._output = stack.enter_context(tempfile.TemporaryFile())
            self._errors = stack.enter_context(tempfile.TemporaryFile())
            errors = self._errors if stderr == subprocess.PIPE else stderr
            socket.send_fds(
                _server()[1], [request], [each.fileno() for each in (self._output, errors, theirs)]
            )
            self._files = stack.pop_all()
        self.pid = self._read_report(None)

    def _read_report(self, timeout):
        self._reports.settimeout(timeout)
        report = self._reports.recv(32)
        assert report, "The fork server has died. `pytest --no-forks` does without it."
        return int(report)

    def wait(self, timeout=None):
        if self.returncode is None:
            try:
                self.returncode = self._read_report(timeout)
            except (TimeoutError, BlockingIOError):
                raise subprocess.TimeoutExpired(self.args, timeout) from None
        return self.returncode

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def communicate(self, timeout=None):
        self.wait(timeout)
        return _text_of(self._output), _text_of(self._errors)

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._files:
            self.wait()
