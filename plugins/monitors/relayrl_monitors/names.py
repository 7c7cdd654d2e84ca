"""What figures and processes are called outside."""

import os
import re
import socket


def plain_name(figure: str) -> str:
    """Policies' names are part of some figures', and may have characters that metric names may not."""
    return re.sub(r"[^A-Za-z0-9_]", "_", figure)


def process_name() -> str:
    return f"{socket.gethostname()}-{os.getpid()}"


def writer_name(source: str) -> str:
    """A run has one learner, but any number of other processes may share its config and so its folder."""
    return source if source in ("train", "training_server") else f"{source}-{process_name()}"
