"""What an agent's actors have in common, and how that state is made from a config."""

import logging
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from relayrl_core import (
    SOLE_AGENT,
    Config,
    ConfigError,
    ConfigSource,
    Floats,
    Model,
    ModelSource,
    Space,
    Spaces,
    Task,
    check_config,
    find_task,
    load_models,
    read_document,
)
from relayrl_core.builtin.live.agent.global_state import GlobalState
from relayrl_core.builtin.live.agent.inference_client import InferenceClient
from relayrl_core.builtin.live.agent.learner_client import LearnerClient
from relayrl_core.builtin.live.agent.outputs import Outputs
from relayrl_core.builtin.live.agent.team import Role, SpacePairs, Team
from relayrl_core.builtin.live.tables import AgentConfig

_log = logging.getLogger("relayrl")


class AgentState:
    """`configure` fills the state in. A restart calls `configure` again, so actors keep the same object."""

    def __init__(self, count_actors: Callable[[], int]) -> None:
        self._count_actors, self._joining = count_actors, threading.Lock()
        self._global_state: GlobalState | None = None
        self.lock = threading.RLock()
        """Guards the set of actors. Take it before any actor's own lock. Choosing an action never takes it."""

    def configure(
        self,
        config: Config,
        team: Team,
        inference: InferenceClient | None,
        outputs: Outputs,
        model_path: Path | None,
    ) -> None:
        """`model_path` is where the team's models were loaded from. A child learner looks for their critics there."""
        self.config, self.team, self.outputs, self._model_path = config, team, outputs, model_path
        self.inference = inference
        if None in team.roles:  # An agent with one policy has no global state, so its task is known already.
            self._global_state = GlobalState(None, team.roles)

    def connect(self) -> None:
        """Starts the monitors, and the link to a learner."""
        config, table = self.config, self.config[AgentConfig]
        self._start_learner()
        self.outputs.start_monitors(config)
        if not table.learn and table.queue_directory is not None and not self.outputs.routers.sinks:
            _log.warning("%s: agent.queue_directory is unused without agent.learn.", config.label)
        elif not table.learn and config.choice("transport") and table.inference == "local":
            _log.warning("%s: [transport] is unused without agent.learn or agent.inference.", config.label)

    def _start_learner(self) -> None:
        """A team's learner starts at the first step, since only that step shows the size of the global state."""
        if self.config[AgentConfig].learn and self.outputs.learner is None and self._global_state is not None:
            pairs: Any = self.team.spaces  # With a learner, every space is known.
            agents = {role or SOLE_AGENT: Spaces(*pair) for role, pair in pairs.items()}
            config = self.config.changed(AgentConfig, model=self._model_path)
            task = Task(agents, self._global_state.size)
            self.outputs.learner = LearnerClient(
                config, task, self.team.models, self.team.set_default, self._count_actors
            )

    def read_state(self, role: Role, state: Any) -> Floats | None:
        if self._global_state is None or (self.outputs.learner is None and self.config[AgentConfig].learn):
            with self._joining:
                self._global_state = self._global_state or GlobalState(state, self.team.roles)
                self._start_learner()
        return self._global_state.read(role, state)

    def find_spaces(self, role: Role) -> Spaces | None:
        """The spaces in which an actor without a model records its steps. None if they are not known."""
        return _given_spaces(self.config, *self.team.spaces[role])


def read_agent_config(source: ConfigSource) -> Config:
    document = read_document(source)
    # Behind a transport the algorithm is the server's affair, and need not be installed here.
    unused = ("collectors", "algorithm") if "transport" in document.tables else ("collectors",)
    config = check_config(document.without(*unused))
    if config[AgentConfig].learn and config.algorithm is None and config.choice("transport") is None:
        raise ConfigError(
            f'{config.label}: agent.learn needs algorithm.name, such as "ppo", or a [transport].'
        )
    return config


def first_models(config: Config, given: ModelSource | None) -> tuple[Mapping[str, Model], Path | None]:
    """The `given` models, or else the ones at `agent.model` if that path exists yet. Also returns their path."""
    table = config[AgentConfig]
    if given is None and (given := table.model if table.uses_local_model else None) and not given.exists():
        _log.warning("%s: there is no model at %s yet. It is watched for.", config.label, given)
        return {}, None
    if given is None:
        return {}, None
    return load_models(given, config.backend), None if isinstance(given, Model) else Path(given).absolute()


def make_team(config: Config, spaces: SpacePairs, models: Mapping[str, Model]) -> Team:
    """A lone policy's spaces may be missing. A learner needs spaces, so they then come from the config or the model."""
    observation, action = spaces.get(None, (None, None))
    found = None
    if None in spaces and config[AgentConfig].learn:
        if (found := _given_spaces(config, observation, action)) is None:
            found = _spaces_of(models, config, observation, action)
    elif None in spaces and observation is None and action is None:
        found = _given_spaces(config.choosing("env", None), None, None)
    return Team(config, {None: (found.observation, found.action)} if found else spaces)


def _given_spaces(config: Config, observation: Space | None, action: Space | None) -> Spaces | None:
    if observation is not None and action is not None:
        return Spaces(observation, action)
    return None if (task := find_task(config)) is None else config.context(task=task).spaces


def _spaces_of(
    models: Mapping[str, Model], config: Config, observation: Space | None, action: Space | None
) -> Spaces:
    if (meaning := next((model.metadata.meaning for model in models.values()), None)) is None:
        raise ConfigError(
            f"{config.label}: agent.learn needs the spaces. Pass observation_space and action_space to Agent, "
            "or give [spaces], env.id or a model that RelayRL trained."
        )
    own = meaning.spaces
    return Spaces(
        own.observation if observation is None else observation, own.action if action is None else action
    )
