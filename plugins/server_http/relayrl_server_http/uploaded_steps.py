"""Checks the body of `POST /v1/steps`, and turns it into batches. An error names the field that is wrong."""

import contextlib
import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from relayrl_core import SOLE_POLICY, Array, Batch, Columns, Experience, Flags, InputError, Layout, Policy
from relayrl_server_http.bodies import Steps, Trajectory
from relayrl_server_http.policy_data import split_leaves

_PER_STEP = ("observations", "actions", "samples", "log_probs", "masks", "carries")
_LOG_PROB_TOLERANCE, _RELATIVE_ERROR = 0.05, 1e-3


def read_steps(body: Steps, policy: Policy, known: Mapping[tuple[str, int], Policy]) -> list[Experience]:
    """`known` holds the policies that clients got lately, by model and version. Raises `InputError`."""

    def form(index: int) -> object:
        """Trajectories of one form can share a batch."""
        each = body.trajectories[index]
        return each.samples is None, None if each.final_carry is None else len(each.final_carry)

    parts = []
    for _, group in itertools.groupby(range(len(body.trajectories)), form):
        indices = list(group)
        try:
            parts.append(_Reader(body, indices, policy, known).read())
        except InputError:
            # Reading them together is far quicker, but only reading each alone shows which one is wrong.
            for index in indices:
                with _field(f"trajectories.{index}", "."):
                    _Reader(body, [index], policy, known).read()
            raise
    return parts


@contextlib.contextmanager
def _field(name: str, separator: str = ": ") -> Iterator[None]:
    try:
        yield
    except InputError as cause:
        raise InputError(f"{name}{separator}{cause}") from cause


def _matrix(rows: Sequence[Sequence[float]], width: int, dtype: type = np.float64) -> Array:
    if any(len(row) != width for row in rows):
        raise InputError(f"a row must have {width} numbers.")
    return np.array(rows, dtype).reshape(len(rows), width)


def _leaves(layout: Layout, rows: Sequence[Sequence[float]]) -> dict[str, Array]:
    parts = split_leaves(layout, _matrix(rows, sum(leaf.size for leaf in layout.leaves.values())))
    return {
        path: part.reshape(len(rows), *leaf.shape)
        for (path, leaf), part in zip(layout.leaves.items(), parts, strict=True)
    }


class _Reader:
    """For trajectories of one form."""

    def __init__(
        self, body: Steps, indices: list[int], policy: Policy, known: Mapping[tuple[str, int], Policy]
    ) -> None:
        self._client, self._all = body.client, [body.trajectories[index] for index in indices]
        self._spaces, self._head, self._known = policy.spaces, policy.head, known
        self._lengths = np.array([len(each.rewards) for each in self._all], np.int64)

    def _rows(self, name: str) -> list[Any]:
        return [row for each in self._all for row in getattr(each, name)]

    def _each(self, name: str, dtype: type) -> Array:
        return np.array([getattr(each, name) for each in self._all], dtype)

    def read(self) -> Experience:
        for each in self._all:
            _check_lengths(each)
        with _field("observations"):
            observations = self._columns(self._spaces.observations, "observations")
        with _field("final_observation"):
            finals = self._final_observations()
        observed = np.array([each.final_observation is not None for each in self._all])
        masks, final_masks = self._masks(observations, finals, observed)
        with _field("actions"):
            actions = self._actions(masks)
        ids = b"".join(
            hashlib.blake2b(f"{each.actor} {self._client}".encode(), digest_size=16).digest()
            for each in self._all
        )
        batch = Batch(
            spaces=self._spaces,
            observations=observations,
            masks=masks,
            actions=actions,
            rewards=np.array(self._rows("rewards"), np.float32),
            versions=self._each("version", np.int64).repeat(self._lengths),
            model_ids=np.array([int(each.model, 16) for each in self._all], np.int64).repeat(self._lengths),
            lengths=self._lengths,
            terminated=self._each("terminated", bool),
            truncated=self._each("truncated", bool),
            observed=observed,
            final_observations=finals,
            final_masks=final_masks,
            actor_ids=np.frombuffer(ids, np.uint8).reshape(-1, 16),
            stream_ids=np.frombuffer(ids, np.uint8).reshape(-1, 16),
            episodes=self._each("episode", np.int64),
            first_steps=self._each("first_step", np.int64),
        )
        if (carry := self._all[0].final_carry) is not None:
            with _field("carries"):
                batch.carries = _matrix(self._rows("carries"), len(carry), np.float32)
            batch.final_carries = self._each("final_carry", np.float32)
        if self._all[0].samples is not None:
            with _field("samples"):
                batch.samples = self._samples(actions)
            batch.log_probs = np.array(self._rows("log_probs"), np.float32)
            self._check_log_probs(batch)
        ended = [each for each in self._all if each.terminated or each.truncated]
        returns = [sum(each.rewards) + each.earlier_reward for each in ended]
        lengths = [float(each.first_step + len(each.rewards)) for each in ended]
        return Experience(
            {SOLE_POLICY: batch}, len(batch), returns, {"mean_length": lengths} if ended else {}
        )

    def _columns(self, layout: Layout, name: str) -> Columns:
        return layout.many(layout.nest(_leaves(layout, self._rows(name))))

    def _final_observations(self) -> Columns:
        layout = self._spaces.observations
        finals = layout.zeros(len(self._all))
        for index, each in enumerate(self._all):
            if each.final_observation is not None:
                # Nothing is learned from a terminal observation, and some lie outside their space.
                value = layout.nest(_leaves(layout, [each.final_observation]))
                for path, row in layout.one(value, within=not each.terminated).items():
                    finals[path][index] = row[0]
        return finals

    def _masks(self, observations: Columns, finals: Columns, observed: Flags) -> tuple[Any, Any]:
        """What both the given masks and the observations' own allow, for the steps and for the ends."""
        head, given, last = self._head, None, None
        if any(each.masks is not None or each.final_mask is not None for each in self._all):
            everything: list[bool | float] = [True] * head.logits
            with _field("masks"):
                rows = [row for each in self._all for row in each.masks or [everything] * len(each.rewards)]
                given = _matrix(rows, head.logits, bool)
            with _field("final_mask"):
                rows = [everything if each.final_mask is None else each.final_mask for each in self._all]
                last = _matrix(rows, head.logits, bool)
        with _field("masks"):
            if (masks := head.find_masks(observations, given)) is None:
                return None, None
            head.check_masks(masks)
            return masks, np.where(observed[:, None], np.asarray(head.find_masks(finals, last)), True)

    def _actions(self, masks: Flags | None) -> Columns:
        layout, head = self._spaces.actions, self._head
        actions = self._columns(layout, "actions")
        for path, leaf in layout.leaves.items():
            space, column = leaf.space, actions[path]
            if isinstance(space, gym.Box) and ((column < space.low) | (column > space.high)).any():
                raise InputError(f"{layout.name(path)} is outside its space, {space}. Clip it first.")
        if masks is not None:
            options = head.encode(actions)[:, : len(head.choices)].astype(np.intp)
            starts = np.array([group.start for group in head.groups], np.intp)
            if not np.take_along_axis(masks, options + starts, 1).all():
                raise InputError("an action is one that its mask forbids.")
        return actions

    def _samples(self, actions: Columns) -> Array:
        head, count = self._head, len(self._head.choices)
        samples = _matrix(self._rows("samples"), count + head.parameters, np.float32)
        if (samples[:, :count] != head.encode(actions)[:, :count]).any():
            raise InputError("a choice is not that of its action. Give each choice's index, from 0.")
        return samples

    def _check_log_probs(self, batch: Batch) -> None:
        """An on-policy learner divides by these probabilities, so one wrong client could spoil every update."""
        assert batch.log_probs is not None and batch.samples is not None
        if not self._head.parameters and batch.log_probs.max() > _LOG_PROB_TOLERANCE:
            raise InputError("log_probs: one is above 0, which no choice's is.")
        for key in {(each.model, each.version) for each in self._all}:
            if (policy := self._known.get(key)) is None or policy.head.kind != "gaussian":
                continue  # Only off-policy learners have the other heads, and they do not read log-probabilities.
            rows = np.repeat([(each.model, each.version) == key for each in self._all], self._lengths)
            carries, masks = (None if each is None else each[rows] for each in (batch.carries, batch.masks))
            if (0 if carries is None else carries.shape[1]) != policy.runner.carry_size:
                raise InputError(f"carries: this policy's carry has {policy.runner.carry_size} numbers.")
            observations = {path: column[rows] for path, column in batch.observations.items()}
            distribution = policy.runner.run(policy.drawing_outputs, observations, masks, carries)[-1]
            given = batch.log_probs[rows]
            with np.errstate(all="ignore"):
                own = policy.head.log_prob(distribution, batch.samples[rows], masks, policy.epsilon)
                wrong = ~(np.abs(given - own) <= _tolerance(policy, distribution))
            if wrong.any():
                raise InputError(
                    f"log_probs: one is {given[wrong][0]:g}, but version {policy.version} of the policy gives "
                    f"that sample {own[wrong][0]:g}."
                )


def _tolerance(policy: Policy, distribution: Array) -> Array:
    """For each row. A client rounds otherwise, which counts for more with large logits or narrow distributions."""
    head = policy.head
    logits, means, log_stds = np.split(distribution, [head.logits, head.logits + head.parameters], axis=1)
    sensitivity = np.abs(logits).max(axis=1, initial=0) + ((1 + np.abs(means)) / np.exp(log_stds)).sum(axis=1)
    return np.asarray(_LOG_PROB_TOLERANCE + _RELATIVE_ERROR * sensitivity)


def _check_lengths(trajectory: Trajectory) -> None:
    for name in _PER_STEP:
        if (rows := getattr(trajectory, name)) is not None and len(rows) != len(trajectory.rewards):
            raise InputError(
                f"{name}: it has {len(rows)} rows, but there are {len(trajectory.rewards)} rewards."
            )
    for pair in (("samples", "log_probs"), ("carries", "final_carry")):
        if len(missing := [name for name in pair if getattr(trajectory, name) is None]) == 1:
            raise InputError(f"{missing[0]}: it is missing. Give both {pair[0]} and {pair[1]}, or neither.")
