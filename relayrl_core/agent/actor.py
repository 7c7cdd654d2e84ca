"""An actor whose loop the application owns."""

import logging
import math
import threading
import time
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np

from relayrl_core.acting.evaluation import Evaluation
from relayrl_core.agent.environments import ActorEnvironments, EnvSource, Learned
from relayrl_core.agent.episode import EpisodeBuffer
from relayrl_core.agent.handles import ModelHandle
from relayrl_core.agent.routers import ActorQueue
from relayrl_core.agent.state import AgentState
from relayrl_core.data.pieces import Joiner
from relayrl_core.data.steps import Step, View
from relayrl_core.errors import InputError, ModelError, RelayError
from relayrl_core.model.policy import Action, Policy

_LARGEST_REWARD = float(np.finfo(np.float32).max)
_log = logging.getLogger("relayrl")


def check_reward(reward: Any) -> float:
    try:
        value = math.nan if isinstance(reward, str | bytes) else float(np.asarray(reward).item())
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not abs(value) <= _LARGEST_REWARD:
        raise InputError(f"The reward is {reward!r}, but it must be one finite number, and no NaN.")
    return value


class Actor:
    """Made by `Agent.new_actor`. Different actors may be used from different threads."""

    def __init__(
        self,
        state: AgentState,
        handle: ModelHandle,
        max_traj_length: int | None,
        deterministic: bool | None,
        seed: int,
    ) -> None:
        self._id = str(uuid.uuid4())
        self._nametag: str | None = None
        self._state, self._handle, self._episode = state, handle, EpisodeBuffer()
        self._chosen = (max_traj_length, deterministic)
        self._noise = np.random.default_rng(seed)
        self._lock = threading.RLock()  # A signal handler may call `shutdown` in the middle of a request.
        self._warned = False
        self._environments = ActorEnvironments(self, state, seed)
        self._open()

    def _open(self) -> None:
        length, deterministic = self._chosen
        self._outputs, self._routers = self._state.outputs, self._state.outputs.routers
        learns = self._state.config.agent.learn
        self._longest = length or self._state.config.agent.max_traj_length
        self._limit = 0 if learns else self._longest  # `_prepare` asks the learner.
        self._queue = ActorQueue(joiner=Joiner(self._longest) if self._outputs.rejoins else None)
        self._rng = self._noise if (learns if deterministic is None else not deterministic) else None
        self._closed: str | None = None

    @property
    def id(self) -> str:
        """A UUID."""
        return self._id

    @property
    def nametag(self) -> str | None:
        return self._nametag

    @property
    def device(self) -> str:
        return self._handle.device or "cpu"

    @property
    def max_traj_length(self) -> int:
        return self._longest

    def __repr__(self) -> str:
        return f"<Actor {self._nametag or self._id}>"

    def request_action(self, observation: Any, mask: Any = None, reward: float = 0.0) -> Action:
        """`reward` is what the previous action earned. `mask` is true or non-zero where an action is allowed."""
        latencies = self._outputs.latencies
        began = 0.0 if latencies is None else time.perf_counter()
        if type(reward) is not float or not -_LARGEST_REWARD <= reward <= _LARGEST_REWARD:
            reward = check_reward(reward)
        with self._lock:
            policy = self._handle.policy
            if (
                policy is None
                or self._closed
                or self._routers.failure
                or len(self._episode.steps) >= self._limit
            ):
                policy = self._prepare()
            step, action = policy.act(observation, mask, self._rng)
            self._record(policy, step, reward)
        if latencies is not None:
            latencies.append(time.perf_counter() - began)
        return action

    def flag_last_action(
        self, reward: float = 0.0, truncated: bool = False, final_observation: Any = None
    ) -> None:
        """Ends the episode. A truncated one needs its `final_observation` for its last step to be learned from."""
        reward = check_reward(reward)
        if np.size(truncated) != 1:
            raise InputError(f"truncated is {truncated!r:.60}, but it must be true or false.")
        truncated = bool(truncated)
        with self._lock:
            self._check_open()
            policy = self._handle.policy
            if policy is None or not self._episode.steps:
                raise InputError(f"{self} has no action to flag as its last. Call request_action first.")
            final = None
            if final_observation is not None:
                columns = policy.spaces.observations.one(final_observation)
                final = View(columns, policy.head.find_masks(columns, None) if policy.head else None)
            self._outputs.make_room(self._queue)
            self._episode.end(policy, self._id, reward, final, not truncated, truncated)
            self._hand_over()

    def _hand_over(self, last: bool = False) -> None:
        episode = self._episode
        while episode.unsent:
            self._outputs.put(self._queue, episode.unsent[0], last)
            del episode.unsent[:1]

    def _check_open(self) -> None:
        if self._closed:
            raise RelayError(f"{self} cannot be used: {self._closed}")
        self._routers.raise_failure()

    def _prepare(self) -> Policy:
        """Raises whatever would stop the next action from being recorded."""
        self._check_open()
        remote = self._handle.remote
        if (learner := self._outputs.learner) is not None:
            learner.client.wait(
                lambda: (learner.client.has_model if remote else self._handle.policy) or learner.closing,
                patient=False,
            )
            self._limit = min(self._longest, learner.piece_steps)
        if remote is not None and self._handle.policy is None:
            remote.open()
        if (policy := self._handle.policy) is None:
            path = self._state.config.agent.model
            remedy = (
                f"None could be loaded from {path}."
                if path
                else "Give one to Agent, new_actor or update_model."
            )
            raise ModelError(f"{self} has no model. {remedy}")
        if len(self._episode.steps) >= self._limit:
            self._outputs.make_room(self._queue)
        return policy

    def _record(self, policy: Policy, step: Step, reward: float) -> None:
        if self._closed:
            self._check_open()
        episode = self._episode
        if episode.steps:
            episode.rewards[len(episode.steps) - 1 :] = (reward,)  # An interrupted request may have left one.
        elif reward and not self._warned:
            self._warned = True
            _log.warning(
                "%s: a reward with an episode's first request belongs to no action, and is ignored.", self
            )
        episode.steps.append(step)
        if len(episode.steps) > self._limit:
            episode.cut(policy, self._id)
            self._hand_over()

    def _send_piece(self) -> None:
        """Sends what it can of the present episode, unless the actor is in use or there is no room."""
        if self._lock.acquire(blocking=False):
            try:
                if (
                    len(self._episode.steps) > 1
                    and (policy := self._handle.policy)
                    and self._outputs.has_room(self._queue)
                ):
                    self._episode.cut(policy, self._id)
                    self._hand_over()
            finally:
                self._lock.release()

    def _close(self, reason: str) -> None:
        """Sends the unfinished episode on, and refuses further calls."""
        self._queue.closing = True
        with self._lock:
            self._closed = reason
            self._abandon()
        self._environments.stop()

    def _after_fork(self, refusal: str | None) -> None:
        """The steps so far are the parent's to send."""
        self._lock, self._episode, self._closed = threading.RLock(), EpisodeBuffer(), refusal

    def _abandon(self) -> None:
        if self._episode.steps and (policy := self._handle.policy):
            self._episode.end(policy, self._id, 0.0, None, False, False)
        self._hand_over(last=True)

    def set_env(self, env: EnvSource, count: int | None = None) -> None:
        """Gives the actor `count` copies of an environment: an id, an `[env]` table, or a function that makes one."""
        self._environments.set_env(env, count)

    def remove_env(self) -> None:
        self._environments.remove_env()

    def get_env_count(self) -> int:
        return self._environments.count

    def set_env_count(self, count: int) -> None:
        self._environments.set_count(count)

    def run_env_eval(self, episodes: int = 10) -> Evaluation:
        """Plays whole episodes in the actor's environments, and records them."""
        return self._environments.evaluate(episodes)

    def run_env_with(self, algorithm: str | Mapping[str, Any], steps: int) -> Learned:
        """Learns in this process, and leaves the actor with the result. `algorithm` is a name or its table."""
        return self._environments.learn(algorithm, steps)
