"""What an agent's actors have in common."""

import logging
import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import attrs

from relayrl_core.acting.loading import ModelPath, load_models
from relayrl_core.agent.handles import ModelHandles
from relayrl_core.agent.inference_client import InferenceClient
from relayrl_core.agent.learner_client import LearnerClient
from relayrl_core.agent.outputs import Outputs
from relayrl_core.agent.team import HasModel, Team
from relayrl_core.agent.watcher import must_wait
from relayrl_core.config.checking import check_config
from relayrl_core.config.config import Config
from relayrl_core.config.document import Document
from relayrl_core.data.arrays import Floats
from relayrl_core.data.layout import Space
from relayrl_core.data.spaces import Spaces
from relayrl_core.environments.opening import find_task
from relayrl_core.errors import ConfigError, InputError, ModelError
from relayrl_core.model.model import SOLE_POLICY, Model
from relayrl_core.plugins.environment import SOLE_AGENT, Task

_log = logging.getLogger("relayrl")


@attrs.define(eq=False)
class AgentState:
    config: Config
    handles: ModelHandles
    inference: InferenceClient | None
    outputs: Outputs
    team: Team | None = None
    """If set, it has the models, and `handles` has none."""
    _count_actors: Callable[[], int] = int
    _joining: threading.Lock = attrs.field(factory=threading.Lock)
    lock: threading.RLock = attrs.field(factory=threading.RLock)
    """Guards the set of actors. It is taken before any actor's own lock, and never to act."""

    def handles_for(self, agent: str | None) -> ModelHandles:
        return self.handles if self.team is None else self.team.handles[str(agent)]

    def replace_default(self, source: Model | ModelPath, actors: Iterable[HasModel]) -> None:
        """Every actor then follows the default, also one that had a model of its own."""
        self.handles.check_free()
        if any(each.pinned for each in (self.team.handles.values() if self.team else [self.handles])):
            raise ModelError("The agent is pinned to a model. Call unpin first, or pin this one.")
        if self.team is not None:
            self.team.use(source, actors)
            return
        handles = [actor.handle for actor in actors]
        self.handles.check_local(handles, default=True)
        self.handles.set_default(self.handles.load(source), handles)

    def reload_default(self, path: Path, actors: Iterable[HasModel], chosen: bool = False) -> None:
        """For the actors that follow it. A pinned model stays in force. `chosen` says that the path is a new one."""
        if not self.handles.uses_default:
            return
        self.handles.check_free()
        followers = [actor for actor in actors if actor.handle.follows]
        if self.team is not None:
            models, own = load_models(path, self.config.agent.backend), next(iter(self.team.handles.values()))
            if chosen or not must_wait(path, next(iter(models.values())), own.default, own.runs):
                self.team.use(models, followers)
        elif model := self.handles.load_changed(path, self.handles.default, chosen):
            self.handles.set_default(model, [actor.handle for actor in followers])
            _log.info("Loaded a new model from %s.", path)

    def pin(self, source: Model | ModelPath | None, actors: Iterable[HasModel]) -> None:
        """None unpins."""
        everyone = list(actors)
        followers = [actor for actor in everyone if actor.handle.follows]
        if self.team is not None:
            self.team.use(source, followers, pin=True)
            return
        model = None if source is None else self.handles.load(source)
        if model is not None:
            self.handles.check_local((actor.handle for actor in everyone), default=True)
        self.handles.pin(model, [actor.handle for actor in followers])

    def read_state(self, agent: str | None, state: Any) -> Floats | None:
        """A team's learner starts at the first call, since only that shows the state's size."""
        if (team := self.team) is None:
            raise InputError(
                "A state is for an agent with several policies. Pass spaces to Agent, or leave it out."
            )
        if team.task is None or (self.config.agent.learn and self.outputs.learner is None):
            with self._joining:
                task = team.settle(state)
                if self.config.agent.learn and self.outputs.learner is None:
                    self.outputs.learner = LearnerClient(
                        self.config, task, team.given, team.use, self._count_actors
                    )
        return team.read_state(agent, state)

    def find_spaces(self, agent: str | None) -> Spaces | None:
        """For an actor without a model."""
        if self.team is not None:
            return self.team.spaces[str(agent)]
        return _given_spaces(self.config, self.handles.observation_space, self.handles.action_space)

    def connect(self, actors: Callable[[], int]) -> None:
        """Starts the learner, or the link to it, and the monitors."""
        config, handles, learner = self.config, self.handles, None
        if self.inference is not None:
            self.inference.start()
        self._count_actors = actors
        if config.agent.learn and self.team is None:
            assert handles.observation_space is not None and handles.action_space is not None
            spaces = Spaces(handles.observation_space, handles.action_space)
            first = {SOLE_POLICY: handles.default} if handles.default else {}
            learner = LearnerClient(
                # A child learner looks for the model's critics beside agent.model.
                attrs.evolve(config, agent=attrs.evolve(config.agent, model=handles.first_path)),
                Task({SOLE_AGENT: spaces}),
                first,
                lambda models: handles.set_default(next(iter(models.values())), []),
                actors,
            )
        elif not config.agent.learn:
            self._warn_of_unused()
        self.outputs.attach(config, learner)

    def _warn_of_unused(self) -> None:
        config = self.config
        if config.agent.queue_directory is not None and not config.sinks:
            _log.warning("%s: agent.queue_directory is unused without agent.learn.", config.label)
        elif config.transport is not None and config.agent.inference == "local":
            _log.warning("%s: [transport] is unused without agent.learn or agent.inference.", config.label)


def check_agent_config(document: Document) -> Config:
    # Behind a transport the algorithm is the server's affair, and need not be installed here.
    unused = ("collectors", "algorithm") if "transport" in document.tables else ("collectors",)
    return check_config(document.without(*unused))


def _given_spaces(config: Config, observation: Space | None, action: Space | None) -> Spaces | None:
    if observation is not None and action is not None:
        return Spaces(observation, action)
    return None if (task := find_task(config)) is None else config.context(task=task).spaces


def _find_spaces(
    config: Config, observation: Space | None, action: Space | None, model: Model | ModelPath | None
) -> Spaces:
    """Those given, else the config's, else the model's."""
    if (spaces := _given_spaces(config, observation, action)) is not None:
        return spaces
    first = first_model(ModelHandles(config.agent, None, None), model, config)
    if first is None or (meaning := first.metadata.meaning) is None:
        raise ConfigError(
            f"{config.label}: agent.learn needs the spaces. Pass observation_space and action_space to Agent, "
            "or give [spaces], env.id or a model that RelayRL trained."
        )
    own = meaning.spaces
    return Spaces(
        own.observation if observation is None else observation, own.action if action is None else action
    )


def make_handles(
    config: Config,
    observation_space: Space | None,
    action_space: Space | None,
    model: Model | ModelPath | None = None,
    team: bool = False,
) -> tuple[ModelHandles, InferenceClient | None]:
    if config.agent.learn:
        if config.algorithm is None and config.transport is None:
            raise ConfigError(
                f'{config.label}: agent.learn needs algorithm.name, such as "ppo", or a [transport].'
            )
        if team:
            return ModelHandles(config.agent, None, None), None
        spaces = _find_spaces(config, observation_space, action_space, model)
        observation_space, action_space = spaces.observation, spaces.action
    elif observation_space is None and action_space is None and (described := config.spaces.build()):
        observation_space, action_space = described.observation, described.action
    handles = ModelHandles(config.agent, observation_space, action_space)
    return handles, None if config.agent.inference == "local" else InferenceClient(config, handles)


def first_model(handles: ModelHandles, given: Model | ModelPath | None, config: Config) -> Model | None:
    path = config.agent.model if handles.uses_default else None
    if given is None and path is not None and not path.exists():
        _log.warning("%s: there is no model at %s yet. It is watched for.", config.label, path)
        return None
    source = path if given is None else given
    handles.first_path = Path(source).absolute() if isinstance(source, str | os.PathLike) else None
    return None if source is None else handles.load(source)
