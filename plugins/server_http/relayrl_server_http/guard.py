"""Decides who may use the routes."""

import hmac
import re

from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from relayrl_core import is_loopback


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, insecure: bool) -> None:
        self._app, self._token, self._insecure = app, token and token.encode(), insecure

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["path"] in ("/healthz", "/docs", "/openapi.json")
        await ((not is_open and self._refusal(dict(scope["headers"]))) or self._app)(scope, receive, send)

    def _refusal(self, headers: dict[bytes, bytes]) -> JSONResponse | None:
        if self._token:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given, self._token):
                detail = "Send the header Authorization: Bearer TOKEN, with the server's token."
                return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        elif b"origin" in headers and not self._insecure:
            # Any page in a browser on this machine can reach loopback.
            host = re.fullmatch(r"https?://\[?(.*?)\]?(:\d+)?", headers[b"origin"].decode("latin-1"))
            if host is None or not is_loopback(host[1]):
                return JSONResponse(
                    {"detail": "The header Origin names another site. Set server.token."}, 403
                )
        return None
