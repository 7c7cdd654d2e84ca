"""The distribution over an action space: sampling, masks and scaling, in NumPy."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
from gymnasium import spaces as gym

from relayrl_core.data.arrays import Array, Columns, Flags, Floats
from relayrl_core.data.layout import Layout
from relayrl_core.errors import ConfigError, InputError
from relayrl_core.model.masks import flatten_mask, mask_paths, read_masks

HeadKind = Literal["gaussian", "squashed", "greedy"]
_LARGEST = float(np.finfo(np.float32).max)
_HALF_LOG_TAU = 0.5 * math.log(math.tau)


class Head:
    """Treats any action as some discrete *choices* and some continuous *parameters*.

    A *distribution* row is every choice's logits, then the parameters' means, then their log
    standard deviations. A *sample* row is each choice's index from 0, then the parameters as
    drawn. A bounded parameter is drawn in units where its bounds are -1 and 1.

    A `gaussian` head clips parameters to their bounds and a `squashed` one passes them through
    tanh. A `greedy` head has only choices, and its logits are values of which it takes the highest.
    """

    def __init__(self, actions: Layout, kind: HeadKind = "gaussian") -> None:
        self.actions = actions
        self.kind = kind
        self.choices: list[int] = []
        """How many options each choice has."""
        self.spans: dict[str, slice] = {}
        """Each leaf's columns: among the choices, or for a Box among the parameters."""
        self._starts: dict[str, Array] = {}
        lows, highs = [np.empty(0)], [np.empty(0)]
        for path, leaf in actions.leaves.items():
            if (categories := leaf.categories()) is not None:
                self.spans[path] = slice(len(self.choices), len(self.choices) + leaf.size)
                self._starts[path] = categories[0]
                self.choices += categories[1].tolist()
                continue
            assert isinstance(leaf.space, gym.Box)
            if kind == "greedy" or (kind == "squashed" and not leaf.space.is_bounded()):
                needs = "discrete actions" if kind == "greedy" else "finite bounds on every continuous action"
                raise ConfigError(
                    f"The space of {actions.name(path)} is {leaf.space}, but this algorithm needs {needs}. "
                    "Wrap the environment, or choose another algorithm."
                )
            start = sum(map(len, lows))
            self.spans[path] = slice(start, start + leaf.size)
            lows.append(leaf.space.low.ravel())
            highs.append(leaf.space.high.ravel())
        self.low, self.high = np.concatenate(lows), np.concatenate(highs)
        self._bounds = (
            self.low.clip(-_LARGEST).astype(np.float32),
            self.high.clip(max=_LARGEST).astype(np.float32),
        )
        self.logits, self.parameters = sum(self.choices), len(self.low)
        self.groups = [slice(*pair) for pair in itertools.pairwise([0, *itertools.accumulate(self.choices)])]
        """Each choice's columns among the logits, and in a mask."""
        # Some environments write "no bound" as the largest float32.
        bounded = (np.abs(self.low) < 1e30) & (np.abs(self.high) < 1e30)
        self.bounded = bool(bounded.all())
        """Whether every parameter has both bounds."""
        low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
        self.centre = ((high + low) / 2).astype(np.float32)
        self.radius = ((high - low) / 2).astype(np.float32)
        self._divisor = np.where(self.radius > 0, self.radius, np.float32(1))
        self._repeated: tuple[Any, ...] = (None, *[np.empty((0, self.parameters), np.float32)] * 3)

    @functools.cached_property
    def is_one_choice(self) -> bool:
        leaf = self.actions.leaves.get("")
        return leaf is not None and isinstance(leaf.space, gym.Discrete) and not leaf.space.start

    @functools.cached_property
    def is_one_vector(self) -> bool:
        leaf = self.actions.leaves.get("")
        return leaf is not None and not self.choices and leaf.dtype == np.float32 and len(leaf.shape) == 1

    def read_masks(self, masks: Any, rows: int, width: int | None = None) -> Flags:
        """A boolean copy of `masks`, [rows, logits] or [rows, width]. `check_masks` has yet to check it."""
        if width is None and rows == 1 and isinstance(masks, tuple | list | Mapping):
            masks = flatten_mask(self.actions.space, masks)
        return read_masks(masks, rows, self.logits if width is None else width)

    def flatten_mask(self, mask: Any) -> Array:
        """A copy of one mask, which may have the structure of the action space, as one unchecked row."""
        return flatten_mask(self.actions.space, mask)

    def mask_paths(self, observed: Iterable[str]) -> list[str]:
        """The paths in an observation whose leaves, joined in this order, are the observation's `action_mask`."""
        return mask_paths(observed, self.actions) if self.logits else []

    def find_masks(self, observations: Columns, masks: Any) -> Flags | None:
        """What both `masks` and the observations' own `action_mask` allow. Either may be absent."""
        rows = len(next(iter(observations.values())))
        given = None if masks is None else self.read_masks(masks, rows)
        if "" in observations or not (paths := self.mask_paths(observations)):
            return given
        joined = np.concatenate([observations[path].reshape(rows, -1) for path in paths], axis=1)
        own = read_masks(joined, rows, self.logits)
        return own if given is None else own & given

    def allows_something(self, masks: Flags) -> bool:
        return all(masks[:, group].any(axis=1).all() for group in self.groups)

    def check_masks(self, masks: Flags) -> None:
        if not self.allows_something(masks):
            raise InputError("The mask allows nothing. Allow at least one option of every choice.")

    def sample(
        self,
        distribution: Floats,
        masks: Flags | None,
        rng: np.random.Generator | None,
        epsilon: float = 0.0,
        noise: Floats | None = None,
    ) -> Floats:
        """Draws a sample per row, or without `rng` takes the best. A share `epsilon` is drawn uniformly.

        `noise` is the standard normal draw for the parameters, if the caller has drawn it already.
        """
        if rng is not None and not (self.choices or epsilon):
            normal = (
                rng.standard_normal((len(distribution), self.parameters), np.float32)
                if noise is None
                else noise
            )
            moved: Floats = np.exp(distribution[:, self.parameters :]) * normal
            moved += distribution[:, : self.parameters]
            return moved
        rows, count = len(distribution), len(self.choices)
        samples = np.empty((rows, count + self.parameters), np.float32)
        uniform = rng.random((rows, 1)) < epsilon if rng is not None and epsilon else None
        if count:
            scores: Array = distribution[:, : self.logits]
            if rng is not None:
                # The Gumbel-max trick: the highest noisy logit is a draw from their softmax.
                gumbel = rng.gumbel(size=scores.shape)
                scores = scores if self.kind == "greedy" else scores + gumbel
                scores = scores if uniform is None else np.where(uniform, gumbel, scores)
            if masks is not None:
                scores = np.where(masks, scores, -np.inf)
            for index, group in enumerate(self.groups):
                samples[:, index] = scores[:, group].argmax(axis=1)
        if self.parameters:
            drawn: Array = distribution[:, self.logits : self.logits + self.parameters]
            if rng is not None:
                spread = np.exp(distribution[:, self.logits + self.parameters :])
                drawn = drawn + spread * (
                    rng.standard_normal(drawn.shape, np.float32) if noise is None else noise
                )
                if uniform is not None:
                    anywhere = rng.uniform(-1 + 1e-6, 1 - 1e-6, drawn.shape)
                    if noise is not None:  # erf makes the normal noise uniform, and keeps its correlation.
                        anywhere = np.vectorize(math.erf)(noise / math.sqrt(2)) * (1 - 1e-6)
                    drawn = np.where(
                        uniform, np.arctanh(anywhere) if self.kind == "squashed" else anywhere, drawn
                    )
            samples[:, count:] = drawn
        return samples

    def random_actions(self, rows: int, masks: Flags | None, rng: np.random.Generator) -> Columns:
        """Allowed actions, drawn uniformly. An unbounded parameter is drawn between -1 and 1."""
        level = np.zeros((rows, self.logits + 2 * self.parameters), np.float32)
        return self.decode(self.sample(level, masks, rng, epsilon=1.0))

    def log_prob(
        self, distribution: Floats, samples: Floats, masks: Flags | None, epsilon: Any = 0.0
    ) -> Floats:
        """The log-probability of each sample. For a `squashed` head, this is the density after tanh.

        `epsilon`, a number or one for each row, is the share that was drawn uniformly.
        """
        own = self._own_log_prob(distribution, samples, masks)
        if isinstance(epsilon, float) and not epsilon:
            return own
        allowed = np.ones((1, distribution.shape[1]), bool) if masks is None else masks
        uniform = -sum(
            np.log(allowed[:, group].sum(axis=1)) for group in self.groups
        ) - self.parameters * math.log(2)
        if self.kind == "gaussian":
            uniform = np.where((np.abs(samples[:, len(self.choices) :]) <= 1).all(axis=1), uniform, -np.inf)
        with np.errstate(divide="ignore"):
            mixed: Floats = np.logaddexp(own + np.log1p(-epsilon), uniform + np.log(epsilon)).astype(
                np.float32
            )
        return mixed

    def _own_log_prob(self, distribution: Floats, samples: Floats, masks: Flags | None) -> Floats:
        if self.kind == "greedy":
            best = (self.sample(distribution, masks, None) == samples).all(axis=1)
            return np.where(best, np.float32(0), np.float32(-np.inf))
        total = np.zeros(len(samples), np.float32)
        for index, group in enumerate(self.groups):
            # Options first: NumPy reduces a short leading axis far quicker than a short last one.
            logits = np.ascontiguousarray(distribution[:, group].T)
            if masks is not None:
                logits = np.where(masks[:, group].T, logits, -np.inf)
            logits = logits - logits.max(axis=0)
            chosen = logits[samples[:, index].astype(np.intp), np.arange(len(samples))]
            total += chosen - np.log(np.exp(logits).sum(axis=0))
        if self.parameters:
            drawn = samples[:, len(self.choices) :]
            mean = distribution[:, self.logits : -self.parameters]
            log_std = distribution[:, -self.parameters :]
            density = -0.5 * np.square((drawn - mean) / np.exp(log_std)) - log_std - _HALF_LOG_TAU
            if self.kind == "squashed":
                # log(1 - tanh(u)^2), in a form that stays finite for large u.
                density -= 2 * (math.log(2) - drawn - np.logaddexp(0, -2 * drawn))
            total += density.sum(axis=1)
        return total

    def decode(self, samples: Floats) -> Columns:
        """The actions that the environment gets for these samples."""
        if self.is_one_choice:
            return {"": samples[:, 0].astype(self.actions.leaves[""].dtype)}
        if self.is_one_vector and samples.dtype == np.float32:
            centre, radius, low, high = self._by_rows(len(samples))
            scaled = (np.tanh(samples) if self.kind == "squashed" else samples) * radius
            if centre is not None:
                scaled += centre
            return {"": np.minimum(np.maximum(scaled, low), high)}
        drawn = samples[:, len(self.choices) :]
        return self.assemble(
            samples, (np.tanh(drawn) if self.kind == "squashed" else drawn) * self.radius + self.centre
        )

    def _by_rows(self, rows: int) -> tuple[Any, ...]:
        """The centre (None if zero), radius and bounds, repeated for `rows`. Broadcasting is three times as slow."""
        if len((repeated := self._repeated)[1]) != rows:
            centre, *others = (np.tile(each, (rows, 1)) for each in (self.centre, self.radius, *self._bounds))
            self._repeated = repeated = (centre if self.centre.any() else None, *others)
        return repeated

    def assemble(self, choices: Array, parameters: Array) -> Columns:
        """Actions from choice indices, and from parameters in the environment's units, which are clipped."""
        parameters = np.minimum(np.maximum(parameters, self.low), self.high)
        columns = {}
        for path, leaf in self.actions.leaves.items():
            if path in self._starts:
                values = choices[:, self.spans[path]] + self._starts[path]
            else:
                values = parameters[:, self.spans[path]]
                values = values if leaf.dtype.kind == "f" else np.rint(values)
            columns[path] = values.astype(leaf.dtype).reshape(len(values), *leaf.shape)
        return columns

    def encode(self, actions: Columns) -> Floats:
        """Each choice's index, then the parameters with their bounds at -1 and 1 (after any tanh)."""
        if self.is_one_vector and actions[""].ndim == 2:
            return np.asarray((actions[""] - self.centre) / self._divisor, np.float32)
        rows, count = len(next(iter(actions.values()))), len(self.choices)
        encoded = np.empty((rows, count + self.parameters), np.float32)
        for path, span in self.spans.items():
            values = actions[path].reshape(rows, span.stop - span.start)
            if path in self._starts:
                encoded[:, span] = values - self._starts[path]
            else:
                encoded[:, count:][:, span] = (values - self.centre[span]) / self._divisor[span]
        return encoded
