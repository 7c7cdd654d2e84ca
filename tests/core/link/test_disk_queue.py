"""A queue that was left behind, on a disk that is full or has damaged it."""

import contextlib
import resource
import signal

import numpy as np
import pytest

from relayrl_core import LOCAL_WIRE, Message
from relayrl_core.builtin.live.link.disk_queue import DiskQueue
from relayrl_core.builtin.live.link.outbox import Outbox
from relayrl_core.builtin.live.link.queue_file import QueueFile
from tests.processes import wait_for


def leave(folder):
    """Twenty frames, each of about a page and filled with its own number."""
    file = QueueFile(folder / "left.queue", "{}")
    for number in range(1, 21):
        file.add(LOCAL_WIRE.encode(Message("batch", {}, {"n": np.full(3000, number, np.uint8)})), 1)
    file.close()
    return file.path


@contextlib.contextmanager
def adopting(folder):
    queue, sent = DiskQueue(folder, {}, Outbox(), None), Outbox()
    with contextlib.closing(queue):
        yield queue, sent


@pytest.mark.parametrize("part", ["frame", "page"])
def test_a_damaged_record_is_named_and_the_others_are_delivered(tmp_path, caplog, part):
    data = bytearray((path := leave(tmp_path)).read_bytes())
    at = data.index(bytes([7]) * 3000)
    at = at + 1000 if part == "frame" else at - at % 4096
    data[at : at + 3] = bytes(3)
    path.write_bytes(data)
    with adopting(tmp_path) as (queue, sent):
        queue.start(sent, sent.put)
        messages = [queue.read(iter([stored]))[0] for stored in sent.peek()]
        sent.acknowledge(len(sent))
    assert [m.arrays["n"][0] for m in messages if "n" in m.arrays] == [n for n in range(1, 21) if n != 7]
    assert "left.queue" in caplog.text and "damaged" in caplog.text
    assert not list(tmp_path.iterdir())


def test_a_queue_is_adopted_once_the_disk_has_room_again(tmp_path):
    leave(tmp_path)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with adopting(tmp_path) as (queue, sent):
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        try:
            queue.start(sent, sent.put)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
        wait_for(lambda: len(sent) == 20, 10)
