"""An agent's several policies, each with spaces of its own, and the global state that their critics may see."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces as gym

from relayrl_core.acting.collector import assign_policies
from relayrl_core.acting.loading import ModelPath, load_models
from relayrl_core.agent.handles import ModelHandle, ModelHandles
from relayrl_core.config.tables import AgentConfig
from relayrl_core.data.arrays import Floats
from relayrl_core.data.labels import Label
from relayrl_core.data.layout import Layout
from relayrl_core.data.spaces import Spaces
from relayrl_core.errors import ConfigError, InputError
from relayrl_core.model.model import SOLE_POLICY, Model
from relayrl_core.plugins.environment import Task


class HasModel(Protocol):
    """An actor, as far as swapping its model goes."""

    label: Label
    handle: ModelHandle


class Team:
    """Its names are those of an environment's agents, so a learner may give several of them one model."""

    def __init__(self, config: AgentConfig, spaces: Any) -> None:
        if not (isinstance(spaces, Mapping) and spaces) or not all(
            isinstance(name, str) and isinstance(pair, tuple | list) and len(pair) == 2
            for name, pair in spaces.items()
        ):
            raise InputError('spaces must be like {"scout": (observation_space, action_space), "tank": ...}.')
        if config.inference != "local":
            raise ConfigError(
                'An inference server has one policy. For several, set agent.inference to "local".'
            )
        self.spaces, self._backend = {name: Spaces(*pair) for name, pair in spaces.items()}, config.backend
        self.handles = {name: ModelHandles(config, *pair) for name, pair in spaces.items()}
        self._state: Layout | None = None
        self.given: dict[str, Model] = {}
        """The models that it started with, by policy."""
        self.task: Task | None = None
        """Known once the first step has shown whether there is a state."""

    def start(self, source: Model | ModelPath | None) -> None:
        if source is not None:
            self.given = self._load(source)
            self.use(self.given)

    def _load(self, source: Model | ModelPath) -> dict[str, Model]:
        return (
            {SOLE_POLICY: source} if isinstance(source, Model) else load_models(Path(source), self._backend)
        )

    def find(self, policy: Any) -> str:
        if policy is None and len(self.handles) == 1:
            (policy,) = self.handles
        if not isinstance(policy, str) or policy not in self.handles:
            raise InputError(f"policy is {policy!r}, but it must be one of: {', '.join(self.handles)}.")
        return policy

    def assign(self, source: Model | ModelPath | Mapping[str, Model]) -> dict[str, Model]:
        """The model for each name, each checked, from a run's folder or the like."""
        models = source if isinstance(source, Mapping) else self._load(source)
        assigned = {agent: models[name] for agent, name in assign_policies(Task(self.spaces), models).items()}
        for agent, model in assigned.items():
            self.handles[agent].swap([ModelHandle(None, True)], model)
        return assigned

    def use(self, source: Any, actors: Iterable[HasModel] = (), pin: bool = False) -> None:
        """Makes those models the defaults, or else pins them, or with None unpins. `actors` are to follow."""
        following, models = list(actors), {} if source is None else self.assign(source)
        for name, handles in self.handles.items():
            own = [actor.handle for actor in following if actor.label.agent == name]
            if pin:
                handles.pin(models.get(name), own)
            else:
                handles.set_default(models[name], own)

    def settle(self, state: Any) -> Task:
        """The first state given fixes the shape of all."""
        if self.task is None:
            try:
                self._state = (
                    None
                    if state is None
                    else Layout(gym.Box(-np.inf, np.inf, np.shape(np.float32(state))), "state")
                )
            except (TypeError, ValueError) as cause:
                raise InputError(f"state must be an array of numbers ({cause}). Flatten it.") from cause
            self.task = Task(
                self.spaces, self._state.leaves[""].size + len(self.spaces) if self._state else 0
            )
        return self.task

    def read_state(self, agent: str | None, state: Any) -> Floats | None:
        """As an environment gives it: flat, and then a one-hot of the agent's place."""
        if (state is None) != (self._state is None):
            raise InputError(
                f"The agent's first step had {'a' if self._state else 'no'} state, so each must be alike in that."
            )
        if self._state is None:
            return None
        place = np.array([[name == agent for name in self.spaces]], np.float32)
        return np.hstack([self._state.one(state)[""].reshape(1, -1), place])
