"""Decides who may use the routes."""

import hmac
import socket

from fastapi.responses import JSONResponse
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from relayrl_core import ConfigError, Secret, is_loopback
from relayrl_server_http.config import SAME_TOKENS, HttpConfig, host_name
from relayrl_server_http.routes import DOCS_FILES
from relayrl_server_http.steering import PAGE_FILES, PIN, STATUS

_WITHOUT_TOKEN = ("/healthz", "/docs", "/openapi.json", *PAGE_FILES)


class Tokens:
    """The callers' token and the operator's, each None if it is not set."""

    def __init__(self, config: HttpConfig) -> None:
        self.caller, self.admin = (
            None if each is None else (each.read() if isinstance(each, Secret) else each).encode()
            for each in (config.token, config.admin_token)
        )
        if self.admin and self.admin == self.caller:
            raise ConfigError(f"server.{SAME_TOKENS}.")


class Guard:
    """With a token, a request must have it. Without one, it must not come from another site's page.

    Such a page can send requests to any address, and they then carry its Origin. It can also point its own
    name at this machine (DNS rebinding) and read the answers, and the requests then carry that name as Host.

    Only the admin token sets a pin. It also opens the status, which on a public server is closed to callers.
    """

    def __init__(self, app: ASGIApp, config: HttpConfig, tokens: Tokens) -> None:
        self._app, self._token, self._admin_token = app, tokens.caller, tokens.admin
        self._hides_status = bool(tokens.admin and config.is_public)
        self._origins = config.allowed_origins
        self._any_host = "*" in config.allowed_hosts
        self._names = {config.host.lower(), *filter(None, map(host_name, config.allowed_hosts))}
        if not is_loopback(config.host):
            self._names.add(socket.gethostname().lower())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._check(scope) or self._app)(scope, receive, send)

    def _check(self, scope: Scope) -> JSONResponse | None:
        path = scope["path"]
        if path in (STATUS, PIN) and _has_token(scope, self._admin_token):
            return None
        if path == PIN:
            return self._refuse_pin(scope)
        if path == STATUS and self._hides_status:
            return _unauthorized("admin_token")
        if not self._token:
            return self._check_site(scope)
        if _has_token(scope, self._token) or path in _WITHOUT_TOKEN or path.startswith(f"{DOCS_FILES}/"):
            return None
        return _unauthorized("token")

    def _refuse_pin(self, scope: Scope) -> JSONResponse:
        if not self._admin_token:
            return JSONResponse({"detail": 'Pins are off. Set server.admin_token = { env = "NAME" }.'}, 403)
        if _has_token(scope, self._token):
            return JSONResponse(
                {"detail": "That is the callers' token. A pin needs server.admin_token."}, 403
            )
        return _unauthorized("admin_token")

    def _is_own(self, authority: str, scope: Scope) -> bool:
        """`scope["server"]` is the address that this connection came to, also if the server listens on all."""
        name = host_name(authority)
        return name is not None and (
            name in self._names or name == scope["server"][0].removeprefix("::ffff:") or is_loopback(name)
        )

    def _check_site(self, scope: Scope) -> JSONResponse | None:
        hosts = [value.decode("latin-1") for name, value in scope["headers"] if name == b"host"]
        if not self._any_host and not all(self._is_own(host, scope) for host in hosts):
            return _forbidden("Host is not a name of this server")
        headers = dict(scope["headers"])
        if b"origin" in headers:
            origin = headers[b"origin"].decode("latin-1")
            site, is_listed = origin.partition("://")[2], origin in self._origins or "*" in self._origins
            if not (is_listed or site in hosts or self._is_own(site, scope)):
                return _forbidden("Origin names another site", "allowed_origins")
        elif headers.get(b"sec-fetch-site") == b"cross-site" and scope["method"] not in ("GET", "HEAD"):
            return _forbidden("Sec-Fetch-Site says that another site sent this")
        return None


def allow_origins(app: ASGIApp, config: HttpConfig) -> ASGIApp:
    """Lets the listed sites' pages read the answers (CORS). A browser first asks leave, without the token."""
    if not config.allowed_origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=config.allowed_origins,
        allow_methods=("GET", "POST", "DELETE"),
        allow_headers=("Authorization", "Content-Type", "If-None-Match"),
        expose_headers=("ETag",),
    )


def _has_token(scope: Scope, token: bytes | None) -> bool:
    scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
    return token is not None and scheme.lower() == b"bearer" and hmac.compare_digest(given, token)


def _unauthorized(key: str) -> JSONResponse:
    detail = f"Send the header Authorization: Bearer TOKEN, with the server's {key}."
    return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})


def _forbidden(fault: str, key: str = "allowed_hosts") -> JSONResponse:
    remedy = f"If that name is yours, add it to server.{key}, or set server.token."
    return JSONResponse({"detail": f"The header {fault}. {remedy}"}, 403)
