import re
import subprocess
import sys

import pytest

from relayrl_core import train
from tests.processes import ROOT
from tests.tasks import small_run

pytestmark = pytest.mark.slow


def numbers(example, *arguments):
    command = [sys.executable, ROOT / "examples" / example, *arguments]
    return list(
        map(
            int,
            re.findall(r"\d+", subprocess.run(command, capture_output=True, text=True, check=True).stdout),
        )
    )


def test_the_swapped_model_plays_better():
    first, weak, second, strong = numbers("own_loop.py")
    assert (first, second) == (0, 1)
    assert strong > 2 * weak


def test_the_service_batches_its_players(tmp_path):
    episodes, requests, calls = numbers("async_service.py", train(small_run(), tmp_path).model)
    assert episodes == 50
    assert requests > 5 * calls
