"""An agent's policies, and the models that they act with. An agent with one policy is a team of one."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from relayrl_core import (
    Config,
    ConfigError,
    InputError,
    Label,
    Model,
    ModelError,
    ModelSource,
    Space,
    assign_policies,
    load_models,
)
from relayrl_core.builtin.live.agent.handles import ModelHandle, ModelHandles
from relayrl_core.builtin.live.tables import AgentConfig
from relayrl_core.builtin.live.watcher import should_replace

Role = str | None
"""The name of one of an environment's agents, or None for the only one. Several roles may share a model."""
SpacePairs = Mapping[Role, tuple[Space | None, Space | None]]


class Member(Protocol):
    """An actor, as far as swapping its model goes."""

    label: Label
    handle: ModelHandle


class Team:
    def __init__(self, config: Config, spaces: SpacePairs) -> None:
        self._table, self._backend = config[AgentConfig], config.backend
        if None not in spaces and self._table.inference != "local":
            raise ConfigError(
                'An inference server has one policy. For several, set agent.inference to "local".'
            )
        self.spaces, self.roles = spaces, {role: ModelHandles(config, *pair) for role, pair in spaces.items()}
        self.models: Mapping[str, Model] = {}
        """The default models, by the name of their policy."""
        self._runs: set[str] = set()
        """The ids of the runs that default models have come from. New models of these runs are loaded at once."""

    @property
    def sole(self) -> ModelHandles:
        if None not in self.roles:
            raise InputError("Decisions are for an agent with one policy. Use actors, or a separate Agent.")
        return self.roles[None]

    @property
    def version(self) -> int:
        """The model version that a new actor would have."""
        first = next(iter(self.roles.values()))
        model = first.pinned or first.default
        return -1 if model is None else model.version if self._table.learn else 0

    def find_role(self, policy: Any) -> Role:
        if policy is None and len(self.roles) == 1:
            return next(iter(self.roles))
        if None in self.roles:
            raise InputError(
                f"policy is {policy!r}, but the agent has only one. Pass spaces to Agent, or leave it out."
            )
        if not isinstance(policy, str) or policy not in self.roles:
            raise InputError(
                f"policy is {policy!r}, but it must be one of: {', '.join(map(str, self.roles))}."
            )
        return policy

    def load_for(self, source: ModelSource, roles: Iterable[Role]) -> dict[Role, Model]:
        return self._assign(load_models(source, self._backend), roles)

    def _assign(self, models: Mapping[str, Model], roles: Iterable[Role]) -> dict[Role, Model]:
        if None in self.roles and len(models) > 1:
            raise ModelError(
                f"That holds several policies ({', '.join(models)}). Load one, from its folder in the run's model/, "
                "or pass spaces to Agent."
            )
        names = {str(role): role for role in roles}
        return {names[name]: models[policy] for name, policy in assign_policies(names, models).items()}

    def _assign_all(self, models: Mapping[str, Model]) -> dict[Role, Model]:
        """Checks each role's model, so that all roles change or none. A lone role is checked by the swap itself."""
        assigned = self._assign(models, self.roles)
        for role, model in assigned.items() if len(assigned) > 1 else ():
            self.roles[role].open_for([ModelHandle(None, follows=True)], model)
        return assigned

    def set_default(self, models: Mapping[str, Model], members: Sequence[Member] = ()) -> None:
        """Gives the models to future actors, to actors that share a handle, and to these `members`."""
        for role, model in self._assign_all(models).items():
            self.roles[role].set_default(model, _handles(members, role))
        self.models = models
        self._runs |= {run for model in models.values() if isinstance(run := model.origin.get("run"), str)}

    def replace_default(self, source: ModelSource, members: Sequence[Member]) -> None:
        """Loads new default models. Every actor then follows them, also an actor that had a model of its own."""
        self._check_no_learner()
        self._check_unpinned(self.roles)
        self._check_local(members, default=True)
        self.set_default(load_models(source, self._backend), members)

    def reload_default(self, path: Path, members: Sequence[Member], chosen: bool = False) -> None:
        """Loads the watched path for the actors that follow the default.

        A pinned model stays in use. `chosen` says that the user has just named this path.
        """
        if self._table.uses_local_model:
            self._check_no_learner()
            models = load_models(path, self._backend)
            if should_replace(path, models, self.models.values(), None if chosen else self._runs):
                self.set_default(models, [member for member in members if member.handle.follows])
                logging.getLogger("relayrl").info("Loaded a new model from %s.", path)

    def update(self, source: ModelSource, members: Sequence[Member]) -> None:
        """Gives these actors a model of their own. Actors that share a handle with one of them change too."""
        self._check_local(members, default=False)
        if any(member.handle.follows for member in members):
            self._check_no_learner()
        roles = {member.label.agent: self.roles[member.label.agent] for member in members}
        shared = {handle for handles in roles.values() for handle in handles.shared.values()}
        self._check_unpinned(member.label.agent for member in members if member.handle in shared)
        opened = [
            (handle, model, policy)
            for role, model in self.load_for(source, roles).items()
            for handle, policy in roles[role].open_for(_handles(members, role), model).items()
        ]
        for handle, model, policy in opened:
            handle.model, handle.policy, handle.follows = model, policy, handle in shared

    def pin(self, source: ModelSource | None, members: Sequence[Member]) -> None:
        """Pins the following actors to the models at `source`. None unpins them."""
        if source is not None:
            self._check_local(members, default=True)
        models = {} if source is None else self._assign_all(load_models(source, self._backend))
        followers = [member for member in members if member.handle.follows]
        for role, handles in self.roles.items():
            handles.pin(models.get(role), _handles(followers, role))

    def _check_no_learner(self) -> None:
        if self._table.learn:
            raise ModelError(
                "A learner owns the agent's model, so it cannot be replaced. Use pin, or give new_actor a model."
            )

    def _check_unpinned(self, roles: Iterable[Role]) -> None:
        if any(self.roles[role].pinned for role in roles):
            raise ModelError("The agent is pinned to a model. Call unpin first, or pin this one.")

    def _check_local(self, members: Sequence[Member], default: bool) -> None:
        if any(member.handle.remote for member in members) or (default and not self._table.uses_local_model):
            raise ModelError(
                "An actor that uses the inference server has the server's model, so it cannot be replaced here. "
                "Replace the one at the server's agent.model, or name only local actors."
            )


def _handles(members: Iterable[Member], role: Role) -> list[ModelHandle]:
    return [member.handle for member in members if member.label.agent == role]
