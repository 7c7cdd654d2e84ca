"""A cluster on this machine, held by a child process until its standard input closes.

That happens however the parent ends, so the cluster always shuts down in good order. Were it the
parent's own, some of Ray's agents would stay behind when the parent is killed.
"""

import contextlib
import logging
import os
import subprocess
import sys
from collections.abc import Iterator

import ray

from relayrl_core import RelayError

_SECONDS_TO_END = 30.0


@contextlib.contextmanager
def local_cluster(cpus: int) -> Iterator[str]:
    """Yields the cluster's address."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(cpus)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        # The collectors find the modules that this process finds.
        env=os.environ | {"PYTHONPATH": os.pathsep.join(entry or "." for entry in sys.path)},
        start_new_session=True,  # Ctrl-C is for the parent.
    ) as holder:
        assert holder.stdin is not None and holder.stdout is not None
        try:
            if not (address := holder.stdout.readline().strip()):
                raise RelayError("A local Ray cluster cannot be started. Ray's reason is on standard error.")
            yield address
        finally:
            holder.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                holder.wait(_SECONDS_TO_END)
            holder.kill()


def _hold(cpus: int) -> None:
    answer = os.dup(1)
    os.dup2(2, 1)
    try:
        ray.init(
            address="local",
            num_cpus=cpus,
            include_dashboard=False,
            logging_level=logging.WARNING,
            log_to_driver=False,
            _node_ip_address="127.0.0.1",
        )
        with contextlib.suppress(BrokenPipeError):
            os.write(answer, f"{ray.get_runtime_context().gcs_address}\n".encode())
        sys.stdin.read()
    finally:
        ray.shutdown()


if __name__ == "__main__":
    _hold(int(sys.argv[1]))
