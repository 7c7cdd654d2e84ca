"""`relayrl serve http`: an agent that any language can ask for actions, and give rewards."""

from typing import TYPE_CHECKING

from relayrl_core import Context, Offer, hookimpl
from relayrl_server_http.config import HttpConfig

if TYPE_CHECKING:  # `relayrl train` loads this module, and should not wait for the live part.
    from relayrl_core import Server

__all__: list[str] = []


def build(config: HttpConfig, context: Context) -> "Server":
    from relayrl_server_http.server import HttpServer

    return HttpServer(config)


@hookimpl
def relayrl_servers() -> list[Offer]:
    return [Offer(name="http", config=HttpConfig, build=build)]
