"""Acting with the inference server's model. Only the model call is remote: checks and sampling stay local."""

import contextlib
import functools
import logging
import threading
import time

import attrs
import numpy as np

from relayrl_core import (
    Columns,
    Config,
    ConfigError,
    Flags,
    Floats,
    Message,
    Model,
    ModelError,
    Policy,
    RelayError,
    Step,
    Wire,
)
from relayrl_core.builtin.live.agent.handles import ModelHandle, ModelHandles
from relayrl_core.builtin.live.agent.requests import LateError, Requests
from relayrl_core.builtin.live.link.client import connector
from relayrl_core.builtin.live.link.served import Description
from relayrl_core.builtin.live.tables import AgentConfig

_PROBE_SECONDS = 1.0
_log = logging.getLogger("relayrl")


class InferenceClient:
    """All of an agent's server actors share `handle`, whose policy hands its decisions to `decide`."""

    def __init__(self, config: Config, handles: ModelHandles) -> None:
        table = self._table = config[AgentConfig]
        if config.choice("transport") is None:
            raise ConfigError(
                f'{config.label}: agent.inference = "{table.inference}" needs a server to ask. '
                'Add [transport], such as name = "zmq".'
            )
        if table.when_late == "local" and not (handles.default or table.model or table.learn):
            raise ConfigError(
                f'{config.label}: agent.when_late = "local" needs a local model. Set agent.model, or give one to Agent.'
            )
        self._handles, self._label = handles, config.label
        self._requests = Requests(connector(config, "inference"), Wire.of(config))
        self.handle = handles.served
        self._fallback: ModelHandle | None = None
        """The handle of the local model that late requests use."""
        if self._table.when_late == "local":
            self._fallback = handles.shared["cpu"] = handles.new(None, None)
        self._checked_fallback: Policy | None = None
        self._known: tuple[Description, Policy] | None = None
        self._lock = threading.Lock()
        self._down = False
        self.counts = {"server_requests": 0, "late_requests": 0, "local_fallbacks": 0}

    def close(self) -> None:
        self._requests.close()

    def open(self) -> None:
        """Gives `handle` a policy, which says what observations and masks must look like."""
        if not self._down:
            try:
                self._describe(self._table.deadline_seconds, time.monotonic())
                return
            except LateError as late:
                self._miss(late)
        self._local()

    def refresh(self) -> None:
        """Asks which version the server has. Without a quick answer, the last known version is kept."""
        if not self._down:
            try:
                self._describe(min(self._table.deadline_seconds, _PROBE_SECONDS), time.monotonic())
            except LateError:
                _log.warning("The inference server is not answering, so its model's version may be stale.")

    def decide(
        self,
        observations: Columns,
        masks: Flags | None,
        rng: np.random.Generator | None,
        memory: Floats | None,
    ) -> Step:
        if not self._down:
            try:
                return self._ask(observations, masks, rng, memory)
            except LateError as late:
                self._miss(late)
        step = self._local().decide(observations, masks, rng, memory)
        with self._lock:
            self.counts["local_fallbacks"] += 1
        return step

    def _ask(
        self,
        observations: Columns,
        masks: Flags | None,
        rng: np.random.Generator | None,
        memory: Floats | None,
    ) -> Step:
        seconds, began = self._table.deadline_seconds, time.monotonic()
        description, policy = self._known or self._describe(seconds, began)
        while True:
            best, recalled = rng is None and masks is None, policy.recall(memory, observations)
            request = description.ask(policy, observations, masks, best, policy.carries(recalled))
            if (reply := self._requests.send(request, seconds, began)).kind == "answer":
                break
            description, policy = self._adopt(reply)
        rows, path = len(next(iter(observations.values()))), policy.spaces.observations.candidates
        results = description.read(
            reply, policy.outputs(best), rows, observations[path].shape[1] if path else None
        )
        with self._lock:
            self.counts["server_requests"] += 1
            policy = self._stamp(description, policy, reply)
        return policy.conclude(observations, masks, results, rng, recalled)

    def _describe(self, seconds: float, began: float) -> tuple[Description, Policy]:
        return self._adopt(self._requests.send(Message("describe"), seconds, began))

    def _adopt(self, reply: Message) -> tuple[Description, Policy]:
        with self._lock:
            if self._known is not None and self._known[0].form == reply.fields.get("form"):
                description, policy = self._known
            else:
                description = Description(reply)
                try:
                    policy = self._open(description)
                except ModelError as cause:
                    raise ModelError(f"The inference server's model cannot be used: {cause}") from cause
            return description, self._stamp(description, policy, reply)

    def _open(self, description: Description) -> Policy:
        handles, old = self._handles, self.handle.policy
        if self._table.learn and not description.learned:
            raise ConfigError(
                f"{self._label}: agent.learn needs the learner's model, but the inference server serves a file. "
                "Start it with agent.learn = true too."
            )
        opener = functools.partial(Model(b"", description.metadata, -1).open, description)
        policy = handles.fit(opener, None if handles.default is None else handles.default.action_space, old)
        return attrs.evolve(policy, source=self, remote=self.decide)

    def _stamp(self, description: Description, policy: Policy, reply: Message) -> Policy:
        """The policy with the version and epsilon of the model that gave this reply."""
        version, epsilon = reply.field("version", int), reply.fields.get("epsilon")
        if not isinstance(epsilon, int | float) or not 0 <= epsilon <= 1 or not 0 <= version < 1 << 63:
            raise ModelError("The inference server's reply has no valid version or epsilon.")
        identity = reply.field("model", int) & (2**63 - 1) if "model" in reply.fields else 0
        if (version, epsilon, identity) != (policy.version, policy.epsilon, policy.model_id):
            policy = attrs.evolve(policy, version=version, epsilon=float(epsilon), model_id=identity)
        self._known, self.handle.policy = (description, policy), policy
        return policy

    def _miss(self, late: LateError) -> None:
        """Counts a late request, and raises `late` unless the local model takes over."""
        with self._lock:
            self.counts["late_requests"] += 1
            if self._fallback is None:
                raise late
            if self._fallback.policy is None:
                raise LateError(f"{late} There is no local model to use either.") from late
            if not self._down:
                self._down = True
                _log.warning("%s The local model is used until it answers.", late)
                threading.Thread(target=self._probe, name="relayrl-probe", daemon=True).start()

    def _local(self) -> Policy:
        assert self._fallback is not None and self._fallback.policy is not None
        policy = self._fallback.policy
        if policy is not self._checked_fallback:
            with self._lock:
                if (old := self.handle.policy) is None:
                    self.handle.policy = attrs.evolve(policy, source=self, remote=self.decide)
                else:
                    policy.check_fits(old.spaces.observation, old.spaces.action, "the inference server's has")
                self._checked_fallback = policy
        return policy

    def _probe(self) -> None:
        """Looks for the server in the background, so that no request waits for the deadline during an outage."""
        while not self._requests.closed.wait(_PROBE_SECONDS):
            # This thread has no caller, so any error but lateness is left for the next request to meet and raise.
            with contextlib.suppress(RelayError):
                try:
                    self._requests.send(Message("describe"), self._table.deadline_seconds, time.monotonic())
                except LateError:
                    continue
                _log.warning("The inference server answers again.")
            self._down = False
            return
