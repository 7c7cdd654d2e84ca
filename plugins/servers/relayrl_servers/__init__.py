"""The servers behind `relayrl serve`."""

from typing import TYPE_CHECKING

import attrs

from relayrl_core import Context, Offer, hookimpl

if TYPE_CHECKING:  # `relayrl train` loads this module, and should not wait for the live part.
    from relayrl_core import Report, Server, ServerContext

__all__: list[str] = []


@attrs.frozen
class NoSettings:
    pass


class TrainingServer:
    def serve(self, context: "ServerContext") -> "Report":
        with context.listen("training") as endpoint:
            return context.train(endpoint)


def build_inference(config: NoSettings, context: Context) -> "Server":
    from relayrl_servers.inference import InferenceServer

    return InferenceServer()


@hookimpl
def relayrl_servers() -> list[Offer]:
    return [
        Offer("training", NoSettings, lambda *_: TrainingServer()),
        Offer("inference", NoSettings, build_inference),
    ]
