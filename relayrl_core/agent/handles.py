"""Which model each actor acts with, and swapping it."""

import functools
import os
import threading
from collections.abc import Callable, Iterable

import attrs

from relayrl_core.acting.loading import ModelPath, backend_for, load_model
from relayrl_core.config.tables import AgentConfig, check_device
from relayrl_core.data.layout import Space
from relayrl_core.data.spaces import Spaces
from relayrl_core.errors import ConfigError, ModelError
from relayrl_core.model.model import Model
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
    """While a learner owns the model, all actors on a device share one handle, and have its version numbers."""

    def __init__(
        self, config: AgentConfig, observation_space: Space | None, action_space: Space | None
    ) -> None:
        self.config = config
        self.default: Model | None = None
        self.observation_space, self.action_space = observation_space, action_space
        self._lock = threading.Lock()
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

    def load_changed(self, path: ModelPath, old: Model | None) -> Model | None:
        """None if it is still `old`: a bundle is two files, and the second's arrival is no second model."""
        model = self.load(path)
        return model if old is None or model.data != old.data else None

    def new(self, device: str | None, own: Model | None) -> ModelHandle:
        if device is not None:
            try:
                check_device(None, None, str(device))
            except ValueError as cause:
                raise ConfigError(f'The device is "{device}", but {cause}.') from cause
        if own is not None:
            self.check_free()
        shares = own is None and (self.config.model_mode == "shared" or self.config.learn)
        with self._lock:
            if shares and (device or "cpu") in self.shared:
                return self.shared[device or "cpu"]
            handle = ModelHandle(device, follows=own is None)
            if (model := own or self.default) is not None:
                self.swap([handle], model)
            if shares:
                self.shared[device or "cpu"] = handle
        return handle

    def check_free(self) -> None:
        if self.config.learn:
            raise ModelError(
                "A learner owns the agent's model, so it cannot be replaced. Turn agent.learn off first."
            )

    def swap(self, handles: Iterable[ModelHandle], model: Model) -> None:
        """Opens the model for every handle before it changes any."""
        opened = [(handle, self._open(model, handle)) for handle in dict.fromkeys(handles)]
        for handle, policy in opened:
            handle.model, handle.policy = model, policy

    def set_default(self, model: Model, handles: Iterable[ModelHandle]) -> None:
        with self._lock:
            handles = [*handles, *self.shared.values()]
            self.swap(handles or [ModelHandle(None, follows=True)], model)
            self.default = model
        for handle in handles:
            handle.follows = True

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

    def _open(self, model: Model, handle: ModelHandle) -> Policy:
        old, backend = handle.policy, backend_for(model, self.config.backend, handle.device)
        policy = self.fit(
            functools.partial(model.open, backend, observation_space=self.observation_space),
            model.action_space,
            old,
        )
        if self.config.learn and self.observation_space is not None and model.metadata.meaning is None:
            raise ModelError(
                "agent.learn cannot start from a model that RelayRL did not train. Leave the model out."
            )
        version = model.version if self.config.learn else 0 if old is None else old.version + 1
        return attrs.evolve(policy, source=model, version=version)
