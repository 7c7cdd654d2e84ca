import functools

import pytest

from relayrl_core.testing import EnvironmentSuite
from relayrl_env_envpool import EnvPoolConfig, build


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*precision lowered")
class TestEnvPool(EnvironmentSuite):
    @pytest.fixture
    def build_environment(self):
        return functools.partial(build, EnvPoolConfig(id="CartPole-v1", kwargs={"max_episode_steps": 20}))
