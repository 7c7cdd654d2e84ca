"""Which model each actor acts with, and swapping it."""

import threading
from collections.abc import Callable, Iterable

import attrs

from relayrl_core import (
    Config,
    ConfigError,
    Model,
    ModelError,
    Policy,
    RunConfig,
    Space,
    Spaces,
    make_backend,
)
from relayrl_core.builtin.live.tables import AgentConfig


@attrs.define(eq=False)
class ModelHandle:
    """A handle on a model. Acting reads `policy` once, so assigning it is an atomic swap."""

    device: str | None
    """None stands for the device that the model was loaded on."""
    follows: bool
    """Whether the handle has the agent's default model, and so follows the watched path."""
    model: Model | None = None
    policy: Policy | None = None
    remote: bool = False
    """Whether the model is on the inference server."""


class ModelHandles:
    """The handles of the actors that play one role. Handles with the same model share a session, if they can.

    While a learner owns the model, all actors on a device share one handle, and have the learner's version numbers.
    """

    def __init__(self, config: Config, observation_space: Space | None, action_space: Space | None) -> None:
        self.config, self._backend = config[AgentConfig], config.backend
        self.default: Model | None = None
        self.pinned: Model | None = None
        """The model that following handles use in place of `default`. Meanwhile `default` is still kept up to date."""
        self._fresh: dict[str | None, ModelHandle] = {}
        """By device, a copy of the newest handle as it was first made. The next new handle can share its session."""
        self.observation_space, self.action_space = observation_space, action_space
        self._lock = threading.Lock()
        self.shared: dict[str | None, ModelHandle] = {}
        self.served = ModelHandle(None, follows=False, remote=True)
        """The one handle of all actors that use the inference server."""

    def place(self, device: str | None, own: Model | None, local: int) -> ModelHandle:
        """The handle for a new actor, given that `local` other actors run their models in this process."""
        room = self.config.local_actors if self.config.inference == "overflow" else 0
        if self.config.inference == "local" or own is not None or local < room:
            return self.new(device, own)
        if device not in (None, "cpu"):
            raise ConfigError(
                f'The device is "{device}", but this actor uses the inference server. Set run.device there.'
            )
        return self.served

    def common(self) -> ModelHandle:
        """A handle for `Agent.decide`. It follows the default model, although it belongs to no listed actor."""
        return self.served if self.config.inference == "server" else self.new(None, None, shares=True)

    def new(self, device: str | None, own: Model | None, shares: bool = False) -> ModelHandle:
        if device is not None:
            try:
                RunConfig(device=str(device))
            except ValueError as cause:
                raise ConfigError(f'The device is "{device}", but {cause}.') from cause
        shares |= own is None and (self.config.model_mode == "shared" or self.config.learn)
        with self._lock:
            if shares and (device or "cpu") in self.shared:
                return self.shared[device or "cpu"]
            handle = ModelHandle(device, follows=own is None)
            if (model := own or self.pinned or self.default) is not None:
                if (
                    (last := self._fresh.get(device)) is None
                    or last.model is not model
                    or (last.policy and last.policy.has_state)
                ):
                    self.swap([last := ModelHandle(device, False)], model)
                    self._fresh[device] = last
                handle.model, handle.policy = model, last.policy
            if shares:
                self.shared[device or "cpu"] = handle
        return handle

    def swap(self, handles: Iterable[ModelHandle], model: Model) -> None:
        """Opens the model for every handle before it changes any."""
        for handle, policy in self.open_for(handles, model).items():
            handle.model, handle.policy = model, policy

    def open_for(self, handles: Iterable[ModelHandle], model: Model) -> dict[ModelHandle, Policy]:
        """The policy that each handle would get. Handles that are alike share a policy, unless it `has_state`."""
        opened: dict[ModelHandle, Policy] = {}
        alike: dict[object, Policy] = {}
        sessions: dict[object, Policy] = {}
        for handle in dict.fromkeys(handles):
            if (key := (handle.device, handle.policy)) not in alike or alike[key].has_state:
                alike[key] = self._open(model, handle, sessions)
            opened[handle] = alike[key]
        return opened

    def set_default(self, model: Model, handles: Iterable[ModelHandle]) -> None:
        with self._lock:
            handles = [*handles, *self.shared.values()]
            # If there are no actors, or a pinned model is in use, check the new model but do not swap it in.
            self.swap(handles if handles and not self.pinned else [ModelHandle(None, follows=True)], model)
            self.default = model
            self._fresh.clear()
        for handle in handles:
            handle.follows = True

    def pin(self, model: Model | None, handles: Iterable[ModelHandle]) -> None:
        """With None, the handles go back to the default model, or keep the pinned one until there is a default."""
        with self._lock:
            if (model or self.pinned) and (chosen := model or self.default):
                self.swap([*handles, *self.shared.values()] or [ModelHandle(None, follows=True)], chosen)
            self.pinned = model

    def fit(
        self, open_policy: Callable[[Space | None], Policy], hint: Space | None, old: Policy | None
    ) -> Policy:
        """Opens a policy that can replace `old`, for the agent's action space or else the `hint`."""
        inherited = old.spaces.action if old is not None and not old.is_raw else None
        policy = open_policy(next((s for s in (self.action_space, hint) if s is not None), inherited))
        policy.check_fits(self.observation_space, self.action_space, "the agent was given")
        if old is not None:
            policy.check_fits(old.spaces.observation, old.spaces.action, "the actor's present model has")
            # One episode has one pair of spaces, whichever models it passes through.
            return attrs.evolve(policy, spaces=old.spaces)
        if self.config.learn and self.observation_space is not None:
            return attrs.evolve(policy, spaces=Spaces(self.observation_space, policy.spaces.action))
        return policy

    def _open(self, model: Model, handle: ModelHandle, sessions: dict[object, Policy]) -> Policy:
        def opener(actions: Space | None) -> Policy:
            if (key := (handle.device, id(actions))) not in sessions or sessions[key].has_state:
                backend = make_backend(self._backend, model, handle.device)
                sessions[key] = model.open(backend, actions, self.observation_space)
            return sessions[key]

        policy = self.fit(opener, model.action_space, old := handle.policy)
        if self.config.learn and self.observation_space is not None and model.metadata.meaning is None:
            raise ModelError(
                "agent.learn cannot start from, or act on, a model that RelayRL did not train. Leave the model out."
            )
        version = model.version if self.config.learn else 0 if old is None else old.version + 1
        return attrs.evolve(policy, source=model, version=version)
