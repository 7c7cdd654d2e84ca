"""An actor whose loop the application owns."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from relayrl_core import Action, Evaluation, InputError, View, read_result
from relayrl_core.builtin.live.agent import given
from relayrl_core.builtin.live.agent.actor_state import ActorState
from relayrl_core.builtin.live.agent.environments import ActorEnvironments, EnvSource
from relayrl_core.builtin.live.agent.learning import Learned, LocalLearning

_LARGEST_REWARD = float(np.finfo(np.float32).max)


def check_reward(reward: Any) -> float:
    value = reward if type(reward) is float else read_result(reward, False, False)[0]
    if not abs(value) <= _LARGEST_REWARD:
        raise InputError(f"The reward is {reward!r}, but it must be one finite number, and no NaN.")
    return value


class Actor:
    """Made by `Agent.new_actor`. Different actors may be used from different threads."""

    def __init__(self, state: ActorState) -> None:
        self._state, self._environments = state, ActorEnvironments(state)
        self._learning = LocalLearning(state, self._environments)

    @property
    def id(self) -> str:
        """A UUID."""
        return self._state.id

    @property
    def nametag(self) -> str | None:
        return self._state.nametag

    @property
    def device(self) -> str:
        return self._state.handle.device or "cpu"

    @property
    def max_traj_length(self) -> int:
        return self._state.longest

    def __repr__(self) -> str:
        return repr(self._state)

    def request_action(
        self, observation: Any, mask: Any = None, reward: float = 0.0, state: Any = None
    ) -> Action:
        """`reward` is what the previous action earned. `mask` is true or non-zero where an action is allowed.

        `state` is the global one, for a team whose critics see that.
        """
        actor = self._state
        states = None if state is None and actor.label.agent is None else actor.read_state(state)
        latencies = actor.outputs.latencies
        began = 0.0 if latencies is None else time.perf_counter()
        if type(reward) is not float or not -_LARGEST_REWARD <= reward <= _LARGEST_REWARD:
            reward = check_reward(reward)
        with actor.lock:
            policy = actor.handle.policy
            if (
                policy is None
                or actor.closed
                or actor.routers.failure
                or len(actor.episode.steps) >= actor.limit
            ):
                policy = actor.prepare()
            step, action = policy.act(observation, mask, actor.rng, actor.memory)
            step.states = states
            actor.record(policy.spaces, step, reward)
        if latencies is not None:
            latencies.append(time.perf_counter() - began)
        return action

    def record(
        self, observation: Any, action: Any, reward: float = 0.0, mask: Any = None, state: Any = None
    ) -> None:
        """In place of `request_action`, for a step that a rule or a person chose. No model is needed.

        As in `request_action`, `reward` is what the previous action earned.
        """
        reward = check_reward(reward)
        with self._state.lock:
            given.record(self._state, observation, action, reward, mask, self._state.read_state(state))

    def override(self, action: Any) -> None:
        """Says that the last action was replaced by this one."""
        with self._state.lock:
            given.override(self._state, action)

    def flag_last_action(
        self,
        reward: float = 0.0,
        truncated: bool = False,
        final_observation: Any = None,
        final_state: Any = None,
    ) -> None:
        """Ends the episode. A truncated one needs its `final_observation` for its last step to be learned from."""
        reward, _, truncated = read_result(check_reward(reward), False, truncated)
        state = self._state
        with state.lock:
            state.check_open()
            if (spaces := state.spaces) is None or not state.episode.steps:
                raise InputError(f"{self} has no action to flag as its last. Call request_action first.")
            final = None
            if final_observation is not None:
                layout = spaces.observations
                final_observation, mask = layout.unpack_masked(final_observation, None)
                # Nothing is learned from a terminal observation, and some lie outside their space.
                columns = layout.one(final_observation, within=truncated)
                final = View(columns, given.find_masks(spaces, columns, mask))
                if final_state is not None or truncated:
                    final.states = state.read_state(final_state)
            state.end(spaces, reward, final, truncated)

    def set_env(self, env: EnvSource, count: int | None = None) -> None:
        """Gives the actor `count` copies of an environment: an id, an `[env]` table, or a function that makes one."""
        self._environments.set_env(env, count)

    def remove_env(self) -> None:
        self._environments.remove_env()

    def get_env_count(self) -> int:
        return self._environments.count

    def set_env_count(self, count: int) -> None:
        self._environments.set_env(self._environments.source(), count)

    def run_env_eval(self, episodes: int = 10) -> Evaluation:
        """Plays whole episodes in the actor's environments, and sends the steps to the sinks."""
        return self._environments.evaluate(episodes)

    def run_env_with(self, algorithm: str | Mapping[str, Any], steps: int) -> Learned:
        """Learns in this process, and gives the actor the learned model. `algorithm` is a name or its table."""
        return self._learning.learn(algorithm, steps)
