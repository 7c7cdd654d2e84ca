"""What an agent's actors have in common."""

import logging
import threading
from collections.abc import Callable

import attrs

from relayrl_core.agent.learning import Learning, find_spaces
from relayrl_core.agent.outlets import Outlets
from relayrl_core.agent.remote import Remote
from relayrl_core.agent.slots import Slots
from relayrl_core.config.config import Config, check_config
from relayrl_core.config.document import Document
from relayrl_core.data.layout import Space
from relayrl_core.data.spaces import Spaces
from relayrl_core.errors import ConfigError
from relayrl_core.model.model import Model
from relayrl_core.runtime.loading import ModelPath

_log = logging.getLogger("relayrl")


@attrs.define(eq=False)
class Host:
    config: Config
    slots: Slots
    outlets: Outlets
    lock: threading.RLock = attrs.field(factory=threading.RLock)
    """Guards the set of actors. It is taken before any actor's own lock, and never to act."""

    def connect(self, actors: Callable[[], int]) -> None:
        """Starts the learner, or the link to it, and the monitors."""
        config, slots, learning = self.config, self.slots, None
        if slots.remote is not None:
            slots.remote.start()
        if config.agent.learn:
            assert slots.observation_space is not None and slots.action_space is not None
            spaces = Spaces(slots.observation_space, slots.action_space)
            learning = Learning(
                config, spaces, slots.default, lambda model: slots.set_default(model, []), actors
            )
        elif config.transport is not None and config.agent.inference == "local":
            _log.warning("%s: [transport] is unused without agent.learn or agent.inference.", config.label)
        self.outlets.attach(config, learning)


def check_agent_config(document: Document) -> Config:
    # Behind a transport the algorithm is the server's affair, and need not be installed here.
    unused = ("collectors", "algorithm") if "transport" in document.tables else ("collectors",)
    return check_config(document.without(*unused))


def make_slots(config: Config, observation_space: Space | None, action_space: Space | None) -> Slots:
    if config.agent.learn:
        if config.algorithm is None and config.transport is None:
            raise ConfigError(
                f'{config.label}: agent.learn needs algorithm.name, such as "ppo", or a [transport].'
            )
        spaces = find_spaces(config, observation_space, action_space)
        observation_space, action_space = spaces.observation, spaces.action
    slots = Slots(config.agent, observation_space, action_space)
    if config.agent.inference != "local":
        slots.remote = Remote(config, slots)
    return slots


def first_model(slots: Slots, given: Model | ModelPath | None, config: Config) -> Model | None:
    path = config.agent.model if slots.uses_default else None
    if given is None and path is not None and not path.exists():
        _log.warning("%s: there is no model at %s yet. It is watched for.", config.label, path)
        return None
    source = path if given is None else given
    return None if source is None else slots.load(source)
