"""What an agent's actors have in common."""

import threading

import attrs

from relayrl_core.agent.outlets import Outlets
from relayrl_core.agent.slots import Slots
from relayrl_core.config.config import Config


@attrs.define(eq=False)
class Host:
    config: Config
    slots: Slots
    outlets: Outlets
    lock: threading.RLock = attrs.field(factory=threading.RLock)
    """Guards the set of actors and their slots. It is taken before any actor's own lock, and never to act."""
