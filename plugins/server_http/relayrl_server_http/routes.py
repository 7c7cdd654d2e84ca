"""The routes, and their OpenAPI description, which includes this model's spaces."""

import re
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import pydantic
from fastapi import HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from relayrl_core import InputError, RelayError
from relayrl_server_http import bodies
from relayrl_server_http.local_clients import LONGEST_WAIT, LocalClients
from relayrl_server_http.service import Answer, Service
from relayrl_server_http.steering import PIN, STATUS, Steering, add_page

DOCS_FILES = "/docs/files"
_OWN_FILES_ONLY = (
    b"content-security-policy",
    b"default-src 'self' 'unsafe-inline' data: blob:; form-action 'self'; frame-ancestors 'none'",
)
"""The token is typed into /docs, so the browser is told to reach no other site from there."""


async def _read_body(request: Request, kind: type[bodies.Body], limit: int) -> bodies.Body:
    too_large, data = f"The body is over server.max_body_kilobytes, {limit}.", bytearray()
    if int(request.headers.get("content-length", 0)) > limit << 10:
        raise HTTPException(413, too_large)
    try:
        async for chunk in request.stream():
            data += chunk
            if len(data) > limit << 10:
                raise HTTPException(413, too_large)
        return kind.model_validate_json(data.removeprefix(b"\xef\xbb\xbf") or b"{}")
    except ClientDisconnect as cause:
        raise HTTPException(400, "The body is cut short.") from cause
    except pydantic.ValidationError as cause:
        faults = (
            f"{'.'.join(map(str, each['loc'])) or 'body':.100}: {each['msg']}."
            for each in cause.errors()[:10]
        )
        raise HTTPException(422, " ".join(faults)) from cause


def _content(properties: dict[str, Any], **rest: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": {"type": "object", **rest, "properties": properties}}}}


def make_app(service: Service, local: LocalClients, has_token: bool) -> ASGIApp:
    fast_routes: list[
        tuple[str, re.Pattern[str], Callable[[Request, dict[str, str]], Awaitable[Response]]]
    ] = []
    app, paths = FastAPIOffline(title="RelayRL", redoc_url=None, static_url=DOCS_FILES), dict[str, Any]()
    nested: dict[str, Any] = {}
    observation, action = map(bodies.describe, (service.spaces.observation, service.spaces.action))
    # With candidates, the space holds two fields of a request: `observation` and `candidates`.
    seen = (
        observation["properties"] if service.spaces.observations.candidates else {"observation": observation}
    )
    fields = {
        **seen,
        "final_observation": observation,
        "mask": {
            "type": "array",
            "items": {"type": "boolean"},
            "description": "True for each option that is allowed.",
        },
    }

    def route(
        line: str,
        summary: str,
        work: Callable[..., Awaitable[Answer | None]],
        kind: type[bodies.Body],
        **answer: Any,
    ) -> None:
        """Serves and describes one route. `kind` is its body, and `answer` the schema of each field it returns."""

        async def answer_to(request: Request, named: dict[str, str]) -> Response:
            try:
                result = await work(
                    await _read_body(request, kind, service.config.max_body_kilobytes), **named
                )
            except HTTPException as refusal:
                return JSONResponse({"detail": refusal.detail}, refusal.status_code)
            except RelayError as cause:
                status = 422 if isinstance(cause, InputError) else 503
                return JSONResponse({"detail": f"{cause!s:.1000}"}, status)
            return Response(status_code=204) if result is None else JSONResponse(result)

        method, path = line.split()
        pattern = path.replace("{key}", "(?P<key>.+)").replace("{id}", "(?P<id>[^/]+)")  # A key is any text.
        fast_routes.append((method, re.compile(pattern, re.DOTALL), answer_to))
        schema = kind.model_json_schema(ref_template="#/components/schemas/{model}")
        nested.update(schema.pop("$defs", {}))
        properties = {name: fields.get(name, own) for name, own in schema.pop("properties").items()}
        if "candidates" not in fields:
            properties.pop("candidates", None)
        done = (
            {"200": {"description": "OK", **_content(answer)}} if answer else {"204": {"description": "Done"}}
        )
        refused = {"4XX": {"description": "Refused", **_content({"detail": {"type": "string"}})}}
        parameters = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"{(\w+)}", path)
        ]
        operation = {"summary": summary, "parameters": parameters, "responses": done | refused}
        if properties:
            operation["requestBody"] = _content(properties, **schema)
        paths.setdefault(path, {})[method.lower()] = operation

    text, chosen = {"type": "string"}, {"action": action, "version": {"type": "integer"}}
    drawn = {"key": text, **chosen, "log_prob": {"type": ["number", "null"]}}
    route("POST /v1/decisions", "Decide now, and be rewarded later", service.decide, bodies.Decision, **drawn)
    route("POST /v1/decisions/{key}/reward", "Reward a decision", service.reward, bodies.Outcome)
    route("POST /v1/actors", "Make an actor, for whole episodes", service.add_actor, bodies.NewActor, id=text)
    route("POST /v1/actors/{id}/actions", "Get an actor's next action", service.act, bodies.Turn, **chosen)
    route("POST /v1/actors/{id}/end", "End an actor's episode", service.end, bodies.End)
    route("DELETE /v1/actors/{id}", "Remove an actor", service.remove_actor, bodies.Body)
    uploading = "Upload steps that a client chose"
    route("POST /v1/steps", uploading, local.add_steps, bodies.Steps, version={"type": "integer"})

    steering, whole, number = Steering(service.agent), {"type": "integer"}, {"type": "number"}
    pinned = {"steps": whole, "id": text, "version": whole, "share": number, "since": number}
    route(f"PUT {PIN}", "Act on an earlier model of this run", steering.pin, bodies.Pin, **pinned)
    route(f"DELETE {PIN}", "Act on the newest model again", steering.unpin, bodies.Body)
    app.get(STATUS, summary="The model, the learner, and what happened in the last seconds")(steering.status)
    add_page(app)

    @app.get("/v1/policy", summary="The present policy as data, to act on locally")
    async def policy(
        request: Request,
        wait: Annotated[
            float, Query(ge=0, le=LONGEST_WAIT, description="Seconds to wait for another than If-None-Match.")
        ] = 0,
    ) -> Response:
        tag, data = await local.policy(request.headers.get("if-none-match", ""), wait)
        headers = {"ETag": tag, "Cache-Control": "no-store"}
        return (
            Response(None, 304, headers) if data is None else Response(data, 200, headers, "application/json")
        )

    @app.exception_handler(RequestValidationError)
    async def refuse_query(request: Request, cause: RequestValidationError) -> JSONResponse:
        faults = (f"{each['loc'][-1]}: {each['msg']}." for each in cause.errors())
        return JSONResponse({"detail": " ".join(faults)}, 422)

    @app.get("/v1/model", summary="The present model's file", response_class=Response)
    async def model(request: Request) -> Response:
        if (present := service.agent.model) is None:
            raise HTTPException(404, "The model is on the inference server.")
        tag = {"ETag": f'"{present.id}"'}
        if tag["ETag"] in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=tag)
        return Response(present.data, headers=tag, media_type="application/octet-stream")

    @app.get("/healthz", summary="Whether it is serving, and learning")
    async def health() -> JSONResponse:
        report = service.health()
        return JSONResponse(report, 503 if report["status"] == "failing" else 200)

    # The bodies are read by hand, to bound them, so FastAPI cannot describe those routes.
    described = app.openapi()
    described["paths"] = paths | described["paths"]
    described.setdefault("components", {}).setdefault("schemas", {}).update(nested)
    bearer = {"type": "http", "scheme": "bearer"}
    described["components"]["securitySchemes"] = {"admin_token": bearer}
    for operation in paths[PIN].values():
        operation["security"] = [{"admin_token": []}]
    if has_token:
        described["security"] = [{"token": []}]
        described["components"]["securitySchemes"]["token"] = bearer

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        """FastAPI's layers would take longer than a decision does, so the routes with bodies bypass them."""
        for method, pattern, answer_to in fast_routes:
            if scope.get("method") == method and (found := pattern.fullmatch(scope["path"])):
                response = await answer_to(Request(scope, receive), found.groupdict())
                return await response(scope, receive, send)

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], _OWN_FILES_ONLY]
            await send(message)

        return await app(scope, receive, send_with_policy)

    return dispatch
