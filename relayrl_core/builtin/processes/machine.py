"""What plugins ask about the machine that they run on."""

import ipaddress
import os
from pathlib import Path

import platformdirs


def count_cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach a name or an address. No name is looked up."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def state_folder() -> Path:
    """The folder for data that outlives a program: on Linux, ~/.local/state/relayrl or under XDG_STATE_HOME."""
    return platformdirs.user_state_path("relayrl", appauthor=False)
