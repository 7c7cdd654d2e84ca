"""The transport `zmq`: clients connect straight to a server, with no broker."""

from relayrl_core import Context, Offer, Transport, hookimpl
from relayrl_transport_zmq.config import ZmqConfig

__all__: list[str] = []


def build(config: ZmqConfig, context: Context) -> Transport:
    from relayrl_transport_zmq.transport import ZmqTransport

    return ZmqTransport(config, context)


@hookimpl
def relayrl_transports() -> list[Offer]:
    return [Offer(name="zmq", config=ZmqConfig, build=build)]
