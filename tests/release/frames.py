"""Reads and writes frames without codecs as docs/formats.md describes them, with none of the link's code."""

import contextlib
import json
import math
import struct

import numpy as np

from relayrl_core import Context
from tests.release.stored import offer


def _start(version):
    return b"RRL" + bytes([version, 0, 0, 0, 0])


def _padded(data):
    return data + bytes(-len(data) % 8)


def write_frame(kind, fields, arrays):
    table = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    header = "\n".join(json.dumps(line, separators=(",", ":")) for line in ([kind, fields], table)).encode()
    parts = [struct.pack("<I", len(header)) + header, *(array.tobytes() for array in arrays.values())]
    return _start(2 if "decisions" in fields else 1) + b"".join(map(_padded, parts))


def read_frame(frame):
    frame = bytes(frame)
    assert frame[:8] in (_start(1), _start(2)), "the frame is of a newer version, or has codecs"
    (length,) = struct.unpack_from("<I", frame, 8)
    (kind, fields), table = map(json.loads, frame[12 : 12 + length].split(b"\n"))
    arrays, offset = {}, 12 + length
    for name, dtype, shape in table:
        offset += -offset % 8
        arrays[name] = np.frombuffer(frame, dtype, math.prod(shape), offset).reshape(shape)
        offset += arrays[name].nbytes
    return {"kind": kind, "fields": fields, "arrays": arrays}


def open_endpoint(side, service, address):
    """`side` is "listen" or "connect"."""
    zmq = offer("transport", "zmq")
    return contextlib.closing(getattr(zmq.build(zmq.config(address=address), Context()), side)(service))
