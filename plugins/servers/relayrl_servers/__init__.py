"""The servers behind `relayrl serve`."""

from typing import TYPE_CHECKING

from relayrl_core import Context, Offer, hookimpl

if TYPE_CHECKING:  # `relayrl train` loads this module, and should not wait for the live part.
    from relayrl_core import Report, Server, ServerContext

__all__: list[str] = []


class TrainingServer:
    def serve(self, context: "ServerContext") -> "Report":
        with context.listen("training") as endpoint:
            return context.train(endpoint)


def build_inference(_: object, context: Context) -> "Server":
    from relayrl_servers.inference import InferenceServer

    return InferenceServer()


@hookimpl
def relayrl_servers() -> list[Offer]:
    return [
        Offer("training", None, lambda *_: TrainingServer()),
        Offer("inference", None, build_inference),
    ]
