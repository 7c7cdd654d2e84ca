"""Acting with the inference server's model. Only the model call is remote; all else is as it is locally."""

import contextlib
import functools
import logging
import threading
import time

import attrs
import numpy as np

from relayrl_core.agent.handles import ModelHandle, ModelHandles
from relayrl_core.agent.requests import LateError, Requests
from relayrl_core.config.config import Config
from relayrl_core.data.arrays import Columns, Flags, Floats
from relayrl_core.data.steps import Step
from relayrl_core.errors import ConfigError, ModelError, RelayError
from relayrl_core.link.served import Description
from relayrl_core.link.wire import Message, Wire
from relayrl_core.model.opening import open_policy
from relayrl_core.model.policy import Policy

_PROBE_SECONDS = 1.0
_log = logging.getLogger("relayrl")


class InferenceClient:
    """All of an agent's server actors share `handle`, whose policy hands its decisions to `decide`."""

    def __init__(self, config: Config, handles: ModelHandles) -> None:
        if config.transport is None:
            raise ConfigError(
                f'{config.label}: agent.inference = "{config.agent.inference}" needs a server to ask. '
                'Add [transport], such as name = "zmq".'
            )
        self._table, self._handles, self._label = config.agent, handles, config.label
        self._requests = Requests(config.connector("inference"), Wire(config.codecs, config.context()))
        self.handle = handles.served
        self._spare: ModelHandle | None = None
        self._checked_spare: Policy | None = None
        self._known: tuple[Description, Policy] | None = None
        self._lock = threading.Lock()
        self._down = False
        self._counts = {"server_requests": 0, "late_requests": 0, "local_fallbacks": 0}

    def start(self) -> None:
        """Opens the model that late requests use, once the agent has loaded it."""
        table, handles = self._table, self._handles
        if table.when_late == "local":
            if handles.default is None and table.model is None and not table.learn:
                raise ConfigError(
                    f'{self._label}: agent.when_late = "local" needs a local model. '
                    "Set agent.model, or give one to Agent."
                )
            self._spare = handles.shared["cpu"] = handles.new(None, None)

    def stats(self) -> dict[str, int]:
        return dict(self._counts)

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
        """Asks which version the server has. If it does not say soon, the last one known stands."""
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
            self._counts["local_fallbacks"] += 1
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
            request = description.ask(observations, masks, best, policy.carries(recalled))
            if (reply := self._requests.send(request, seconds, began)).kind == "answer":
                break
            description, policy = self._adopt(reply)
        results = description.read(reply, policy.outputs(best), len(next(iter(observations.values()))))
        with self._lock:
            self._counts["server_requests"] += 1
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
        opener = functools.partial(open_policy, description.runner, description.metadata, -1)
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
        """Raises, unless the local model takes over."""
        with self._lock:
            self._counts["late_requests"] += 1
            if self._spare is None:
                raise late
            if self._spare.policy is None:
                raise LateError(f"{late} There is no local model to use either.") from late
            if not self._down:
                self._down = True
                _log.warning("%s The local model is used until it answers.", late)
                threading.Thread(target=self._probe, name="relayrl-probe", daemon=True).start()

    def _local(self) -> Policy:
        assert self._spare is not None and self._spare.policy is not None
        policy = self._spare.policy
        if policy is not self._checked_spare:
            with self._lock:
                if (old := self.handle.policy) is None:
                    self.handle.policy = attrs.evolve(policy, source=self, remote=self.decide)
                else:
                    policy.check_fits(old.spaces.observation, old.spaces.action, "the inference server's has")
                self._checked_spare = policy
        return policy

    def _probe(self) -> None:
        """Looks for the server in the background, so that no call pays the deadline while it is away."""
        while not self._requests.closed.wait(_PROBE_SECONDS):
            # An error other than lateness is for the next call to meet, which has a caller to tell.
            with contextlib.suppress(RelayError):
                try:
                    self._requests.send(Message("describe"), self._table.deadline_seconds, time.monotonic())
                except LateError:
                    continue
                _log.warning("The inference server answers again.")
            self._down = False
            return
