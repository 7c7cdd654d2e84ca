"""Fits the weights of a policy that was learned from data to the learner that goes on from it."""

import numpy as np

from relayrl_core import Head
from relayrl_nets.arrays import Array
from relayrl_nets.networks.features import Features


def fold_normalizer(saved: dict[str, Array], features: Features, floored: bool) -> None:
    """For a learner that has no normaliser, makes the saved one part of the first layer. Only its clipping is lost.

    A `floored` normaliser gives an element that never varied in the data a vast scale, and not 0.
    """
    recurrent = "encoder.memory.input" in saved
    weight, bias = (
        ("encoder.memory.input", "encoder.memory.input_bias")
        if recurrent
        else ("layer0.weight", "layer0.bias")
    )
    offset = saved.pop("input_offset")
    scale = saved.pop("input_scale")
    (own_offset, own_scale) = features.affine
    matrix = saved[weight].astype(np.float64)
    matrix[:, : features.size] *= np.where(floored & (scale >= 1e3), 0, scale)
    saved[bias] = saved[bias] + matrix[:, : features.size] @ (own_offset - offset)
    matrix[:, : features.size] /= own_scale
    saved[weight] = matrix


def add_spread(saved: dict[str, Array], head: Head, last: str) -> None:
    """Gives the last layer of a bounded `gaussian` policy the further outputs of a `squashed` one."""
    weight = saved[f"{last}.weight"]
    saved[f"{last}.weight"] = np.vstack([weight, np.zeros((head.parameters, weight.shape[1]))])
    saved[f"{last}.bias"] = np.concatenate([saved[f"{last}.bias"], saved.pop("log_std")])
