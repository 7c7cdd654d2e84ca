"""Which parts of the environment's observation a teacher gets, and in what form."""

import logging
import re
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces as gym

import relayrl_nets as nets
from relayrl_core import Columns, ConfigError, Layout, Policy, Space


def _only(space: Space, keys: Sequence[str]) -> Space:
    if not keys:
        return space
    if not isinstance(space, gym.Dict):
        raise ConfigError("algorithm.teacher_keys is set, but the observation is not a Dict. Remove it.")
    if missing := [key for key in keys if key not in space.spaces]:
        raise ConfigError(
            f'algorithm.teacher_keys names "{missing[0]}", which the observation lacks. '
            f"Use some of its keys: {', '.join(space.spaces)}."
        )
    if len(set(keys)) < len(keys):
        raise ConfigError("algorithm.teacher_keys names a key twice. List each key once.")
    return gym.Dict([(key, space[key]) for key in keys])


def _named_keys(teacher: Policy, space: Space) -> list[str]:
    """The keys after which another tool's inputs are named, such as "input.KEY", if their sizes add up."""
    if teacher.knows_spaces or not isinstance(space, gym.Dict):
        return []
    names = [name for _, name, _ in teacher.runner.feeds]
    patterns = {key: rf"((input|obs|observations?)[._])?{re.escape(key)}(\..+)?" for key in space.spaces}
    keys = [key for key, pattern in patterns.items() if any(re.fullmatch(pattern, name) for name in names)]
    # A sole input "obs" may well take the key "obs" and further keys.
    given, taken = (
        sum(leaf.size for leaf in layout.leaves.values())
        for layout in (Layout(_only(space, keys)), teacher.spaces.observations)
    )
    return keys if given == taken else []


class TeacherInputs:
    def __init__(self, teacher: Policy, space: Space, keys: Sequence[str]) -> None:
        keys = keys or _named_keys(teacher, space)
        self.space = _only(space, keys)
        """The space of what the teacher gets."""
        self._sole_path: str | None = None
        self._joined: nets.Features | None = None
        if (own := teacher.spaces.observations).flat and isinstance(self.space, gym.Dict):
            self._make_one_input(own.leaves[""].shape, is_guess=not keys)

    def _make_one_input(self, shape: tuple[int, ...], is_guess: bool) -> None:
        """Gives the teacher the Dict's only leaf, or else all its leaves as Gymnasium's FlattenObservation would."""
        layout = Layout(self.space)
        (path, leaf), *others = layout.leaves.items()
        if not others and leaf.shape == shape:
            self._sole_path, self.space = path, leaf.space
            return
        self._joined = joined = nets.Features(layout)
        sizes = ", ".join(f"{path} ({span.stop - span.start})" for path, span in joined.spans().items())
        if shape != (joined.size,):
            raise ConfigError(
                f"algorithm.teacher takes one array of shape {shape}, but the observation has {joined.size} "
                f"numbers: {sizes}. List the keys that it takes, in their order, as algorithm.teacher_keys."
            )
        if is_guess:
            logging.getLogger("relayrl").warning(
                "The teacher takes one array, so it gets these end to end: %s. If it was trained with another "
                "order, set algorithm.teacher_keys.",
                sizes,
            )
        self.space = gym.Box(-np.inf, np.inf, shape)

    def select(self, observations: Columns) -> Columns:
        if self._joined:
            return {"": self._joined.flatten(observations)}
        return observations if self._sole_path is None else {"": observations[self._sole_path]}
