"""The transport `nats`: clients and servers meet at a NATS broker."""

from relayrl_core import Context, Offer, Transport, hookimpl
from relayrl_transport_nats.config import NatsConfig

__all__: list[str] = []


def build(config: NatsConfig, context: Context) -> Transport:
    from relayrl_transport_nats.transport import NatsTransport

    return NatsTransport(config, context)


@hookimpl
def relayrl_transports() -> list[Offer]:
    return [Offer(name="nats", config=NatsConfig, build=build)]
