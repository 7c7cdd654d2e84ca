"""What the bandit knows of a decision: the features of its context, and those of the option that was chosen."""

from collections.abc import Mapping

import attrs
import numpy as np
from gymnasium import spaces as gym

import relayrl_nets as nets
from relayrl_core import Array, Batch, ConfigError, Floats, Head, Layout, Spaces

_MOST_FEATURES = 2048


@attrs.frozen(eq=False)
class Pairs:
    """Decisions, a row each. `options` has the chosen candidate's features, or a fixed action's index."""

    contexts: Floats
    options: Array

    def take(self, rows: slice | Array) -> "Pairs":
        return Pairs(self.contexts[rows], self.options[rows])


class PairFeatures:
    """Reads `Pairs` from batches, and standardises them. `key` is `algorithm.network.candidates`."""

    def __init__(self, spaces: Spaces, key: str | None) -> None:
        layout, action = spaces.observations, spaces.action
        if not isinstance(action, gym.Discrete):
            raise ConfigError(
                f"bandit makes one choice, but the action space is {action}. Make it a Discrete, or use "
                "[spaces] candidate and max_candidates."
            )
        self._start = int(action.start)
        self.candidates = found = nets.CandidateRows.find(layout, Head(spaces.actions), key)
        self.rows: nets.Features | None = None
        """The normaliser of a candidate's features. For fixed actions it is None, and so is `candidates`."""
        if found is not None:
            row = Layout(gym.Box(-np.inf, np.inf, (found.size,)))
            self.rows = nets.Features(row, normalize=True, name="candidate")
        self.context = nets.Features(
            layout, normalize=True, name="context", paths=found.context_paths if found else None
        )
        self.sizes = (self.context.size, self.rows.size if self.rows else int(action.n))
        """How many features a context and an option have. A fixed action's are one-hot."""
        if max(self.sizes) > _MOST_FEATURES:
            raise ConfigError(
                f"bandit crosses the observation's {self.sizes[0]:,} features with an option's {self.sizes[1]:,}, "
                f'and takes at most {_MOST_FEATURES:,} of each. Give it fewer, such as an embedding, or use "dqn".'
            )

    def read(self, batch: Batch) -> Pairs:
        """The batch's decisions, as they were given. Also moves the normalisers."""
        self.context.update(batch.observations)
        contexts = self.context.flatten(batch.observations)
        chosen = batch.actions[""].astype(np.int64) - self._start
        if self.candidates is None or self.rows is None:
            return Pairs(contexts, chosen)
        # The candidates that were not chosen count too, since the policy must score those as well.
        allowed = self.candidates.allowed(batch.observations, batch.masks)
        self.rows.update({"": self.candidates.offered(batch.observations, allowed)})
        lists = batch.observations[self.candidates.path]
        options = np.array(
            [rows[index] for rows, index in zip(lists, chosen.tolist(), strict=True)], np.float32
        )
        return Pairs(contexts, options.reshape(len(chosen), -1))

    def standardize(self, pairs: Pairs) -> Pairs:
        options = pairs.options if self.rows is None else self.rows.scale(pairs.options)
        return Pairs(self.context.scale(pairs.contexts), options)

    def state(self) -> dict[str, Array]:
        return self.context.state() | (self.rows.state() if self.rows else {})

    def restore(self, arrays: Mapping[str, Array]) -> None:
        for features in (self.context, self.rows):
            if features is not None:
                features.restore(arrays)
