"""Self-play: the learner keeps a pool of its earlier models, which are the opponents in its games."""

import logging
from typing import Any

import numpy as np

from relayrl_core import (
    Callback,
    Environment,
    ModelError,
    Pool,
    Run,
    discard_folder,
    load_models,
    replace_models,
)
from relayrl_core.builtin.games.opponents import Opponent, Opposed, check_players


class Snapshots(Callback):
    """Fills `run.pool`. Each member is also a bundle in pool/STEPS, so the pool survives a kill."""

    def __init__(self, run: Run, table: Any) -> None:
        check_players(run.task)
        self._run, self._table, self._folder = run, table, run.folder.pool

    def on_begin(self) -> None:
        # After a kill, some members are newer than the checkpoint. They are kept, since the older members are deleted.
        for steps in sorted(int(each.name) for each in self._folder.glob("*") if each.name.isdecimal()):
            try:
                self._admit(steps)
            except ModelError as cause:
                logging.getLogger("relayrl").warning(
                    "Self-play goes on without a damaged opponent. %s", cause
                )
        self.on_steps()

    def on_steps(self) -> None:
        trainer, pool, every = self._run.trainer, self._run.pool, self._table.snapshot_steps
        if not pool or trainer.steps // every > max(pool) // every:
            with self._run.folder.writing():
                replace_models(trainer.models(), self._folder / str(trainer.steps))
                self._admit(trainer.steps)

    def _admit(self, steps: int) -> None:
        pool = self._run.pool
        pool[steps] = load_models(self._folder / str(steps), self._run.config.backend)
        for old in list(pool)[: -self._table.pool]:
            del pool[old]
            discard_folder(self._folder / str(old))


def against_pool(
    env: Environment, pool: Pool, latest_share: float, backend: str | None, seed: int
) -> Opposed:
    """Each game is against a member of `pool` from a random seat, or the present model plays every seat."""
    rng, opened = np.random.default_rng([seed, 1]), dict[str, Opponent]()

    def draw() -> tuple[int, Opponent | None]:
        # A copy, since in a collector the link's thread changes the pool.
        members = {next(iter(models.values())).id: models for models in pool.copy().values()}
        for left in opened.keys() - members.keys():
            del opened[left]
        seat = int(rng.integers(len(env.task.agents)))
        if rng.random() < latest_share or not members:
            return seat, None
        if (chosen := list(members)[rng.integers(len(members))]) not in opened:
            opened[chosen] = Opponent(env.task, members[chosen], backend)
        return seat, opened[chosen]

    return Opposed(env, draw, seed)
