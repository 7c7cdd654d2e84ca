"""How much memory this process may still take."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

# By version of cgroups: the folder, the limit, the use, and the part of the use that can be dropped.
_V2 = ("", "memory.max", "memory.current", "inactive_file")
_V1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")


def available_bytes(root: Path = Path("/")) -> int | None:
    """The least that the machine and any container allow. None where the system does not say."""
    return min([*_machine(root), *_containers(root)], default=None)


def _machine(root: Path) -> Iterator[int]:
    try:
        yield _entry(root / "proc/meminfo", "MemAvailable:") * 1024
    except (OSError, ValueError):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _containers(root: Path) -> Iterator[int]:
    try:
        groups = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return
    for _, controllers, path in groups:
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit, used, cache = _V1 if controllers else _V2
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / mount / group
            # A group without a limit has no such file, or says "max".
            with contextlib.suppress(OSError, ValueError):
                room = int((folder / limit).read_text()) - int((folder / used).read_text())
                with contextlib.suppress(OSError, ValueError):
                    room += _entry(folder / "memory.stat", cache)
                yield max(room, 0)


def _entry(file: Path, name: str) -> int:
    words = file.read_text().split()
    return int(words[words.index(name) + 1])
