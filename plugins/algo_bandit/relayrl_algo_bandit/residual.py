"""A network that learns what the crossed features miss, and has a say only as far as it foretells new rewards."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
from gymnasium import spaces as gym

import relayrl_nets as nets
from relayrl_algo_bandit.config import BanditConfig
from relayrl_algo_bandit.features import Pairs
from relayrl_algo_bandit.regression import sigmoid
from relayrl_core import Array, Context, Floats, Spaces, State

BATCH_SIZE, NAME = 256, "residual"
_DECAY = 70.0
"""Weight decay, over the root of the number of rows. Clicks are so noisy that a network soon learns them by heart."""
_AVERAGING = 0.02
_MEMORY = 10_000
"""The network's record fades over this many decisions."""
_LEAST_SAY, _MOST_SAY = (
    0.05,
    1.5,
)  # Weight decay makes the outputs too small, so the best factor may be above 1.


class Residual:
    """Its inputs are the context's features, the option's, and the crossed features' score less its `level`."""

    def __init__(self, config: BanditConfig, context: Context, sizes: tuple[int, int]) -> None:
        self._rate, self._sizes = config.learning_rate, sizes
        inputs = Spaces(gym.Box(-np.inf, np.inf, (sum(sizes) + 1,)), gym.Discrete(1))
        shape = nets.NetworkConfig(hidden=config.network.hidden, activation="relu")
        self.parts = parts = nets.Parts(attrs.evolve(context, task=None), shape, spaces=inputs)
        self._network = parts.policy(NAME, scheme="uniform", output_gain=0.1)
        self._adam = parts.optimizer(self._network)
        self._targets = parts.targets(self._adam)
        self._average = self._targets.of(self._network)
        """The network on a moving average of its weights, which has less noise. Actors run this one."""
        self._step = parts.gradient_step(self._descend)
        self._record = np.zeros(2)
        """Fading sums over new decisions. Their ratio is the least-squares factor of the network's output."""

    @property
    def say(self) -> float:
        """The factor of the network's output that would have foretold the newest rewards best."""
        return float(np.clip(self._record[0] / (self._record[1] + 1e-9), _LEAST_SAY, _MOST_SAY))

    def weights(self) -> dict[str, Array]:
        return self._average.parameters.arrays()

    def adopt(self, weights: Mapping[str, Array], say: float) -> None:
        """Starts from another model's network, whose record is taken for that of a few hundred decisions."""
        self._network.parameters.load(weights)
        self._targets.follow()
        self._record = np.array([say, 1.0]) * 10

    def _inputs(self, pairs: Pairs, scores: Floats) -> Floats:
        options = (
            pairs.options if pairs.options.ndim == 2 else pairs.options[:, None] == np.arange(self._sizes[1])
        )
        return np.hstack([pairs.contexts, options, scores[:, None]], dtype=np.float32)

    def judge(self, pairs: Pairs, scores: Floats, targets: Floats, level: float) -> Floats:
        """Tries the network on decisions that it has not learned from. Returns their scores with its part added."""
        outputs = self._average.predict(self._inputs(pairs, scores - level))[:, 0]
        whole: Floats = scores + self.say * outputs
        means = sigmoid(whole)
        slopes = means * (1 - means)
        # What the network adds to every score alike changes no choice, so it earns no say.
        centred = outputs - (slopes @ outputs) / (slopes.sum() + 1e-9)
        curvature = slopes @ np.square(centred)
        fresh = [(targets - means) @ centred + self.say * curvature, curvature]
        self._record = self._record * np.exp(-len(targets) / _MEMORY) + fresh
        return whole

    def _descend(self, steps: nets.Steps, rate: nets.Tensor) -> dict[str, nets.Tensor]:
        scores = steps.scores + self._network(steps.inputs)[:, 0]
        loss = (nets.softplus(scores) - steps.targets * scores).mean()
        self._adam.minimize(loss, rate)
        self._targets.follow(_AVERAGING)
        return {"loss": loss}

    def learn(self, pairs: Pairs, scores: Floats, targets: Floats, level: float, rows: float) -> None:
        """A gradient step on each `BATCH_SIZE` of the decisions, which were drawn from so many `rows`."""
        columns = {"inputs": self._inputs(pairs, scores - level), "scores": scores, "targets": targets}
        spans = [slice(start, start + BATCH_SIZE) for start in range(0, len(targets), BATCH_SIZE)]
        self._step.run((nets.Minibatch(columns, span, measured=False) for span in spans), rate=self._rate)
        self._network.parameters.values *= float(np.exp(-self._rate * len(spans) * _DECAY / np.sqrt(rows)))

    def state(self, arrays: Mapping[str, Array], **values: Any) -> State:
        return self.parts.state({**arrays, f"{NAME}.record": self._record}, **values)

    def restore(self, state: State) -> None:
        self.parts.restore(state)
        self._record = np.array(state.arrays[f"{NAME}.record"])
