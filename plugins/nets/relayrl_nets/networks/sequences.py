"""Cuts a batch into the sequences that a recurrent network learns from."""

import numpy as np

from relayrl_core import Batch, Columns, InputError
from relayrl_nets.arrays import Flags, Floats, Integers
from relayrl_nets.networks.memory import CARRY, PLACE

_LONGEST_SEQUENCE = 64


def in_sequences(inputs: Columns, carries: Floats, starts: Flags) -> Columns:
    """Adds the columns that `Memory` needs. `PLACE` rises by 1 within a sequence, and by 2 at each of `starts`."""
    return {**inputs, CARRY: carries, PLACE: np.arange(len(starts)) + np.cumsum(starts)}


def _starts(batch: Batch) -> Flags:
    """The steps at which a sequence starts. A gradient flows back no further than that."""
    ages = np.arange(len(batch)) - np.repeat(batch.last_rows + 1 - batch.lengths, batch.lengths)
    return ages % _LONGEST_SEQUENCE == 0  # type: ignore[no-any-return]


def with_carries(batch: Batch, seen: Columns, reached: Columns) -> tuple[Columns, Columns]:
    """The inputs for a batch's steps and for its final observations, as sequences from the actors' carries."""
    if batch.carries is None or batch.final_carries is None:
        raise InputError("The policy is recurrent, but these steps have no carries. Let its own model act.")
    alone = np.ones(len(batch.lengths), bool)
    return in_sequences(seen, batch.carries, _starts(batch)), in_sequences(
        reached, batch.final_carries, alone
    )


def shuffle_sequences(batch: Batch, rng: np.random.Generator) -> Integers:
    """The batch's rows in a new order, in which each sequence stays whole."""
    sequence = np.cumsum(_starts(batch)) - 1
    return np.argsort(rng.permutation(int(sequence[-1]) + 1)[sequence], kind="stable")
