"""`relayrl serve http`: an agent that any language can ask for actions, and give rewards."""

from relayrl_core import Context, Offer, Server, hookimpl
from relayrl_server_http.config import HttpConfig

__all__: list[str] = []


def build(config: HttpConfig, context: Context) -> Server:
    from relayrl_server_http.server import HttpServer

    return HttpServer(config)


@hookimpl
def relayrl_servers() -> list[Offer]:
    return [Offer(name="http", config=HttpConfig, build=build)]
