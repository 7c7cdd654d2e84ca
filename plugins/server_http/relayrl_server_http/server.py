"""Runs the routes until it is told to stop."""

import logging
import socket
import sys
from collections.abc import Callable, Mapping
from typing import Any

import uvicorn

from relayrl_core import ConfigError, ServerContext, unless_interrupted
from relayrl_server_http.config import HttpConfig
from relayrl_server_http.guard import Guard, Tokens, allow_origins
from relayrl_server_http.local_clients import LocalClients
from relayrl_server_http.routes import make_app
from relayrl_server_http.service import Service
from relayrl_server_http.steering import count_refusals

_SECONDS_TO_FINISH = 5


class _Uvicorn(uvicorn.Server):
    def __init__(self, app: Any, tick: Callable[[], bool], ending: Callable[[], None]) -> None:
        config = uvicorn.Config(
            app,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
            log_config=None,
            access_log=False,
            lifespan="off",
            proxy_headers=False,
            ws="none",  # WebSocket log lines show the query, where a client may have put its token.
        )
        super().__init__(config)
        self._tick, self._ending = tick, ending

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._tick()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._ending()
        await super().shutdown(sockets)


class HttpServer:
    needs_transport = False

    def __init__(self, config: HttpConfig) -> None:
        self._config, self._tokens = config, Tokens(config)

    def _bind(self) -> socket.socket:
        """Binds without listening, so that until there is a model, clients are refused and not kept waiting."""
        host, port = self._config.host, self._config.port
        try:
            family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            bound = socket.socket(family, kind, protocol)
            if sys.platform != "win32":  # On Windows, this option would share a port that is in use.
                bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            bound.bind(address)
        except (OSError, UnicodeError) as cause:
            raise ConfigError(
                f"It cannot listen on {host}:{port} ({cause}). Change server.host or server.port."
            ) from cause
        return bound

    def serve(self, context: ServerContext) -> Mapping[str, Any]:
        config = self._config
        with self._bind() as bound, context.open_agent() as agent:
            if unless_interrupted(lambda: agent.spaces) is None:  # The wait for the first model may be long.
                return agent.get_stats()
            service = Service(agent, config)
            local = LocalClients(agent, config)

            def tick() -> bool:
                service.expire_actors()
                local.announce()
                agent.check_started()
                return context.interrupted()

            routes = make_app(service, local, config.token is not None)
            app = count_refusals(Guard(routes, config, self._tokens), agent)
            logging.getLogger("relayrl").info(
                "Serving HTTP on port %d of %s. See / for its status, and /docs.", config.port, config.host
            )
            _Uvicorn(allow_origins(app, config), tick, local.close).run([bound])
            agent.store()
            return agent.get_stats()
