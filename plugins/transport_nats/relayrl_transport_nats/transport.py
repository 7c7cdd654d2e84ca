"""Chooses the broker, and opens endpoints."""

from relayrl_core import ConfigError, Context, Endpoint, Service, is_loopback
from relayrl_transport_nats.access import access_options
from relayrl_transport_nats.broker import Broker
from relayrl_transport_nats.config import NatsConfig, host_of
from relayrl_transport_nats.endpoint import NatsEndpoint
from relayrl_transport_nats.sides import ClientSide, ServerSide, Side


class NatsTransport:
    def __init__(self, config: NatsConfig, context: Context) -> None:
        self._config, self._context = config, context
        self._budget = max(config.buffer_megabytes << 20, 4 * context.frame_limit)

    def listen(self, service: Service) -> Endpoint:
        broker = self._broker(service, serving=True)
        return self._open(broker, ServerSide(broker, self._config.subject, service, self._budget))

    def connect(self, service: Service) -> Endpoint:
        broker = self._broker(service, serving=False)
        return self._open(broker, ClientSide(broker, self._config.subject, service))

    def _broker(self, service: Service, *, serving: bool) -> Broker:
        config = self._config
        key, address = "transport.address", config.address
        if service == "inference" and config.inference_address:
            key, address = "transport.inference_address", config.inference_address
        exposed = serving and not is_loopback(host_of(address)) and not config.insecure
        if exposed and not config.authenticates:
            raise ConfigError(
                f"{key} is {address}, which is beyond loopback, and anyone who reaches it would be let in. "
                "Set transport.token, transport.user and transport.password, transport.credentials or "
                "transport.tls_certificate; or transport.insecure = true."
            )
        return Broker(address, key, access_options(config, address), needs_authentication=exposed)

    def _open(self, broker: Broker, side: Side) -> Endpoint:
        largest, seconds = 2 * self._context.frame_limit, self._context.connect_seconds
        return NatsEndpoint(broker, side, largest=largest, budget=self._budget, seconds=seconds)
