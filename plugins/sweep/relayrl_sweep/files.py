"""Reads and writes a sweep's own files, and says what to do when one is damaged or the disk is full."""

import contextlib
import errno
import json
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from relayrl_core import InputError, RelayError, atomic_path

STUDY = "study.sqlite"
_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


def damaged(file: Path, remedy: str) -> InputError:
    return InputError(f"{file} is cut short or damaged. {remedy}")


def damaged_study(folder: Path) -> InputError:
    return damaged(
        folder / STUDY, f"Restore a copy, or delete it and {folder / 'trials'} to search again with --resume."
    )


def unusable(file: Path | str, reason: object) -> RelayError:
    return RelayError(
        f"{file} cannot be used ({reason}). Make room on its disk, or mend its permissions, and continue "
        "with --resume."
    )


def check_room(folder: Path, error: str) -> None:
    """Raises if the run in `folder` failed for want of room, which says nothing of its settings."""
    for reason in _NO_ROOM:
        if reason in error:
            raise unusable(folder, reason)


def read_table(file: Path, remedy: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(table := json.loads(file.read_bytes()), dict):
            return table
    raise damaged(file, remedy)


def write(file: Path, text: str) -> None:
    try:
        with atomic_path(file) as partial:
            partial.write_bytes(text.encode())
    except OSError as cause:
        raise unusable(file, cause.strerror) from cause


@contextlib.contextmanager
def explaining_failures(folder: Path) -> Iterator[None]:
    try:
        yield
    except RelayError:
        raise
    except Exception as cause:
        if isinstance(cause, OSError) and cause.filename:
            raise unusable(cause.filename, cause.strerror) from cause
        # SQLAlchemy and Optuna each wrap SQLite's error in one of their own.
        inner: BaseException | None = cause
        while inner is not None and not isinstance(inner, sqlite3.Error):
            inner = inner.__cause__ or inner.__context__
        if inner is None:
            raise
        if isinstance(inner, sqlite3.OperationalError):
            raise unusable(folder / STUDY, inner) from cause
        raise damaged_study(folder) from cause
