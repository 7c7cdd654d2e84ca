"""The names that other tools see for metrics and processes."""

import os
import re
import socket


def plain_name(metric: str) -> str:
    """A metric's name may include a policy's, with characters that Prometheus and OpenTelemetry refuse."""
    return re.sub(r"[^A-Za-z0-9_]", "_", metric)


def process_name() -> str:
    return f"{socket.gethostname()}-{os.getpid()}"


def writer_name(source: str) -> str:
    """Names a process's files. A run has one learner, but many other processes may share its folder."""
    return source if source in ("train", "training_server") else f"{source}-{process_name()}"
