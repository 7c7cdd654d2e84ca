"""The replay: a ring of observations, each stored once, with the step that was taken from it."""

import itertools
import math
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from relayrl_core import Batch, Columns, ConfigError, Head, Layout, State
from relayrl_nets.arrays import Array, Flags, Floats, Integers
from relayrl_nets.networks.history import History
from relayrl_nets.replay.frames import Frames, stack_axis
from relayrl_nets.replay.lists import lists_beyond, pack_lists, unpack_lists
from relayrl_nets.replay.priorities import SumTree
from relayrl_nets.replay.ram import available_bytes, copy_releasing
from relayrl_nets.replay.recency import Recency
from relayrl_nets.replay.streams import Streams

_LEAST_ERROR = 1e-6  # So that every step can be drawn again.


@attrs.define(kw_only=True, eq=False)
class Transitions:
    """Steps drawn from a replay, each with what it led to."""

    slots: Integers
    observations: Columns
    next_observations: Columns
    masks: Flags | None
    next_masks: Flags | None
    actions: Floats
    """As `Head.encode` gives them."""
    rewards: Floats
    terminated: Flags
    weights: Floats
    """Importance weights, of which the largest is 1."""
    discounts: Floats | None = None
    """With n-step returns, what the value of `next_observations` is to be multiplied by."""
    windows: Floats | None = None
    next_windows: Floats | None = None
    """With a `History`, each observation together with its past."""


class Replay:
    """Observations get serial numbers as they come, and number n lies in slot `n % capacity`.

    A step names the slot that it led to, which is newer and so outlives it. The last observation
    of a trajectory that did not terminate is a *tail*: a slot without a step, until the next
    piece of that episode comes. With `alpha`, steps are drawn by priority.

    With a `history`, an observation also names the step that led to it, and its past is gathered when it is
    drawn. Where that past is overwritten or never came, the episode seems to begin with what is left of it.
    """

    def __init__(
        self,
        observations: Layout,
        head: Head,
        capacity: int,
        alpha: float | None = None,
        history: History | None = None,
    ) -> None:
        self._history = history
        self._layout, self._head, self._capacity, self._alpha = observations, head, capacity, alpha
        seen = {f"observation.{path}": (leaf.shape, leaf.dtype) for path, leaf in observations.leaves.items()}
        if observations.candidates:
            seen[f"observation.{observations.candidates}"] = ((), np.dtype(object))
        kinds: dict[str, tuple[tuple[int, ...], Any]] = {
            **seen,
            # Not "allowed", so that without masks it stays untouched.
            "forbidden": ((0 if observations.candidates else head.logits,), bool),
            "actions": ((len(head.choices) + head.parameters,), np.float32),
            "rewards": ((), np.float32),
            "terminated": ((), bool),
            "following": ((), np.int64),
            "has_step": ((), bool),
        }
        if history:
            kinds["previous"] = ((), np.int64)  # A serial number, or -1.
        row = sum(np.dtype((dtype, shape)).itemsize for shape, dtype in kinds.values())
        axes = {name: axis for name, kind in seen.items() if (axis := stack_axis(*kind)) is not None}
        for name, axis in axes.items():  # A step then brings one new frame.
            row -= math.prod(seen[name][0]) - math.prod(seen[name][0]) // seen[name][0][axis]
        row += 0 if alpha is None else 9  # A float64, and its share of the sums.
        self.nbytes = row * capacity
        if (room := available_bytes()) is not None and self.nbytes > room:
            raise self._too_large(
                f"only {room / 2**30:,.1f} GiB is available. Lower it to under {room // row:,}"
            )
        try:
            self._columns: dict[str, Any] = {
                name: Frames(capacity, shape, axes[name])
                if name in axes
                else np.zeros((capacity, *shape), dtype)
                for name, (shape, dtype) in kinds.items()
            }
            self._tree = None if alpha is None else SumTree(capacity)
        except (MemoryError, ValueError) as cause:
            raise self._too_large("the system refuses that much. Lower it") from cause
        self._observations = {path: self._columns[f"observation.{path}"] for path in observations.leaves}
        self._tails: OrderedDict[bytes, tuple[int, int, int]] = OrderedDict()
        """By stream, oldest first: the episode, the step within it, and the serial number."""
        self._written = self._steps = 0
        self._highest = 1.0
        self.masked = False

    def _too_large(self, problem: str) -> ConfigError:
        return ConfigError(
            f"algorithm.buffer_size is {self._capacity:,}, so the replay needs "
            f"{self.nbytes / 2**30:,.1f} GiB of memory, but {problem}."
        )

    def __len__(self) -> int:
        """How many steps can be drawn."""
        return self._steps

    def add(self, batch: Batch) -> None:
        """Takes steps whose outcomes are known: see `Batch.learnable`."""
        if batch.masks is not None:
            self._head.check_masks(batch.masks)
        actions, columns, capacity = self._head.encode(batch.actions), self._columns, self._capacity
        if len(actions) == 1 and self._extend(batch, actions):
            return
        begun = self._written
        serials, reached = self._number(batch)
        oldest = self._written - capacity
        while self._tails and next(iter(self._tails.values()))[2] < oldest:
            self._tails.popitem(last=False)

        taken = np.arange(max(begun, oldest), self._written) % capacity
        self._steps -= int(np.count_nonzero(columns["has_step"][taken]))
        columns["has_step"][taken] = False
        # A batch may be longer than the ring.
        rows = np.flatnonzero(serials >= oldest)
        ends = np.flatnonzero((reached >= oldest) & ~batch.terminated)
        slots, tails = serials[rows] % capacity, reached[ends] % capacity
        for path, column in self._observations.items():
            column[tails] = batch.final_observations[path][ends]
            column[slots] = batch.observations[path][rows]
        self.masked |= batch.masks is not None or batch.final_masks is not None
        if self.masked:
            final = batch.final_masks
            # An episode's last mask may allow nothing. It then forbids nothing, so its value stays finite.
            forbidden = False if final is None else ~final[ends] & final[ends].any(axis=1, keepdims=True)
            columns["forbidden"][tails] = forbidden
            columns["forbidden"][slots] = False if batch.masks is None else ~batch.masks[rows]
        columns["actions"][slots] = actions[rows]
        columns["rewards"][slots] = batch.rewards[rows]
        columns["terminated"][slots] = batch.at_steps(batch.terminated)[rows]
        columns["following"][slots] = following = batch.following(serials, reached)[rows] % capacity
        if self._history:
            going = ~columns["terminated"][slots]
            columns["previous"][taken] = -1
            columns["previous"][following[going]] = serials[rows][going]
        columns["has_step"][slots] = True
        self._steps += len(slots)
        if self._tree is not None:
            changed = np.concatenate([taken, slots])
            self._tree.set(changed, columns["has_step"][changed] * self._highest)

    def _extend(self, batch: Batch, actions: Floats) -> bool:
        """Takes a lone step that goes on from the newest observation, as most do, without NumPy's overhead."""
        stream, serial, capacity = batch.stream_ids.tobytes(), self._written - 1, self._capacity
        place = (batch.episodes.item(), batch.first_steps.item())
        slot = serial % capacity
        tail = self._written % capacity
        usual = not (
            self.masked or self._tree or batch.masks is not None or batch.terminated[0] or batch.truncated[0]
        )
        if not (
            usual
            and self._tails.get(stream) == (*place, serial)
            and _equal(self._observations, slot, batch.observations, 0)
        ):
            return False
        columns = self._columns
        for path, column in self._observations.items():
            column[tail] = batch.final_observations[path][0]
        columns["actions"][slot], columns["rewards"][slot] = actions[0], batch.rewards[0]
        columns["terminated"][slot], columns["following"][slot] = False, tail
        if self._history:
            columns["previous"][tail] = serial
        self._steps += 1 - columns["has_step"].item(tail)
        columns["has_step"][slot], columns["has_step"][tail] = True, False
        self._tails[stream] = (place[0], place[1] + 1, self._written)
        self._written += 1
        return True

    def _number(self, batch: Batch) -> tuple[Integers, Integers]:
        """Serial numbers for each step, and for where each trajectory led. A terminated one leads nowhere new."""
        (keys, previous, is_newest, _), lengths = Streams.of(batch.stream_ids), batch.lengths
        first_rows, is_cut = lengths.cumsum() - lengths, ~(batch.terminated | batch.truncated)
        ends = np.stack([batch.episodes, batch.first_steps + lengths], 1)
        # A trajectory may go on from the tail that its stream left in the replay, or in this batch.
        tails, within = (
            np.array([*map(self._tails.pop, keys, itertools.repeat((-1, -1, -1)))]).reshape(-1, 3),
            previous >= 0,
        )
        tails[within, :2] = ends[previous[within]]
        joins = np.where(within, is_cut[previous], tails[:, 2] >= max(self._written - self._capacity, 0))
        joins &= (tails[:, 0] == batch.episodes) & (tails[:, 1] == batch.first_steps)
        for kind, columns, rows in (
            (joins & ~within, self._observations, tails[:, 2] % self._capacity),
            (joins & within, batch.final_observations, previous),
        ):
            if kind.any():
                joins[kind] = _equal_rows(columns, rows[kind], batch.observations, first_rows[kind])

        written = self._written + np.concatenate([[0], np.cumsum(lengths - joins + ~batch.terminated)])
        serials = np.repeat(written[:-1] - joins - first_rows, lengths) + np.arange(len(batch))
        reached, self._written = written[1:] - 1, int(written[-1])
        serials[first_rows[joins]] = np.where(within, reached[previous], tails[:, 2])[joins]
        reached = np.where(batch.terminated, serials[first_rows + lengths - 1], reached)
        left = zip(*ends.T.tolist(), reached.tolist(), strict=True)
        self._tails.update(itertools.compress(zip(keys, left, strict=True), is_cut & is_newest))
        return serials, reached

    def sample(
        self,
        count: int,
        rng: np.random.Generator,
        beta: float = 1.0,
        *,
        n_steps: int = 1,
        gamma: float = 1.0,
        recency: Recency | None = None,
    ) -> Transitions:
        """Draws with replacement, from a replay that is not empty.

        With `n_steps`, each reward is the discounted sum of up to that many, as far as its episode is stored.
        """
        columns = self._columns
        if self._tree is None:
            slots, weights = self._any_slots(count, rng, recency), np.ones(count, np.float32)
            while len(again := (~columns["has_step"].take(slots)).nonzero()[0]):
                slots[again] = self._any_slots(len(again), rng, recency)
        else:
            slots = self._tree.draw(count, rng)
            priorities = self._tree.values[slots]
            weights = ((priorities.min() / priorities) ** beta).astype(np.float32)
        following, rewards, terminated = (
            columns[name].take(slots) for name in ("following", "rewards", "terminated")
        )
        discounts: Any = np.full(count, gamma, np.float32) if n_steps > 1 else None
        for _ in range(n_steps - 1):
            going = columns["has_step"][following] & ~terminated
            rewards += np.where(going, discounts * columns["rewards"][following], 0)
            discounts = np.where(going, discounts * np.float32(gamma), discounts)
            terminated |= going & columns["terminated"][following]
            following = np.where(going, columns["following"][following], following)
        return Transitions(
            slots=slots,
            observations=self._observations_at(slots),
            next_observations=self._observations_at(following),
            windows=self._windows_at(slots),
            next_windows=self._windows_at(following),
            masks=~columns["forbidden"][slots] if self.masked else None,
            next_masks=~columns["forbidden"][following] if self.masked else None,
            actions=columns["actions"].take(slots, 0),
            rewards=rewards,
            terminated=terminated,
            discounts=discounts,
            weights=weights,
        )

    def _any_slots(self, count: int, rng: np.random.Generator, recency: Recency | None) -> Integers:
        """Filled slots, which need not have a step."""
        filled = min(self._written, self._capacity)
        if recency is None:
            return rng.integers(filled, size=count)
        return (self._written - 1 - recency.ages(count, filled, rng)) % self._capacity

    def _observations_at(self, slots: Integers) -> Columns:
        return {path: column.take(slots, 0) for path, column in self._observations.items()}

    def _windows_at(self, slots: Integers) -> Floats | None:
        if (history := self._history) is None:
            return None
        oldest = max(self._written - self._capacity, 0)

        def previous(slots: Integers) -> Integers:
            serials = self._columns["previous"].take(slots)
            return np.where(serials < oldest, -1, serials % self._capacity)

        def observations(slots: Integers) -> Columns:
            return {path: self._observations[path].take(slots, 0) for path in history.paths}

        return history.from_steps(slots, previous, observations, self._columns["actions"])

    def reprioritize(self, slots: Integers, errors: Floats) -> None:
        """Takes the absolute errors of the last minibatch. New steps get the highest priority so far."""
        if self._tree is not None and self._alpha is not None:
            priorities = (errors.astype(np.float64) + _LEAST_ERROR) ** self._alpha
            self._tree.set(slots, priorities)
            self._highest = max(self._highest, float(priorities.max()))

    def state(self) -> State:
        """Views of the filled part."""
        filled = min(self._written, self._capacity)
        arrays: dict[str, Array] = {}
        for name, column in self._kept(self.masked).items():
            if not isinstance(column, Frames) and column.dtype == object:
                arrays |= {f"{key}.{name}": array for key, array in pack_lists(column[:filled]).items()}
                continue
            own = column.state(filled) if isinstance(column, Frames) else {}
            arrays |= {f"{key}.{name}": array for key, array in own.items()} or {name: column[:filled]}
        if self._tree is not None:
            arrays["priorities"] = self._tree.values[:filled]
        arrays["streams"] = np.frombuffer(b"".join(self._tails), np.uint8).reshape(-1, 16)
        arrays["tails"] = np.array(list(self._tails.values()), np.int64).reshape(-1, 3)
        values = {"capacity": self._capacity, "written": self._written}
        return State(
            {f"replay.{name}": array for name, array in arrays.items()},
            {"replay": values | {"highest": self._highest, "masked": self.masked}},
        )

    def restore(self, state: State) -> None:
        """Steps that were saved without priorities get equal ones."""
        values = state.values["replay"]
        arrays = {name.removeprefix("replay."): array for name, array in state.arrays.items()}
        capacity, written = values["capacity"], values["written"]
        if capacity != self._capacity and written > min(capacity, self._capacity):
            raise ConfigError(
                f"algorithm.buffer_size is {self._capacity:,}, but the checkpoint's replay was filled with "
                f"{capacity:,}. Set it back, or start afresh."
            )
        filled, before = min(written, capacity), min(self._written, self._capacity)
        self._columns["has_step"][:before] = False
        for name, column in self._kept(values["masked"] or self.masked).items():
            if name == "forbidden" and name not in arrays:
                column[:filled] = False
            elif f"frames.{name}" in arrays:
                column.restore({key: arrays[f"{key}.{name}"] for key in ("frames", "frame_ids")})
            elif isinstance(column, Frames):  # The first release stored whole stacks.
                column[np.arange(filled)] = arrays[name]
            elif column.dtype == object:
                column[:filled] = unpack_lists(arrays, name)
            else:
                copy_releasing(column[:filled], arrays[name])
        if self._tree is not None:
            self._tree = SumTree(self._capacity)
            self._tree.set(np.arange(filled), arrays.get("priorities", arrays["has_step"]))
        tails = zip(arrays["streams"], arrays["tails"].tolist(), strict=True)
        self._tails = OrderedDict((stream.tobytes(), tuple(tail)) for stream, tail in tails)
        self._written, self._steps = written, int(np.count_nonzero(arrays["has_step"]))
        self._highest, self.masked = values["highest"], values["masked"]

    def drop_beyond(self, limit: float) -> int:
        """Drops the steps that have, or lead to, a value beyond the limit. Returns how many."""
        columns, filled = self._columns, min(self._written, self._capacity)
        seen = np.zeros(self._capacity, bool)
        for path, leaf in self._layout.leaves.items():
            if path == self._layout.candidates:
                seen[:filled] |= lists_beyond(self._observations[path][:filled], leaf.space, limit)
            elif leaf.dtype.itemsize > 1:
                seen[:filled] |= leaf.beyond(self._observations[path][:filled], limit)
        large = (np.abs(columns["rewards"][:filled]) > limit) | (
            np.abs(columns["actions"][:filled]) > limit
        ).any(1)
        wrong = large | seen[:filled] | seen[columns["following"][:filled]]
        slots = np.flatnonzero(wrong & columns["has_step"][:filled])
        columns["has_step"][slots] = False
        if self._history:  # Nor may they be part of a later step's past.
            columns["previous"][columns["following"][slots]] = -1
        self._steps -= len(slots)
        if self._tree is not None and len(slots):
            self._tree.set(slots, 0.0)
        return len(slots)

    def observations(self) -> Iterator[Columns]:
        """Those of all its steps, some at a time."""
        slots = np.flatnonzero(self._columns["has_step"])
        for start in range(0, len(slots), 1024):
            yield self._observations_at(slots[start : start + 1024])

    def _kept(self, masked: bool) -> dict[str, Any]:
        return {name: column for name, column in self._columns.items() if masked or name != "forbidden"}


def _equal_rows(first: Mapping[str, Any], rows: Integers, second: Columns, other_rows: Integers) -> Flags:
    each = [
        (column[rows] == second[path][other_rows]).reshape(len(rows), -1).all(1)
        for path, column in first.items()
    ]
    return np.asarray(np.all(each, 0))


def _equal(first: Mapping[str, Array], row: int, second: Mapping[str, Array], other_row: int) -> bool:
    return all(column[row].tobytes() == second[path][other_row].tobytes() for path, column in first.items())
