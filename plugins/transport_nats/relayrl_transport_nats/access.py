"""Turns the config's secrets and certificates into options for nats-py."""

import base64
import re
import ssl
from typing import Any

from relayrl_core import ConfigError, Secret
from relayrl_transport_nats.config import NatsConfig


def access_options(config: NatsConfig, address: str) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if config.token:
        options["token"] = config.token.read()
    if config.password:
        options |= {"user": config.user, "password": config.password.read()}
    if config.credentials:
        options |= _signer(config.credentials)
    if address.startswith("tls://") or config.tls_ca or config.tls_certificate or config.tls_handshake_first:
        options |= {"tls": _tls(config), "tls_handshake_first": config.tls_handshake_first}
    return options


def _signer(credentials: Secret) -> dict[str, Any]:
    import nkeys  # type: ignore[import-untyped]

    text = credentials.read()
    token = re.search(r"BEGIN NATS USER JWT-+\s+(\S+)", text)
    seed = re.search(r"BEGIN USER NKEY SEED-+\s+(S[A-Z2-7]{57})\s", text)
    problem = ConfigError(
        f"transport.credentials: {credentials} does not hold a user's JWT and seed. "
        "Give a .creds file, as `nsc generate creds` writes."
    )
    if not token or not seed:
        raise problem
    try:
        pair = nkeys.from_seed(bytearray(seed[1].encode()))
    except (nkeys.NkeysError, ValueError):
        raise problem from None
    return {
        "user_jwt_cb": token[1].encode,
        "signature_cb": lambda nonce: base64.b64encode(pair.sign(nonce.encode())),
    }


def _tls(config: NatsConfig) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=config.tls_ca)
    except OSError as cause:
        raise ConfigError(
            f"transport.tls_ca: cannot use {config.tls_ca}: {cause.strerror}. Give certificates in PEM."
        ) from cause
    if config.tls_certificate and config.tls_key:
        try:
            # With no password given, OpenSSL would ask for one at the terminal.
            context.load_cert_chain(config.tls_certificate, config.tls_key.file, password="")
        except OSError as cause:
            raise ConfigError(
                f"transport.tls_certificate: cannot use {config.tls_certificate} with {config.tls_key}: "
                f"{cause.strerror}. Give a certificate and its unencrypted key, in PEM."
            ) from cause
    return context
