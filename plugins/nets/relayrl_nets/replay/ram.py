"""How much memory this process may still take, and filling a replay without taking twice its own."""

import contextlib
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

from relayrl_nets.arrays import Array

_CHUNK = 8 << 20
# By version of cgroups: the folder, the limit, the use, and the part of the use that can be dropped.
_V2 = ("", "memory.max", "memory.current", "inactive_file")
_V1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")


def copy_releasing(target: Array, source: Array) -> None:
    """A checkpoint's large arrays are mapped from its file. Their pages are let go of as they are copied."""
    if not (isinstance(source.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED")):
        target[...] = source
        return
    rows = max(_CHUNK // source[0].nbytes, 1)
    for start in range(0, len(target), rows):
        target[start : start + rows] = source[start : start + rows]
        source.base.madvise(mmap.MADV_DONTNEED)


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
