"""The global state, for a critic that may see more than one agent does."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym
from numpy.typing import NDArray

from relayrl_core import ConfigError, RelayError, Spaces, View
from relayrl_env_pettingzoo.config import StateSource
from relayrl_env_pettingzoo.episode import Episode

# A state is kept for every step of every agent, and a picture of the whole world would fill the memory.
_MOST_UNASKED = 1 << 14


def _flat_state(env: Any) -> NDArray[np.float32]:
    state, space = env.state(), getattr(env, "state_space", None)
    if space is not None and not isinstance(space, gym.Box):
        state = gym.flatten(space, state)
    return np.asarray(state, np.float32).ravel()


def _own_size(env: Any) -> int | None:
    """None if the environment has no state."""
    try:
        # Some environments keep their own data under that name.
        is_method = callable(getattr(getattr(env, "unwrapped", env), "state", None))
        return (_flat_state(env).size or None) if is_method and env.state() is not None else None
    except NotImplementedError:
        return None
    except AttributeError as error:
        if error.name == "metadata":  # PettingZoo's own state() reads it, to word its NotImplementedError.
            return None
        raise


class GlobalState:
    """`state()`, or every agent's flattened observation, with zeros for absent agents.

    Each agent's copy ends with a one-hot of its place in `possible_agents`. `env` must have been reset.
    """

    def __init__(self, env: Any, spaces: Mapping[Any, Spaces], source: StateSource, turn_based: bool) -> None:
        self._spaces = spaces
        own = _own_size(env) if source in ("auto", "environment") else None
        if own is None and source == "environment":
            raise ConfigError('env.state is "environment", but it has no state(). Use "observations".')
        self._own = own is not None
        self._spans: dict[Any, slice] = {}
        stop = 0
        for agent, each in spaces.items():
            self._spans[agent] = slice(stop, stop := stop + gym.flatdim(each.observation))
        self._shared = own or stop
        wanted = source != "none" and (source != "auto" or self._shared <= _MOST_UNASKED)
        wanted &= self._own or not turn_based or source != "auto"  # There, only the player to move observes.
        self.size = self._shared + len(spaces) if wanted else 0

    def read(self, episodes: Sequence[Episode], views: Mapping[Any, View]) -> dict[Any, NDArray[np.float32]]:
        """For each agent, [copies, size]. Empty if there is no state."""
        if not self.size:
            return {}
        states = np.zeros((len(self._spaces), len(episodes), self.size), np.float32)
        for index, episode in enumerate(episodes):
            if self._own:
                if (state := _flat_state(episode.env)).size != self._shared:
                    raise RelayError(
                        f"The environment's state() had {self._shared} elements and now has {state.size}. "
                        'Keep its size fixed, or set env.state to "observations".'
                    )
                states[:, index, : self._shared] = state
                continue
            for agent, span in self._spans.items():
                if agent in episode.observations:
                    layout = self._spaces[agent].observations
                    seen = layout.row(views[agent].observations, index)
                    states[:, index, span] = np.asarray(gym.flatten(layout.space, seen))
        states[:, :, self._shared :] = np.eye(len(self._spaces))[:, None]
        return dict(zip(self._spaces, states, strict=True))
