from hypothesis import given
from hypothesis import strategies as st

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


@given(st.lists(st.tuples(st.binary(max_size=1), st.binary(max_size=30))))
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
