"""The pool of a run's earlier models, which it plays against."""

import logging

import numpy as np

from relayrl_core.acting.loading import load_models
from relayrl_core.acting.opponents import Opponent
from relayrl_core.data.batch import Experience
from relayrl_core.errors import ModelError
from relayrl_core.model.backend import Backend
from relayrl_core.training.folder import discard, replace_models
from relayrl_core.training.run import Run, writing


class Pool:
    """Each member is a bundle in pool/STEPS."""

    def __init__(self, run: Run, backend: Backend) -> None:
        assert run.config.self_play is not None
        self._run, self._backend, self._table = run, backend, run.config.self_play
        self._folder = run.folder.pool
        self._rng = np.random.default_rng([run.config.run.seed, run.trainer.steps, 1])
        self._members: dict[int, Opponent] = {}
        # After a kill, some members are newer than the checkpoint. They stay, since the older ones are gone.
        for steps in sorted(int(each.name) for each in self._folder.glob("*") if each.name.isdecimal()):
            try:
                self._admit(steps)
            except ModelError as cause:
                logging.getLogger("relayrl").warning(
                    "Self-play goes on without a damaged opponent. %s", cause
                )
        self._snapshot_if_due()

    def _admit(self, steps: int) -> None:
        self._members[steps] = Opponent(self._run.task, load_models(self._folder / str(steps)), self._backend)
        for old in list(self._members)[: -self._table.pool]:
            del self._members[old]
            discard(self._folder / str(old))

    def _snapshot_if_due(self) -> None:
        trainer, every = self._run.trainer, self._table.snapshot_steps
        if not self._members or trainer.steps // every > max(self._members) // every:
            with writing(self._run.folder):
                replace_models(trainer.models(), self._folder / str(trainer.steps))
                self._admit(trainer.steps)

    def add(self, experience: Experience) -> bool:
        """As `Run.add`."""
        changed = self._run.add(experience)
        self._snapshot_if_due()
        return changed

    def draw(self) -> tuple[int, Opponent | None]:
        """A seat, and a member to play against, or None for the present model."""
        seat, members = int(self._rng.integers(len(self._run.task.agents))), list(self._members.values())
        return seat, None if self._rng.random() < self._table.latest_share else members[
            self._rng.integers(len(members))
        ]
