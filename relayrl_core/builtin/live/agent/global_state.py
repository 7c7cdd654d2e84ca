"""The global state that a team's critics may see."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from relayrl_core import Floats, InputError, Layout


class GlobalState:
    """The agent's first step fixes whether there is a state, and the state's shape."""

    def __init__(self, first: Any, roles: Iterable[str | None]) -> None:
        self._roles, self._layout, self.size = list(roles), None, 0
        if first is not None:
            try:
                self._layout = Layout(gym.Box(-np.inf, np.inf, np.shape(np.float32(first))), "state")
            except (TypeError, ValueError) as cause:
                raise InputError(f"state must be an array of numbers ({cause}). Flatten it.") from cause
            self.size = self._layout.leaves[""].size + len(self._roles)

    def read(self, role: str | None, state: Any) -> Floats | None:
        """The state as an environment would give it: flattened, and followed by a one-hot of the role."""
        if role is None:
            raise InputError(
                "A state is for an agent with several policies. Pass spaces to Agent, or leave it out."
            )
        if (state is None) != (self._layout is None):
            raise InputError(
                f"The agent's first step had {'a' if self._layout else 'no'} state, so each must be alike in that."
            )
        if self._layout is None:
            return None
        place = np.array([[each == role for each in self._roles]], np.float32)
        return np.hstack([self._layout.one(state)[""].reshape(1, -1), place])
