"""Chooses addresses and keys, and opens endpoints."""

import errno

import zmq

from relayrl_core import ConfigError, Context, Endpoint, RelayError, Service, is_loopback
from relayrl_transport_zmq.client import ClientEndpoint
from relayrl_transport_zmq.config import Address, ZmqConfig
from relayrl_transport_zmq.curve import ClientKeys, ServerKeys
from relayrl_transport_zmq.server import ServerEndpoint


class ZmqTransport:
    def __init__(self, config: ZmqConfig, context: Context) -> None:
        self._config = config
        self._largest = 2 * context.frame_limit
        self._patience = min(3.0, context.connect_seconds / 2)

    def _address(self, service: Service) -> tuple[str, Address]:
        if service == "inference" and self._config.inference_address:
            return "transport.inference_address", Address.parse(self._config.inference_address)
        return "transport.address", Address.parse(self._config.address)

    def listen(self, service: Service) -> Endpoint:
        key, address = self._address(service)
        keys = ServerKeys.read(self._config)
        if keys is None and not is_loopback(address.host) and not self._config.insecure:
            raise ConfigError(
                f"{key} is {address}, which is beyond loopback, and anyone who reaches it would be let in. "
                "Set transport.server_secret_key and transport.allowed_clients (see `relayrl keys`), "
                "or transport.insecure = true."
            )
        try:
            return ServerEndpoint(address, keys, self._largest)
        except (zmq.ZMQError, OSError) as cause:
            if cause.errno != errno.EADDRINUSE:
                raise RelayError(
                    f"Cannot listen at {address}: {cause.strerror}. Set {key} to an address of this machine."
                ) from cause
            remedy = f"Stop what listens there, or change {key}."
            if not self._config.inference_address:
                remedy += " To run a training and an inference server, set transport.inference_address."
            raise RelayError(f"Cannot listen at {address}: the address is in use. {remedy}") from cause

    def connect(self, service: Service) -> Endpoint:
        key, address = self._address(service)
        keys = ClientKeys.read(self._config)
        try:
            return ClientEndpoint(address.to_dial(), keys, self._largest, self._patience)
        except zmq.ZMQError as cause:
            raise RelayError(f"Cannot connect to {address}: {cause.strerror}. Check {key}.") from cause

    def make_key_pair(self) -> tuple[str, str]:
        """A public key and its secret key, for `relayrl keys pair`."""
        public, secret = zmq.curve_keypair()
        return public.decode(), secret.decode()
