"""Cuts a batch into the sequences that a recurrent network learns from."""

import numpy as np

from relayrl_core import Batch, Columns
from relayrl_nets.arrays import Flags, Floats
from relayrl_nets.networks.memory import CARRY, PLACE

_LONGEST_SEQUENCE = 64


def in_sequences(inputs: Columns, carries: Floats, starts: Flags) -> Columns:
    """The gap between two sequences' places tells them apart."""
    return {**inputs, CARRY: carries, PLACE: np.arange(len(starts)) + np.cumsum(starts)}


def sequence_starts(batch: Batch) -> Flags:
    """The steps at which a sequence starts. A gradient reaches back to there."""
    ages = np.arange(len(batch)) - np.repeat(batch.last_rows + 1 - batch.lengths, batch.lengths)
    return ages % _LONGEST_SEQUENCE == 0  # type: ignore[no-any-return]
