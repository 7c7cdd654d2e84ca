"""Child processes behind the `Endpoint` protocol, with frames over their standard input and output.

A pipe closes when the process at its other end dies, however it dies, so no child outlives its parent.
"""

import contextlib
import json
import logging
import os
import pkgutil
import queue
import signal
import struct
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from typing import IO

from relayrl_core import Bytes, ConfigError, InputError, RelayError, explain
from relayrl_core.builtin.processes.forks import after_fork
from relayrl_core.builtin.processes.inbox import Inbox

_PREFIX = struct.Struct("<Q?")  # The frame's length, and whether the frame is the child's fatal error.
_MAIN = f"from {__name__} import child_main; child_main()"
_MOST_DEATHS, _WITHIN_SECONDS, _LONGEST_PAUSE = 5, 120.0, 30.0
_ASKED_TO_STOP = (130, -signal.SIGTERM)
"""How a child ends when a supervisor, such as systemd, sends SIGTERM to every process of a service."""
_log = logging.getLogger("relayrl")


class ParentGone(RelayError):
    """The parent has closed the pipe, or died."""


def _frames(pipe: IO[bytes]) -> Iterator[tuple[bytes, bool]]:
    while len(prefix := pipe.read(_PREFIX.size)) == _PREFIX.size:
        length, last = _PREFIX.unpack(prefix)
        if len(frame := pipe.read(length)) == length:
            yield frame, last


def _write(pipe: IO[bytes], frame: Bytes, last: bool = False) -> None:
    # A failed write is ignored, since the thread that reads from this peer will notice that the peer is gone.
    with contextlib.suppress(OSError, ValueError):
        pipe.write(_PREFIX.pack(len(frame), last))
        pipe.write(frame)
        pipe.flush()


class _Child:
    def __init__(self, arguments: list[str], job: bytes) -> None:
        # -P keeps the working directory from shadowing modules; the child gets the parent's own path.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _MAIN, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(entry or "." for entry in sys.path)},
            start_new_session=True,  # Ctrl-C is for the parent, which then ends its children in good order.
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # The same, on Windows.
        )
        after_fork(self._close_input_in_fork)
        self.unsent: queue.SimpleQueue[Bytes | None] = queue.SimpleQueue()
        self.unsent.put(job)
        threading.Thread(target=self._feed, name="relayrl-pipe", daemon=True).start()

    def _close_input_in_fork(self) -> None:
        """Closes a fork's copy of the child's input. Otherwise the child would not notice when its parent ends."""
        if (pipe := self.process.stdin) is not None and not pipe.closed:
            os.dup2(nowhere := os.open(os.devnull, os.O_WRONLY), pipe.fileno(), inheritable=False)
            os.close(nowhere)

    def _feed(self) -> None:
        assert self.process.stdin is not None
        while (frame := self.unsent.get()) is not None:
            _write(self.process.stdin, frame)
        with contextlib.suppress(OSError):
            self.process.stdin.close()


class Children:
    """Keeps one process running for each job. A process that is killed is replaced; one that raises is not.

    `work` is "module:function", which takes the job and an `Endpoint` to the parent. Once the parent is gone, a child
    has `seconds_to_end` to finish. Without `replace`, any end before `close` is a failure. Several deaths in a row
    are a failure too, unless `persist` is set: then each new start waits longer.
    """

    def __init__(
        self,
        work: str,
        jobs: list[bytes],
        role: str,
        seconds_to_end: float = 5.0,
        replace: bool = True,
        persist: bool = False,
    ) -> None:
        self._persist, self._closed = persist, threading.Event()
        self._arguments, self._seconds_to_end = [work, str(seconds_to_end)], seconds_to_end
        self._jobs, self._role, self._replace = jobs, role, replace
        self._inbox, self._lock = Inbox(), threading.Lock()
        self._closing_error: RelayError | None = None
        self._children = [_Child(self._arguments, job) for job in jobs]
        self._watchers = [
            threading.Thread(target=self._watch, args=(i,), daemon=True) for i in range(len(jobs))
        ]
        for watcher in self._watchers:
            watcher.start()
        self.receive, self.wake = self._inbox.receive, self._inbox.wake

    def _watch(self, index: int) -> None:
        deaths: list[float] = []
        while True:
            child, failure = self._children[index], None
            assert child.process.stdout is not None
            with child.process.stdout as pipe:
                for frame, last in _frames(pipe):
                    if last:
                        is_input, text, whole = json.loads(frame)
                        failure = (ConfigError if is_input else RelayError)(
                            f"The {self._role} stopped: {text}"
                        )
                        failure.__cause__ = RuntimeError(f"In the {self._role}:\n{whole}")
                        break
                    self._inbox.put(frame, b"%d" % index)
            status = child.process.wait()
            child.unsent.put(None)
            now = time.monotonic()
            deaths = [when for when in deaths if now - when < _WITHIN_SECONDS] + [now]
            if self._persist and status and not failure and len(deaths) > 2:
                pause = min(2.0 ** min(len(deaths) - 4, 5), _LONGEST_PAUSE)
                _log.warning(
                    "The %s has died %d times, so its next start waits %g s.", self._role, len(deaths), pause
                )
                if self._closed.wait(pause):
                    return
            with self._lock:
                closed = self._closed.is_set()
                if closed and status in _ASKED_TO_STOP:
                    status = 0
                spent = status and (closed or (len(deaths) >= _MOST_DEATHS and not self._persist))
                if not failure and (spent or not (self._replace or closed)):
                    failure = self._death(status)
                if failure is not None:
                    self._closing_error = failure if closed else None
                    self._inbox.fail(failure)
                if failure is not None or not status or closed:
                    return
                _log.warning("The %s died with exit status %d, and is replaced.", self._role, status)
                self._children[index] = _Child(self._arguments, self._jobs[index])

    def _death(self, status: int) -> RelayError:
        return RelayError(f"The {self._role} died with exit status {status}, and is not replaced.")

    def notice_deaths(self) -> None:
        """Makes `receive` raise for a dead child whose pipe is held open by one of the child's own forks."""
        for child, watcher in zip(self._children, self._watchers, strict=True):
            if (status := child.process.poll()) is not None:
                watcher.join(1.0)  # If the child sent an error, that error must come first.
                self._inbox.fail(self._death(status))

    def send(self, frame: Bytes, peer: bytes = b"") -> None:
        child = self._children[int(peer or 0)]
        if child.process.returncode is None:
            child.unsent.put(frame)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
        for child in self._children:
            child.unsent.put(None)
        deadline = time.monotonic() + self._seconds_to_end
        for child, watcher in zip(self._children, self._watchers, strict=True):
            watcher.join(max(deadline - time.monotonic(), 0))
            child.process.kill()
            child.process.wait()

    def raise_closing_error(self) -> None:
        """Raises what a child failed with while it was being closed."""
        if self._closing_error is not None:
            raise self._closing_error


class _Parent:
    def __init__(self, reading: IO[bytes], writing: IO[bytes], seconds_to_end: float) -> None:
        self._inbox, self._writing = Inbox(), writing
        self.receive, self.wake = self._inbox.receive, self._inbox.wake
        threading.Thread(target=self._read, args=(reading, seconds_to_end), daemon=True).start()

    def _read(self, pipe: IO[bytes], seconds_to_end: float) -> None:
        for frame, _ in _frames(pipe):
            self._inbox.put(frame)
        self._inbox.fail(ParentGone("The parent process is gone."))
        time.sleep(seconds_to_end)
        os._exit(1)

    def send(self, frame: Bytes, peer: bytes = b"") -> None:
        _write(self._writing, frame)

    def close(self) -> None:
        """The pipes close with the process."""


def child_main() -> None:
    """The main function of a process that `Children` starts."""
    reading, writing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Environments read and print as they please, and must not touch the frames.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    logging.basicConfig(format="%(message)s")
    parent, status = _Parent(reading, writing, float(sys.argv.pop())), 0
    try:
        job = parent.receive(threading.TIMEOUT_MAX)
        assert job is not None
        pkgutil.resolve_name(sys.argv.pop())(bytes(job[1]), parent)
    except ParentGone:
        pass
    except KeyboardInterrupt:
        status = 130
    except (Exception, SystemExit) as cause:
        whole = traceback.format_exc()
        words = [isinstance(cause, InputError), explain(cause, besides=ParentGone) or whole, whole]
        _write(writing, json.dumps(words).encode(), last=True)
        status = 1
    sys.stdout.flush()
    os._exit(status)  # An orderly exit would wait for the thread that is reading the pipe.
