"""Joins a Ray cluster or starts one, and keeps Ray off this process's signals and standard output."""

import contextlib
import logging
import math
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any, TextIO

import ray

from relayrl_core import ConfigError, RelayError
from relayrl_launcher_ray.local import local_cluster

_SECONDS_TO_CONNECT = 10.0


class _SortedOutput:
    """Standard output, except for Ray's threads, which print the cluster's notices and get standard error."""

    def __init__(self, output: TextIO) -> None:
        self._output = output

    def __getattr__(self, name: str) -> Any:
        from_ray = threading.current_thread().name.startswith("ray_")
        return getattr(sys.stderr if from_ray else self._output, name)


@contextlib.contextmanager
def _handlers_kept() -> Iterator[None]:
    """Ray takes SIGTERM for itself, and would exit before the run is saved."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.getsignal(number) or signal.SIG_DFL)
        yield


def _join(address: str) -> None:
    if address != "auto":
        # Ray itself would try a wrong address for many minutes.
        host, _, port = address.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_CONNECT).close()
    ray.init(address=address, logging_level=logging.WARNING)


def _leave() -> None:
    with _handlers_kept():
        ray.shutdown()


@contextlib.contextmanager
def joined(address: str | None, cpus: float, key: str) -> Iterator[None]:
    """Without an address, starts a cluster with `cpus`. A program that has called `ray.init` keeps its own."""
    if ray.is_initialized():
        if address not in (None, "auto"):
            raise ConfigError(f"This program has already joined a Ray cluster. Remove {key}.")
        yield
        return
    output: Any = _SortedOutput(sys.stdout)
    with contextlib.redirect_stdout(output), contextlib.ExitStack() as stack:
        where = address or stack.enter_context(local_cluster(math.ceil(cpus)))
        stack.callback(_leave)
        try:
            with _handlers_kept():
                _join(where)
        except Exception as cause:
            if address is None:
                raise RelayError(f"The local Ray cluster cannot be joined: {cause}") from cause
            raise RelayError(
                f'The Ray cluster at {key} = "{address}" cannot be joined: {cause}\n'
                "Run `ray start` on this machine first, or remove the address to use a local cluster."
            ) from cause
        yield
