"""Files that a kill leaves either old or new, and small text files read with care."""

import contextlib
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from relayrl_core.errors import InputError

_TEXT_LIMIT = 1 << 20


@contextlib.contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yields a hidden path to write. When the block ends, the file is synced and renamed to `target`."""
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        _replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def _replace(partial: Path, target: Path) -> None:
    """Renames, and tries again for a while on Windows, which refuses while a reader has the target open."""
    for pause in (0.01, 0.05, 0.2, 0.5, 1, 2) if os.name == "nt" else ():
        with contextlib.suppress(PermissionError):
            partial.replace(target)
            return
        time.sleep(pause)
    partial.replace(target)


def sync_folder(folder: Path) -> None:
    """Makes the renames in a folder survive a power cut. Only POSIX can open a folder."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_atomically(target: Path, data: bytes) -> None:
    with atomic_path(target) as partial:
        partial.write_bytes(data)


@contextlib.contextmanager
def staged(files: Mapping[Path, bytes]) -> Iterator[None]:
    """Writes the files under hidden names. When the block ends, they take their own names, in order."""
    with contextlib.ExitStack() as stack:
        for target, data in reversed(list(files.items())):
            with stack.enter_context(atomic_path(target)).open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())  # So that the renames follow each other without a wait.
        yield


@contextlib.contextmanager
def reading(path: Path, error: type[InputError]) -> Iterator[None]:
    """Turns a failure to read `path`, or a file below `path`, into an `error` that names the file."""
    try:
        yield
    except OSError as cause:
        raise error(
            f"{cause.filename or path}: cannot be read ({cause.strerror}). Check the path."
        ) from cause
    except MemoryError:
        raise error(f"{path}: it does not fit in memory. Check that it is the right file.") from None


def read_text(path: Path, error: type[InputError], limit: int = _TEXT_LIMIT) -> str:
    """Reads UTF-8, with or without a byte-order mark. Any failure is raised as `error`."""
    with reading(path, error), path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise error(
            f"{path}: the file is over the limit of {limit >> 20} MiB. Check that it is the right one."
        )
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as cause:
        line = data.count(b"\n", 0, cause.start) + 1
        raise error(f"{path}: line {line} is not UTF-8 text. Save the file as UTF-8.") from cause
