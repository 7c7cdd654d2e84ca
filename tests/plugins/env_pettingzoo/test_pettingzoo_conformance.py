import pytest

from relayrl_core.testing import EnvironmentSuite
from tests.parts import chosen


@pytest.mark.slow
class TestPettingZoo(EnvironmentSuite):
    @pytest.fixture(params=["Relay", "Guess", "Fenced"])
    def build_environment(self, request):
        return chosen("env", name="pettingzoo", id=f"tests.teams:{request.param}").build
