import pytest

from relayrl_core.testing import EnvironmentSuite
from tests.parts import chosen


@pytest.mark.slow
class TestRslRl(EnvironmentSuite):
    steps = 8

    @pytest.fixture(params=[False, True], ids=["without_finals", "with_finals"])
    def build_environment(self, request):
        return chosen(
            "env", name="rsl_rl", id="tests.batched:Counter", kwargs={"finals": request.param}
        ).build
