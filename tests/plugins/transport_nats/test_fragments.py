import struct

import pytest
from hypothesis import given, strategies as st

from relayrl_transport_nats.fragments import Assembler, split


@given(st.lists(st.binary(min_size=1, max_size=60), max_size=4), st.integers(13, 40), st.data())
def test_lost_and_repeated_fragments_never_make_a_wrong_frame(frames, size, data):
    fragments = [fragment for number, frame in enumerate(frames) for fragment in split(frame, number, size)]
    assert all(len(fragment) <= size for fragment in fragments)
    assembler = Assembler(60, 1 << 20)
    for fragment in fragments:
        for _ in range(data.draw(st.integers(0, 2))):
            assert assembler.add(b"a", fragment, 0) in [None, *frames]
    assert [frame for fragment in fragments if (frame := assembler.add(b"a", fragment, 0))] == frames


# Noise alone would hardly ever start with a header that begins a frame.
FRAGMENTS = st.binary(max_size=30) | st.builds(
    lambda offset, total, data: struct.pack("<III", 0, offset, total) + data,
    st.sampled_from([0, 4]),
    st.sampled_from([4, 8, 12]),
    st.sampled_from([bytes(4), bytes(8), bytes(12)]),
)


@pytest.mark.slow
@given(st.lists(st.tuples(st.sampled_from([b"a", b"b", b"c", b"d"]), FRAGMENTS), min_size=10))
def test_any_bytes_stay_within_the_limits(messages):
    assembler = Assembler(8, 600)
    for sender, fragment in messages:
        assert len(assembler.add(sender, fragment, 0) or b"") <= 8
        assert 0 <= assembler.held <= 600


def test_some_of_too_many_frames_at_once_get_through():
    assembler, whole = Assembler(10_000, 30_000), 0
    for fragment in split(bytes(10_000), 1, 1000):
        for sender in range(20):
            whole += assembler.add(bytes([sender]), fragment, 0) is not None
            assert assembler.held <= 30_000
    assert whole == 2


def test_a_silent_senders_fragments_are_forgotten():
    assembler = Assembler(100, 10_000)
    assembler.add(b"a", next(split(bytes(100), 1, 50)), 0)
    assembler.expire(9)
    assert assembler.held
    assembler.expire(11)
    assert assembler.held == 0


def test_a_frame_of_one_byte_over_the_largest_is_dropped():
    for size, whole in [(100, [bytes(100)]), (101, [])]:
        assembler = Assembler(100, 10_000)
        added = [assembler.add(b"a", fragment, 0) for fragment in split(bytes(size), 1, 50)]
        assert (list(filter(None, added)), assembler.held) == (whole, 0)


def test_a_silent_senders_share_of_the_budget_goes_to_the_next_sender():
    assembler, (first, second) = Assembler(100, 400), split(bytes(100), 1, 70)
    assembler.add(b"silent", first, 0)
    assert [assembler.add(b"early", fragment, 9) for fragment in (first, second)] == [None, None]
    assert [assembler.add(b"late", fragment, 11) for fragment in (first, second)] == [None, bytes(100)]
