"""Keeps absurd readings from the learner, but lets a real and lasting change of scale through."""

import collections
import math
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import numpy as np
from gymnasium import spaces as gym

from relayrl_core import Array, Batch, Candidates, Experience, Flags, Layout, RunConfig, Trainer, take_rows
from relayrl_core.builtin.live.learner.screening import keep_only

# A value is absurd if it is this many times the largest so far. Rewards get more room, since a rare large
# reward may be the task's goal.
_READING_FACTOR, _REWARD_FACTOR = 1e3, 1e4
_ZERO_LIMIT = 1e9  # The limit for an element that has only ever been zero.
# A new size is real once this share of the last so many steps have it.
_LASTING_SHARE, _RECENT_STEPS, _FEWEST_TO_TRUST = 0.05, 256, 3
# An absurd value costs the learner a piece of this many steps, and not its whole trajectory.
_PIECE_STEPS = 8


def _magnitudes(values: Array) -> Array:
    return np.asarray(np.abs(values.reshape(len(values), -1), dtype=np.float64))


def _nth_largest(rows: Array, n: int) -> Array:
    return np.partition(rows, -n, axis=0)[-n] if len(rows) >= n else np.zeros(rows.shape[1])


class _Sizes:
    """How large each element of a column has been. Values within `bounds` always pass. A bound of 0 means unbounded."""

    def __init__(self, bounds: Array, factor: float, least: float) -> None:
        self._largest, self._factor, self._least = bounds, factor, least
        self._steps, self._doubted = 0, collections.deque[tuple[int, Array]](maxlen=_RECENT_STEPS)

    def _beyond(self, sizes: Array) -> Flags:
        # An element that has been tiny so far may still grow to the size of the others, so its limit has a floor.
        known = np.maximum(self._largest, max(min(self._largest.max(), 1), self._least))
        return np.asarray((sizes > np.where(self._largest, self._factor * known, _ZERO_LIMIT)).any(axis=1))

    def absurd(self, values: Array, finals: Array | None = None) -> Flags:
        """A flag for each row of `values`, and then of `finals`. Sizes are learned from `values` alone."""
        sizes = _magnitudes(values)
        self._steps += len(sizes)
        if not self._largest.all():
            self._largest = np.where(self._largest, self._largest, _nth_largest(sizes, _FEWEST_TO_TRUST))
        if (absurd := self._beyond(sizes)).any():
            earlier = [row for step, row in self._doubted if step > self._steps - _RECENT_STEPS]
            lasting = math.ceil(_LASTING_SHARE * max(len(sizes), _RECENT_STEPS))
            self._largest = np.maximum(self._largest, _nth_largest(np.vstack([*earlier, sizes]), lasting))
            absurd = self._beyond(sizes)
            self._doubted.extend((self._steps, row) for row in sizes[absurd])
        self._largest = np.maximum(self._largest, sizes[~absurd].max(axis=0, initial=0))
        return absurd if finals is None else np.concatenate([absurd, self._beyond(_magnitudes(finals))])


def _bounds(leaf: Any) -> Array:
    """Each element's largest bound, or 0 for none. Some environments write "no bound" as a huge number."""
    assert isinstance(leaf.space, gym.Box)
    largest = _magnitudes(np.array([leaf.space.low, leaf.space.high])).max(axis=0)
    return np.where(largest < (1e38 if leaf.dtype.kind == "f" else 2.0**63), largest, 0)


def _readings(batch: Batch) -> Iterator[tuple[str, Any, Array, Array]]:
    """Each leaf of the observation with its path, its column and its final column.

    A step's candidates stand as one row, which has each feature's value of the largest size.
    """
    for path, leaf in batch.spaces.observations.leaves.items():
        column, finals = batch.observations[path], batch.final_observations[path]
        if isinstance(leaf.space, Candidates) and len(column):
            rows, starts = np.concatenate(column), np.cumsum([0, *map(len, column[:-1])])
            low, high = (each.reduceat(rows, starts).astype(np.float64) for each in (np.minimum, np.maximum))
            column = np.where(-low > high, low, high)
            leaf, finals = Layout(leaf.space.row).leaves[""], np.zeros((len(finals), *column.shape[1:]))
        yield path, leaf, column, finals


def _beyond_limit(batch: Batch, limit: float) -> Flags:
    """A flag for each step, and then for each trajectory's end."""

    def large(values: Array | None) -> Flags | bool:
        return values is not None and np.asarray((_magnitudes(values) > limit).any(axis=1))

    steps = large(batch.rewards) | large(batch.samples) | large(batch.states) | large(batch.carries)
    ends = np.zeros(len(batch.lengths), bool) | large(batch.final_states) | large(batch.final_carries)
    for _, leaf, column, finals in _readings(batch):
        steps |= leaf.beyond(column, limit)
        ends |= leaf.beyond(finals, limit)
    for path, leaf in batch.spaces.actions.leaves.items():
        steps |= leaf.beyond(batch.actions[path], limit)
    return np.concatenate([steps, ends])


def _cut(batch: Batch, starts: Flags) -> Batch:
    """The same steps, with a trajectory beginning at each of `starts`, which must include the existing starts."""
    (first,) = starts.nonzero()
    source, last = batch.last_rows.searchsorted(first), np.append(first[1:], len(batch)) - 1
    inner = last != batch.last_rows[source]
    fields = {name: take_rows(getattr(batch, name), source) for name in Batch.end_fields}
    for name in ("observations", "masks", "states", "carries"):
        steps, finals = getattr(batch, name), fields[f"final_{name}"]
        pairs = (
            [(steps[path], finals[path]) for path in steps] if isinstance(steps, dict) else [(steps, finals)]
        )
        for column, final in pairs:
            if column is not None and final is not None:
                final[inner] = column[last[inner] + 1]
    fields["lengths"], fields["observed"] = last + 1 - first, fields["observed"] | inner
    fields["terminated"], fields["truncated"] = fields["terminated"] & ~inner, fields["truncated"] & ~inner
    fields["first_steps"] += first - (batch.last_rows + 1 - batch.lengths)[source]
    return attrs.evolve(batch, **fields)


def _isolate(batch: Batch, absurd: Flags) -> tuple[Batch, Flags]:
    """Cuts the trajectories that have an absurd value into pieces. Returns the batch, and its sound pieces."""
    steps, ends = absurd[: len(batch)], absurd[len(batch) :]
    if not absurd.any():
        return batch, ~ends
    first = batch.last_rows + 1 - batch.lengths
    steps = steps | batch.following(steps, ends)  # A step that led to an absurd reading is unusable too.
    ages = np.arange(len(batch)) - first.repeat(batch.lengths)
    starts = (ages == 0) | (
        np.logical_or.reduceat(steps, first).repeat(batch.lengths) & (ages % _PIECE_STEPS == 0)
    )
    return _cut(batch, starts), ~np.logical_or.reduceat(steps, starts.nonzero()[0])


class ValueScreen:
    """Rejects values beyond `limit`. Unless the user has set the limit, also values far above all earlier ones."""

    def __init__(self, trainer: Trainer, limit: float, warn: Callable[[str], None]) -> None:
        self._trainer, self._limit, self._warn = trainer, limit, warn
        self._adapts = limit == RunConfig().value_limit
        self._sizes: dict[tuple[str, str], _Sizes] = {}
        self._largest_return = limit

    def screen(self, experience: Experience, source: str) -> Experience:
        """The part of the experience that the learner is to get. Rejected steps still count towards `run.steps`."""
        pieces = {
            name: _isolate(batch, self._absurd(name, batch)) for name, batch in experience.batches.items()
        }
        if not all(sound.all() for _, sound in pieces.values()):
            cut = attrs.evolve(experience, batches={name: batch for name, (batch, _) in pieces.items()})
            kept = keep_only(cut, {name: sound for name, (_, sound) in pieces.items()})
            self._trainer.steps += (rejected := experience.steps - kept.steps)
            self._trainer.faults["rejected_steps"] += rejected
            dwarfing = ", or thousands of times the largest before it" if self._adapts else ""
            remedy = " If such values are real, set run.value_limit above them." if self._adapts else ""
            self._warn(
                f"{rejected} steps from {source} are in trajectories with a value beyond run.value_limit, "
                f"{self._limit:g}{dwarfing}. They are stored, but not learned from.{remedy}"
            )
            experience = kept
        # An episode's earlier piece may have held an absurd reward, and then the episode's return is absurd too.
        return attrs.evolve(
            experience, returns=[each for each in experience.returns if abs(each) <= self._largest_return]
        )

    def _absurd(self, name: str, batch: Batch) -> Flags:
        """A flag for each step, and then for each trajectory's end."""
        absurd = _beyond_limit(batch, self._limit)
        if not (self._adapts and len(batch)):
            return absurd
        sound, sizes = np.flatnonzero(~absurd[: len(batch)]), self._sizes
        rows = np.concatenate([sound, np.arange(len(batch), len(absurd))])
        if not len(sound):
            return absurd
        for path, leaf, column, finals in _readings(batch):
            if isinstance(leaf.space, gym.Box) and leaf.dtype.itemsize > 1:
                if (key := (name, f"observation.{path}")) not in sizes:
                    sizes[key] = _Sizes(_bounds(leaf), _READING_FACTOR, 0)
                absurd[rows] |= sizes[key].absurd(column[sound], finals)
        if batch.states is not None and batch.final_states is not None:
            own = sizes.setdefault(
                (name, "state"), _Sizes(np.zeros(batch.states.shape[1]), _READING_FACTOR, 0)
            )
            absurd[rows] |= own.absurd(batch.states[sound], batch.final_states)
        rewards = batch.rewards[sound]
        rejected = sizes.setdefault((name, "reward"), _Sizes(np.zeros(1), _REWARD_FACTOR, 1)).absurd(rewards)
        absurd[sound] |= rejected
        if rejected.any():
            self._largest_return = float(np.abs(rewards[rejected]).min()) / 2
        elif 2 * np.abs(rewards).max() > self._largest_return:  # That size has turned out to be real.
            self._largest_return = self._limit
        return absurd
