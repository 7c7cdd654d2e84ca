"""What an operator uses: the status, its page, pins, and the count of refusals."""

import json
from collections.abc import Awaitable
from importlib import resources
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from relayrl_core import InputError, ServedAgent
from relayrl_server_http import bodies

STATUS, PIN = "/v1/status", "/v1/pin"
PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page/status.css": ("status.css", "text/css"),
    "/page/status.mjs": ("status.mjs", "text/javascript"),
    "/page/plot.mjs": ("plot.mjs", "text/javascript"),
}
"""By path, each file's name and type. They hold no figures: the page's script asks for those, with the token."""
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class Steering:
    def __init__(self, agent: ServedAgent) -> None:
        self._agent = agent

    async def pin(self, body: bodies.Pin) -> dict[str, Any] | None:
        return self._agent.set_pin(body.steps, body.share)

    async def unpin(self, body: bodies.Body) -> None:
        self._agent.set_pin(None)

    async def status(self, seconds: float = 600) -> Response:
        try:
            status = self._agent.status(seconds)
        except InputError as cause:
            raise HTTPException(422, str(cause)) from cause
        # Escaping all but ASCII also gets half of a surrogate pair through, which a Python agent's tag may hold.
        return Response(json.dumps(status), 200, {"Cache-Control": "no-store"}, "application/json")


def add_page(app: FastAPI) -> None:
    async def send_file(request: Request) -> Response:
        name, kind = PAGE_FILES[request.scope["path"]]
        data = resources.files(__package__).joinpath("page", name).read_bytes()
        return Response(data, 200, _PAGE_HEADERS, kind)

    for path in PAGE_FILES:
        app.add_route(path, send_file, include_in_schema=False)


def count_refusals(app: ASGIApp, agent: ServedAgent) -> ASGIApp:
    """Counts the callers' requests that get an error, by its status. The operator's own are left out."""

    async def counting(scope: Scope, receive: Receive, send: Send) -> None:
        def send_and_count(message: Message) -> Awaitable[None]:
            if message.get("status", 0) >= 400 and path.startswith("/v1/") and path not in (STATUS, PIN):
                agent.count_refusal(str(message["status"]))
            return send(message)

        path = scope["path"]
        await app(scope, receive, send_and_count)

    return counting
