"""The weights of the two entropy bonuses."""

import math

import numpy as np

from relayrl_algo_sac.arrays import Flags
from relayrl_algo_sac.config import SacConfig, first_temperature
from relayrl_algo_sac.loss import Pair
from relayrl_backend_torch import Adam, Compute, Parameters
from relayrl_core import Head


class Temperatures:
    """Each rises while its entropy is below its target, and falls while it is above."""

    def __init__(self, config: SacConfig, head: Head, compute: Compute) -> None:
        self._setting, self._compute = config.ent_coef, compute
        self._options, self._share = max(head.logits, 1), config.target_choice_entropy
        target = -head.parameters if config.target_entropy == "auto" else config.target_entropy
        self._target = target if head.parameters else 0.0
        first = first_temperature(config.ent_coef) if isinstance(config.ent_coef, str) else 1.0
        self.weights = Parameters({"log_temperatures": np.full(2, math.log(first), np.float32)}, compute)
        self.adam = Adam(self.weights, name="adam.temperatures")

    def __call__(self, progress: float) -> Pair:
        if isinstance(self._setting, str):
            return Pair(*np.exp(self._compute.to_numpy(self.weights.values)).tolist())
        return Pair(self._setting(progress), self._setting(progress))

    def learn(self, entropies: Pair, masks: Flags | None, rate: float) -> None:
        if not isinstance(self._setting, str):
            return
        # A target beyond what the masks allow would raise the temperature for ever.
        most = math.log(self._options) if masks is None else float(np.log(masks.sum(axis=1)).mean())
        self.weights.gradients[0] = entropies.choice - self._share * most
        self.weights.gradients[1] = entropies.parameters - self._target
        self.adam.step(rate)
