"""Starts runs in processes or on Ray. A launcher gives a function that starts one, and ends all as it closes."""

import contextlib
import json
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from relayrl_core import ConfigError
from relayrl_sweep import job

HasEnded = Callable[[], bool]
Start = Callable[[Path, dict[str, Any], int], HasEnded]


@contextlib.contextmanager
def processes() -> Iterator[Start]:
    """A child leaves when its standard input closes, so none outlives even a killed sweep."""
    with contextlib.ExitStack() as stack:

        def start(folder: Path, tables: dict[str, Any], episodes: int) -> HasEnded:
            with (folder / "log.txt").open("a") as log:
                child = subprocess.Popen(
                    [sys.executable, "-P", "-m", job.__name__],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(entry or "." for entry in sys.path)},
                    start_new_session=True,  # Ctrl-C is for the sweep.
                )
            pipe = stack.enter_context(child).stdin
            stack.callback(child.kill)
            assert pipe is not None
            pipe.write(json.dumps([str(folder), tables, episodes]).encode() + b"\n")
            pipe.flush()

            def has_ended() -> bool:
                if ended := child.poll() is not None:
                    pipe.close()
                return ended

            return has_ended

        yield start


@contextlib.contextmanager
def ray_tasks(address: str | None, jobs: int) -> Iterator[Start]:
    if address is None:  # Ray reads these as it is imported. The last keeps a cluster on loopback.
        for name in ("USAGE_STATS_ENABLED", "ENABLE_UV_RUN_RUNTIME_ENV", "ENABLE_WINDOWS_OR_OSX_CLUSTER"):
            os.environ.setdefault(f"RAY_{name}", "0")
    try:
        import ray
    except ModuleNotFoundError as cause:
        raise ConfigError(
            'sweep.launcher is "ray". Install it with: pip install "relayrl-sweep[ray]"'
        ) from cause

    local: Any = {"num_cpus": jobs, "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    ray.init(
        address or "local", logging_level=logging.WARNING, log_to_driver=False, **{} if address else local
    )
    task = ray.remote(max_retries=0, max_calls=1)(job.run)

    def start(folder: Path, tables: dict[str, Any], episodes: int) -> HasEnded:
        result = task.remote(folder, tables, episodes)
        return lambda: bool(ray.wait([result], timeout=0)[0])

    try:
        yield start
    finally:
        ray.shutdown()
