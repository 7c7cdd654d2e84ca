"""Acting on the learner's own network, where that is quicker than the exported graph on one thread."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from relayrl_core import Columns, Head
from relayrl_nets.arrays import Array, Floats
from relayrl_nets.networks.distributions import LOG_STD_RANGE
from relayrl_nets.networks.network import Network

# Multiplications in a call, from which torch's overhead pays: on a GPU, and on the CPU's several threads.
_WORTH_A_GPU, _WORTH_THREADS = 8_000_000, 600_000_000


def device_acting(
    head: Head, policy: Network, inputs: Callable[[Columns], Any], readout: Array | None
) -> Callable[[Columns], Floats | None] | None:
    """A `LiveWeights.distribution`."""
    compute, encoder = policy.parameters.compute, policy.encoder
    assert encoder is not None and policy.mlp is not None
    if (
        compute.tuned
        or encoder.carry_size
        or encoder.candidates
        or (compute.device == "cpu" and not encoder.cnns)
    ):
        return None
    cost = sum(cnn.cost() for cnn in encoder.cnns.values()) + sum(
        each.inputs * each.outputs for each in policy.mlp.layers
    )
    fewest = math.ceil((_WORTH_THREADS if compute.device == "cpu" else _WORTH_A_GPU) / cost)

    def distribution(observations: Columns) -> Floats | None:
        if len(next(iter(observations.values()))) < fewest:
            return None
        outputs = policy.predict(inputs(observations))
        outputs = outputs if readout is None else (outputs @ readout).astype(np.float32)
        if head.kind == "squashed":
            spread = outputs[:, head.logits + head.parameters :]
            spread.clip(*LOG_STD_RANGE, out=spread)
        elif head.parameters:
            log_std = compute.to_numpy(policy.parameters[f"{policy.name}.log_std"])
            outputs = np.concatenate([outputs, np.broadcast_to(log_std, (len(outputs), len(log_std)))], 1)
        return outputs

    return distribution
