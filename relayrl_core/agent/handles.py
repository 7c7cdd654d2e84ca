"""Which model each actor acts with, and swapping it."""

import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

import attrs

from relayrl_core.acting.loading import ModelPath, backend_for, load_model
from relayrl_core.agent.watcher import must_wait
from relayrl_core.config.tables import AgentConfig, check_device
from relayrl_core.data.layout import Space
from relayrl_core.data.spaces import Spaces
from relayrl_core.errors import ConfigError, ModelError
from relayrl_core.model.model import Model, origin_of
from relayrl_core.model.policy import Policy


@attrs.define(eq=False)
class ModelHandle:
    """A handle on a model. Acting reads `policy` once, so assigning it is an atomic swap."""

    device: str | None
    """None is wherever the model was loaded."""
    follows: bool
    """Whether it has the agent's default model, and so follows the watched path."""
    model: Model | None = None
    policy: Policy | None = None
    remote: bool = False
    """Whether the model is on the inference server."""


class ModelHandles:
    """While a learner owns the model, all actors on a device share one handle, and have its version numbers.

    Handles with the same model share its session, unless running the model changes it.
    """

    def __init__(
        self, config: AgentConfig, observation_space: Space | None, action_space: Space | None
    ) -> None:
        self.config = config
        self.default: Model | None = None
        self.first_path: Path | None = None
        """Where the first default model was loaded from."""
        self.pinned: Model | None = None
        """What followers act on in place of `default`, which goes on being replaced."""
        self._fresh: dict[str | None, ModelHandle] = {}
        """By device, a handle as the last new one began."""
        self.observation_space, self.action_space = observation_space, action_space
        self._lock = threading.Lock()
        self.runs: set[str] = set()
        """The runs that a default model has come from. A watched folder goes on being followed in these."""
        self.shared: dict[str | None, ModelHandle] = {}
        self.served = ModelHandle(None, follows=False, remote=True)
        """Of all actors that use the inference server."""

    @property
    def uses_default(self) -> bool:
        """False if the default model only ever runs on the inference server."""
        return self.config.inference != "server" or self.config.when_late == "local"

    def place(self, device: str | None, own: Model | None, local: int) -> ModelHandle:
        """The handle for a new actor, when `local` others run their models here."""
        room = self.config.local_actors if self.config.inference == "overflow" else 0
        if self.config.inference == "local" or own is not None or local < room:
            return self.new(device, own)
        if device not in (None, "cpu"):
            raise ConfigError(
                f'The device is "{device}", but this actor uses the inference server. Set run.device there.'
            )
        return self.served

    def check_local(self, handles: Iterable[ModelHandle], default: bool) -> None:
        if any(handle.remote for handle in handles) or (default and not self.uses_default):
            raise ModelError(
                "An actor that uses the inference server has the server's model, so it cannot be replaced here. "
                "Replace the one at the server's agent.model, or name only local actors."
            )

    def load(self, source: Model | ModelPath) -> Model:
        if isinstance(source, Model):
            return source
        if not isinstance(source, str | os.PathLike):
            raise ModelError(f"A model is a Model or a path, not {type(source).__name__}.")
        return load_model(source, self.config.backend)

    def load_changed(self, path: ModelPath, old: Model | None, chosen: bool = False) -> Model | None:
        """None if `old` is to stay. Unless the user has just `chosen` the path, it outlasts a new run there."""
        model = self.load(path)
        # A bundle is two files, and the second's arrival is no second model.
        if old is not None and model.data == old.data:
            return None
        return model if chosen or not must_wait(Path(path), model, old, self.runs) else None

    def common(self) -> ModelHandle:
        """One that follows the default model, though no actor of the agent's has it."""
        return self.served if self.config.inference == "server" else self.new(None, None, shares=True)

    def new(self, device: str | None, own: Model | None, shares: bool = False) -> ModelHandle:
        if device is not None:
            try:
                check_device(None, None, str(device))
            except ValueError as cause:
                raise ConfigError(f'The device is "{device}", but {cause}.') from cause
        shares |= own is None and (self.config.model_mode == "shared" or self.config.learn)
        with self._lock:
            if shares and (device or "cpu") in self.shared:
                return self.shared[device or "cpu"]
            handle = ModelHandle(device, follows=own is None)
            if (model := own or self.pinned or self.default) is not None:
                if (last := self._fresh.get(device)) is None or last.model is not model or model.has_state:
                    self.swap([last := ModelHandle(device, False)], model)
                    self._fresh[device] = last
                handle.model, handle.policy = model, last.policy
            if shares:
                self.shared[device or "cpu"] = handle
        return handle

    def check_free(self) -> None:
        if self.config.learn:
            raise ModelError(
                "A learner owns the agent's model, so it cannot be replaced. Use pin, or give new_actor a model."
            )

    def swap(self, handles: Iterable[ModelHandle], model: Model) -> None:
        """Opens the model for every handle before it changes any."""
        policies: dict[object, Policy] = {}
        sessions: dict[object, Policy] = {}
        keys = {h: h if model.has_state else (h.device, h.policy) for h in handles}
        for handle, key in keys.items():
            if key not in policies:
                policies[key] = self._open(model, handle, {} if model.has_state else sessions)
        for handle, key in keys.items():
            handle.model, handle.policy = model, policies[key]

    def set_default(self, model: Model, handles: Iterable[ModelHandle]) -> None:
        with self._lock:
            handles = [*handles, *self.shared.values()]
            # Without actors, and while another is pinned, it is only checked.
            self.swap(handles if handles and not self.pinned else [ModelHandle(None, follows=True)], model)
            self.default = model
            if isinstance(run := origin_of(model).get("run"), str):
                self.runs.add(run)
            self._fresh.clear()
        for handle in handles:
            handle.follows = True

    def pin(self, model: Model | None, handles: Iterable[ModelHandle]) -> None:
        """With None, they go back to the default, or keep what they have until there is one."""
        with self._lock:
            if (model or self.pinned) and (chosen := model or self.default):
                self.swap([*handles, *self.shared.values()] or [ModelHandle(None, follows=True)], chosen)
            self.pinned = model

    def fit(
        self, open_policy: Callable[[Space | None], Policy], hint: Space | None, old: Policy | None
    ) -> Policy:
        """Opens a policy that can follow `old`, for the agent's action space or else the `hint`."""
        inherited = old.spaces.action if old is not None and old.head is not None else None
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
            if (key := (handle.device, id(actions))) not in sessions:
                backend = backend_for(model, self.config.backend, handle.device)
                sessions[key] = model.open(backend, actions, self.observation_space)
            return sessions[key]

        policy = self.fit(opener, model.action_space, old := handle.policy)
        if self.config.learn and self.observation_space is not None and model.metadata.meaning is None:
            raise ModelError(
                "agent.learn cannot start from, or act on, a model that RelayRL did not train. Leave the model out."
            )
        version = model.version if self.config.learn else 0 if old is None else old.version + 1
        return attrs.evolve(policy, source=model, version=version)
