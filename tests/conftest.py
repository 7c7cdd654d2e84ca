import gc
import os
import shutil
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests import forks

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Each of hundreds of processes would compile RelayRL anew.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # Tests import torch themselves, and run side by side.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # The same for NumPy: its idle threads sleep at once.
os.environ.setdefault("WANDB_MODE", "offline")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-forks", action="store_true", help="start a new interpreter for every command")


def pytest_configure(config):
    # Other systems' libraries do not survive a fork.
    forks.enabled = sys.platform == "linux" and not config.getoption("--no-forks")


def pytest_collection_finish():
    gc.freeze()  # Each full collection would go through all that torch and the other libraries have loaded.


@pytest.fixture(scope="session", autouse=True)
def state_home(tmp_path_factory):
    """Keeps the tests, and the processes that they start, out of the user's own state directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(home := tmp_path_factory.mktemp("state")))
        yield home


@pytest.fixture(autouse=True)
def no_state_left(state_home):
    """To the state directory all tests are one program, so each would adopt what the last one's agents left."""
    yield
    shutil.rmtree(state_home / "relayrl" / "agents", ignore_errors=True)
