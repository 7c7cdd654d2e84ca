"""The servers behind `relayrl serve`."""

import attrs

from relayrl_core import Offer, Report, ServerContext, hookimpl
from relayrl_servers.inference import InferenceServer

__all__: list[str] = []


@attrs.frozen
class NoSettings:
    pass


class TrainingServer:
    def serve(self, context: ServerContext) -> Report:
        with context.listen("training") as endpoint:
            return context.train(endpoint)


@hookimpl
def relayrl_servers() -> list[Offer]:
    return [
        Offer("training", NoSettings, lambda *_: TrainingServer()),
        Offer("inference", NoSettings, lambda *_: InferenceServer()),
    ]
