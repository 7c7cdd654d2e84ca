"""Keeps what one client sends from harming what is learned for all."""

import collections
import copy
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from relayrl_core import Batch, Experience, Flags, Learner, Model, RelayError

_MOST_STREAMS, _SAVED_STREAMS, _MOST_MODELS = 50_000, 4096, 1024


def keep_only(experience: Experience, kept: Mapping[str, Flags]) -> Experience:
    """The flagged trajectories of each policy, with their share of the steps, and their returns if known."""
    batches = {
        name: batch.select(kept[name]) for name, batch in experience.batches.items() if kept[name].any()
    }
    steps = experience.steps * sum(map(len, batches.values())) // sum(map(len, experience.batches.values()))
    ended = np.concatenate([kept[name][b.terminated | b.truncated] for name, b in experience.batches.items()])

    def own(values: object) -> list[float]:
        every = np.array(values, np.float64)
        return every[ended].tolist() if len(every) == len(ended) else []

    return Experience(
        batches, steps, own(experience.returns), {n: own(v) for n, v in experience.metrics.items()}
    )


class Repeats:
    """Recognises repeats by how far each stream has come.

    A stream's pieces arrive in order, also when another process sends them again.
    """

    def __init__(self, saved: Iterable[tuple[str, int, int]] = ()) -> None:
        self._reached = collections.OrderedDict((bytes.fromhex(s), (episode, n)) for s, episode, n in saved)

    def to_save(self) -> list[tuple[str, int, int]]:
        """The most recent streams, whose last pieces a killed agent's queue may still hold."""
        recent = itertools.islice(reversed(self._reached.items()), _SAVED_STREAMS)
        return [(stream.hex(), *place) for stream, place in recent][::-1]

    def note(self, batch: Batch) -> Flags:
        """Returns which of the batch's trajectories are new."""
        new, streams = [], batch.stream_ids.tobytes()
        for index, place in enumerate(zip(batch.episodes.tolist(), batch.first_steps.tolist(), strict=True)):
            before = self._reached.pop(stream := streams[16 * index : 16 * index + 16], None)
            new.append(before is None or place > before)
            self._reached[stream] = max(place, before or place)
        while len(self._reached) > _MOST_STREAMS:
            self._reached.popitem(last=False)
        return np.array(new)


class OwnModels:
    """Tells the steps of the learner's models from the steps of a pinned or an actor's own model, by model id."""

    def __init__(self) -> None:
        self._versions: dict[int, int] = {}

    def add(self, models: Mapping[str, Model], version: int) -> None:
        self._versions |= {int(model.id, 16): version for model in models.values()}
        for old in list(self._versions)[:-_MOST_MODELS]:
            del self._versions[old]

    def mark(self, batch: Batch, recurrent: bool) -> Batch:
        """Numbers the steps by their models, so that they stay fresh when a restart gives a model a new version.

        Steps of any other model get version -1. Steps without a model's id keep their own version.
        """
        if recurrent and batch.carries is None:
            return attrs.evolve(batch, versions=np.full(len(batch), -1))
        if batch.model_ids is None:
            return batch
        ids, places = np.unique(batch.model_ids, return_inverse=True)
        versions = np.array([self._versions.get(each, -1) for each in ids.tolist()], np.int64)[places]
        return attrs.evolve(batch, versions=np.where(batch.model_ids == 0, batch.versions, versions))


class SkipFailedUpdates:
    """A learner whose failed update is undone and reported, so that learning goes on."""

    def __init__(self, learner: Learner, report: Callable[[RelayError], None]) -> None:
        self._learner, self._report = learner, report

    def __getattr__(self, name: str) -> Any:
        return getattr(self._learner, name)

    def learn(self, batches: Mapping[str, Batch], steps: int, progress: float) -> Mapping[str, float] | None:
        # An on-policy update is many gradient steps. An off-policy state holds the replay, and is too large to copy.
        before = None if self._learner.max_version_lag is None else copy.deepcopy(self._learner.state())
        try:
            return self._learner.learn(batches, steps, progress)
        except RelayError as cause:
            if before is not None:
                self._learner.restore(before)
            self._report(cause)
            return None
