import pytest

from relayrl_core import Import
from relayrl_core.testing import EnvironmentSuite
from relayrl_env_pettingzoo import build
from relayrl_env_pettingzoo.config import PettingZooConfig


class TestPettingZoo(EnvironmentSuite):
    @pytest.fixture(params=["Relay", "Guess", "Fenced"])
    def build_environment(self, request):
        return lambda context: build(PettingZooConfig(id=Import("tests.teams", request.param)), context)
