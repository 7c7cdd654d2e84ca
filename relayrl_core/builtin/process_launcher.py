"""The launcher `process`: collectors as child processes on this machine."""

import attrs

from relayrl_core.plugins.transport import Endpoint
from relayrl_core.processes.children import Children


@attrs.frozen
class ProcessConfig:
    pass


class ProcessLauncher:
    def launch(self, job: bytes, count: int) -> Endpoint:
        return Children("relayrl_core.acting.collector_process", [job] * count, "collector")
