import pytest

from benchmarks.soak import soak


@pytest.mark.slow
@pytest.mark.parametrize(("way", "kills"), [("zmq", 2), ("nats", 3), ("child", 2), ("http", 1)])
def test_every_covered_step_is_stored_once_whatever_is_killed(tmp_path, way, kills):
    found = soak(tmp_path, way, kills)
    assert found["covered"] > 0
    assert (found["lost"], found["wrong"], found["repeated"], found["left_in_queue"]) == (0, 0, 0, 0)
