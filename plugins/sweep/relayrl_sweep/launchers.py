"""Starts runs in processes or on Ray. A launcher gives a function that starts one, and ends all as it closes."""

import contextlib
import json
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
    """A child watches this process, so none outlives even a killed sweep."""
    with contextlib.ExitStack() as stack:

        def start(folder: Path, tables: dict[str, Any], episodes: int) -> HasEnded:
            with (folder / "log.txt").open("a") as log:
                child = subprocess.Popen(
                    [sys.executable, "-P", "-m", job.__name__, str(os.getpid())],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(entry or "." for entry in sys.path)},
                    start_new_session=True,  # Ctrl-C is for the sweep.
                )
            pipe = stack.enter_context(child).stdin
            stack.callback(child.kill)
            assert pipe is not None
            # A child that has died already is reported as any other is.
            with contextlib.suppress(BrokenPipeError), pipe:
                pipe.write(json.dumps([str(folder), tables, episodes]).encode())
            return lambda: child.poll() is not None

        yield start


@contextlib.contextmanager
def ray_tasks(address: str | None, jobs: int) -> Iterator[Start]:
    try:
        from relayrl_launcher_ray import cluster
    except ModuleNotFoundError as cause:
        raise ConfigError(
            'sweep.launcher is "ray". Install it with: pip install "relayrl-sweep[ray]"'
        ) from cause

    with cluster(address, jobs, "sweep.address"):
        import ray  # Only now, since it reads the variables that `cluster` sets.

        task = ray.remote(max_retries=0, max_calls=1)(job.run)

        def start(folder: Path, tables: dict[str, Any], episodes: int) -> HasEnded:
            result = task.remote(folder, tables, episodes)
            return lambda: bool(ray.wait([result], timeout=0)[0])

        yield start
