"""Where an agent's experience goes."""

from relayrl_core.agent.routers import Lane, Routers
from relayrl_core.agent.tape import Piece
from relayrl_core.config.config import Config
from relayrl_core.runtime.sinks import Sinks


class Outlets:
    def __init__(self, config: Config) -> None:
        table = config.agent
        self.routers = Routers(
            Sinks(config.sinks, config.context()), table.routers, table.buffer_size, table.when_full
        )

    def make_room(self, lane: Lane) -> None:
        self.routers.make_room(lane)

    def put(self, lane: Lane, piece: Piece, last: bool = False) -> None:
        if self.routers.sinks:
            self.routers.put(lane, piece, last)

    def close(self) -> None:
        self.routers.close()
