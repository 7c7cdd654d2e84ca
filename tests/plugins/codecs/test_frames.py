import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zstandard
from hypothesis import given, strategies as st

from relayrl_codecs.compression import Lz4, Zstd
from relayrl_codecs.encryption import Encrypt
from relayrl_codecs.integrity import Checksum
from relayrl_core import ConfigError, FrameError, InputError, Message, Wire, check_config, read_document

CODECS = {"lz4": Lz4(), "zstd": Zstd(3), "checksum": Checksum(), "encrypt": Encrypt(bytes(32))}
MESSAGE = Message(
    "batch",
    {"number": 1},
    {name: np.linspace(0, 1, 40, dtype=np.float32).reshape(10, 4) for name in ("observations", "rewards")},
)


def wire(*tables):
    config = check_config(read_document({"codecs": list(tables)}))
    return Wire.of(config)


@pytest.fixture
def encrypt(tmp_path):
    (tmp_path / "key").write_text("5a" * 32 + "\n")
    return {"name": "encrypt", "key": {"file": str(tmp_path / "key")}}


@pytest.mark.parametrize("name", CODECS)
@given(st.binary(max_size=300), st.integers(0, 50), st.sampled_from([bytes, bytearray, memoryview]))
def test_bytes_come_back_unchanged(name, piece, repeats, kind):
    codec, data = CODECS[name], piece * repeats
    assert bytes(codec.decode(kind(codec.encode(kind(data))), len(data))) == data


@pytest.mark.parametrize("name", CODECS)
@given(st.binary(max_size=60), st.integers(0, 200))
def test_damage_is_refused_or_stays_within_the_limit(name, junk, cut):
    codec = CODECS[name]
    try:
        assert len(codec.decode(bytes(codec.encode(bytes(range(50)) * 2))[:cut] + junk, 1000)) <= 1000
    except InputError as refusal:
        assert "the frame" in str(refusal)


@pytest.mark.parametrize("name", CODECS)
def test_threads_share_a_codec(name):
    codec, frames = CODECS[name], [np.random.default_rng(n).bytes(999) * 300 for n in range(32)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda data: bytes(codec.decode(codec.encode(data), 1 << 20)), frames)) == frames


def test_the_checksum_is_blake3():
    assert Checksum().encode(b"").hex() == "af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262"


def test_a_higher_zstd_level_is_smaller():
    text = Message("batch", {"text": " ".join(str(n * n % 997) for n in range(3000))})
    fast, small = (len(wire({"name": "zstd", "level": level}).encode(text)) for level in (-7, 19))
    assert small < 0.8 * fast


def test_the_order_of_listing_does_not_matter(encrypt):
    tables = [encrypt, {"name": "checksum"}, {"name": "zstd"}, {"name": "quantize"}]
    receiver = wire(*tables)
    for order in itertools.permutations(tables):
        sender = wire(*order)
        arrays = receiver.decode(sender.encode(MESSAGE)).arrays
        np.testing.assert_array_equal(arrays["observations"], MESSAGE.arrays["observations"].astype("f2"))
        np.testing.assert_array_equal(arrays["rewards"], MESSAGE.arrays["rewards"])
        # Ciphertext would not shrink.
        assert len(sender.encode(Message("batch", {}, {"zeros": np.zeros(10_000)}))) < 300


def test_two_compressors_are_refused():
    with pytest.raises(ConfigError, match='"zstd" does the job of "lz4"'):
        wire({"name": "lz4"}, {"name": "zstd"})


@pytest.mark.parametrize("name", ["checksum", "encrypt"])
def test_every_changed_bit_and_every_cut_is_refused(name, encrypt):
    link = wire(encrypt if name == "encrypt" else {"name": name})
    frame = link.encode(MESSAGE)
    for place, bit in itertools.product(range(len(frame)), range(8)):
        with pytest.raises(FrameError):
            link.decode(frame[:place] + bytes([frame[place] ^ 1 << bit]) + frame[place + 1 :])
    for place in range(len(frame)):
        with pytest.raises(FrameError):
            link.decode(frame[:place])


@pytest.mark.slow
def test_no_key_stream_repeats_across_restarts_forks_and_senders():
    # The ciphertext of zeros is the key stream, which repeats exactly when a key and nonce do.
    script = """
import os
from relayrl_codecs.encryption import Encrypt
used = Encrypt(bytes(32))
used.encode(b"")
child = os.fork()
for codec in (used, Encrypt(bytes(32))) * 100:
    os.write(1, codec.encode(bytes(16))[-32:-16])
if child:
    os.wait()
"""
    streams = b"".join(subprocess.check_output([sys.executable, "-c", script], timeout=60) for _ in range(2))
    assert len({streams[i : i + 16] for i in range(0, len(streams), 16)}) == 800


@pytest.mark.parametrize("text", ["hunter2-hunter2", "ab" * 31, "zz" * 32])
def test_a_bad_key_is_refused_without_being_shown(text, monkeypatch):
    monkeypatch.setenv("LINK_KEY", text)
    with pytest.raises(ConfigError, match="LINK_KEY, is not 64 hexadecimal digits") as caught:
        wire({"name": "encrypt", "key": {"env": "LINK_KEY"}})
    assert text not in str(caught.value)


def zstd_zeros(size, stated):
    stream = zstandard.ZstdCompressor(level=1).compressobj(size if stated else -1)
    return b"".join([stream.compress(bytes(1 << 20)) for _ in range(size >> 20)]) + stream.flush()


def lz4_zeros(size, stated):
    """One literal, one long match, and the five literals that must end a block."""
    full, rest = divmod(size - 25, 255)
    return stated.to_bytes(4, "little") + b"\x1f\0\1\0" + b"\xff" * full + bytes([rest]) + b"\x50" + bytes(5)


def test_the_oversized_frames_are_otherwise_sound():
    assert Lz4().decode(lz4_zeros(1 << 20, 1 << 20), 1 << 20) == bytes(1 << 20)
    assert Zstd(3).decode(zstd_zeros(1 << 20, True), 1 << 20) == bytes(1 << 20)


@pytest.mark.slow
def test_a_frame_that_would_inflate_past_the_limit_is_refused_under_a_memory_cap(tmp_path):
    size = 1 << 29
    honest = zstd_zeros(size, True)
    bodies = {
        "0.lz4": lz4_zeros(size, size),
        "1.zstd": honest,
        "2.zstd": zstd_zeros(size, False),
        "3.lz4": lz4_zeros(size, 1000),
        "4.zstd": honest.replace(size.to_bytes(4, "little"), (1000).to_bytes(4, "little"), 1),
    }
    for file, body in bodies.items():
        (tmp_path / file).write_bytes(
            wire({"name": file[2:]}).encode(MESSAGE)[: 8 if "lz4" in file else 16] + body
        )
    script = """
import pathlib, resource, sys
from relayrl_core import check_config
from relayrl_core import read_document
from relayrl_core import FrameError
from relayrl_core import Wire
wires = {n: Wire(check_config(read_document({"codecs": [{"name": n}]})).choices["codecs"]) for n in ("lz4", "zstd")}
cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (48 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for file in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        wires[file.suffix[1:]].decode(file.read_bytes())
    except FrameError as refusal:
        print(refusal)
"""
    lines = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path], text=True, timeout=60
    ).splitlines()
    reasons = ["536,870,912 bytes, over the limit"] * 2 + ["does not state"] + ["damaged"] * 2
    for line, reason in zip(lines, reasons, strict=True):
        assert reason in line
