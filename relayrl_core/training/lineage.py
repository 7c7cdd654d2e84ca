"""Which run a model comes from, and which models a run started from."""

import uuid
from collections.abc import Mapping
from typing import Any

import attrs

from relayrl_core.errors import ConfigError
from relayrl_core.model.model import Model, origin_of
from relayrl_core.training.checkpoint import Checkpoint
from relayrl_core.training.folder import RunFolder


@attrs.frozen
class Lineage:
    """It is kept among a checkpoint's counters."""

    run: str | None = attrs.field(factory=lambda: uuid.uuid4().hex[:16])
    """Stays the same when the run is resumed. None for a run whose first checkpoint had no lineage."""
    seeds: tuple[str, ...] = ()
    """The ids of the models that gave it its first weights."""

    @classmethod
    def read(cls, counters: Mapping[str, Any]) -> "Lineage":
        return cls(counters.get("run"), tuple(counters.get("seeds", ())))

    def seeded_by(self, models: Mapping[str, Model]) -> "Lineage":
        return attrs.evolve(self, seeds=tuple(model.id for model in models.values()))

    def includes(self, model: Model) -> bool:
        """Whether the run started from this model, or made it."""
        return model.id in self.seeds or (self.run is not None and origin_of(model).get("run") == self.run)


def steps_of(model: Model) -> int:
    """The steps that its run had taken, or 0 if the model does not say."""
    return steps if type(steps := origin_of(model).get("steps")) is int else 0


def is_untrained(model: Model) -> bool:
    """Whether it is known to have a run's first, random weights."""
    return origin_of(model).get("untrained") is True


def needs_seed(folder: RunFolder, given: Mapping[str, Model]) -> bool:
    """Whether the run in `folder` is to take the given weights, rather than go on with its own.

    Raises `ConfigError` if either choice would throw away something that was learned.
    """
    if not folder.checkpoint.exists():
        return True
    counters = Checkpoint.read(folder.checkpoint, lambda _: False).counters
    lineage = Lineage.read(counters)
    if all(lineage.includes(model) or is_untrained(model) for model in given.values()):
        return False
    if not counters.get("updates"):
        return True
    if lineage.run is None:  # Nothing says what it started from, so it may well be this model.
        return False
    raise ConfigError(
        f"{folder.path} holds a run of {counters['steps']:,} steps that did not start from the given model, and "
        "would replace it. To learn on from the given model, choose another folder as run.out. To go on with "
        "that run, leave out model= and agent.model."
    )
