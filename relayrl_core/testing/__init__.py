"""Conformance suites for plugins. They need pytest, which nothing else in the core imports."""

import pytest

# Makes a failed assertion show its values. This call must come before the imports.
pytest.register_assert_rewrite(
    *(f"{__name__}.{kind}" for kind in ("algorithm", "backend", "environment", "sink", "transport"))
)

from relayrl_core.testing.algorithm import AlgorithmSuite  # noqa: E402
from relayrl_core.testing.backend import BackendSuite  # noqa: E402
from relayrl_core.testing.environment import EnvironmentSuite  # noqa: E402
from relayrl_core.testing.sink import SinkSuite  # noqa: E402
from relayrl_core.testing.transport import TransportSuite  # noqa: E402

__all__ = ["AlgorithmSuite", "BackendSuite", "EnvironmentSuite", "SinkSuite", "TransportSuite"]
