import contextlib
import gc
import os
import sys
import threading

import pytest

from relayrl_nets.weights.helper_thread import HelperThread
from tests.processes import wait_for


def test_the_helper_works_beside_the_caller_hands_back_errors_and_ends_with_its_owner():
    before, helper, meeting = (
        set(threading.enumerate()),
        HelperThread(wanted=True),
        threading.Barrier(2, timeout=30),
    )
    helper.share([meeting.wait], [meeting.wait])
    with pytest.raises(ZeroDivisionError):
        helper.share([meeting.wait], [meeting.wait, lambda: 1 / 0])
    (thread,) = (each for each in set(threading.enumerate()) - before if each.name == "relayrl-learner")
    del helper
    gc.collect()
    wait_for(lambda: not thread.is_alive(), 30)


@pytest.mark.parametrize("fails", [False, True])
def test_the_caller_gets_its_cores_back(fails):
    def cores():
        return os.sched_getaffinity(0) if sys.platform == "linux" else {0}

    helper, meeting, before, seen = HelperThread(wanted=True), threading.Barrier(2, timeout=30), cores(), []
    helper.share([meeting.wait], [meeting.wait])
    with contextlib.suppress(KeyError), helper.apart():
        helper.share([meeting.wait], [meeting.wait, lambda: seen.append(cores())])
        assert len(cores()) == 1 and (seen == [before - cores()] or len(before) == 1)
        if fails:
            raise KeyError
    assert cores() == before
