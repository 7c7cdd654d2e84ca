from hypothesis import given
from hypothesis import strategies as st

from relayrl_transport_nats.pieces import Joiner, split


@given(st.lists(st.binary(min_size=1, max_size=60), max_size=4), st.integers(13, 40), st.data())
def test_lost_and_repeated_pieces_never_make_a_wrong_frame(frames, size, data):
    pieces = [piece for number, frame in enumerate(frames) for piece in split(frame, number, size)]
    assert all(len(piece) <= size for piece in pieces)
    joiner = Joiner(60, 1 << 20)
    for piece in pieces:
        for _ in range(data.draw(st.integers(0, 2))):
            assert joiner.add(b"a", piece, 0) in [None, *frames]
    assert [frame for piece in pieces if (frame := joiner.add(b"a", piece, 0))] == frames


@given(st.lists(st.tuples(st.binary(max_size=1), st.binary(max_size=30))))
def test_any_bytes_stay_within_the_limits(messages):
    joiner = Joiner(8, 600)
    for sender, piece in messages:
        assert len(joiner.add(sender, piece, 0) or b"") <= 8
        assert 0 <= joiner.held <= 600


def test_some_of_too_many_frames_at_once_get_through():
    joiner, whole = Joiner(10_000, 30_000), 0
    for piece in split(bytes(10_000), 1, 1000):
        for sender in range(20):
            whole += joiner.add(bytes([sender]), piece, 0) is not None
            assert joiner.held <= 30_000
    assert whole == 2


def test_a_silent_senders_pieces_are_forgotten():
    joiner = Joiner(100, 10_000)
    joiner.add(b"a", next(split(bytes(100), 1, 50)), 0)
    joiner.expire(9)
    assert joiner.held
    joiner.expire(11)
    assert joiner.held == 0
