"""One MLP that is run on each candidate in turn, so that their order and number do not matter."""

from collections.abc import Callable

import attrs

from relayrl_core import ConfigError
from relayrl_nets.config import NetworkConfig
from relayrl_nets.networks.candidates import CandidateRows
from relayrl_nets.networks.mlp import Mlp, Statistics
from relayrl_nets.tensors.functions import Tensor, cat, stack

_NEVER = 1e4  # Taken from the logit of a candidate that is not allowed.


@attrs.frozen(kw_only=True)
class CandidateMlp(Mlp):
    """Its layers take one candidate with its context. It is called on what `CandidateFeatures` gives.

    The result is each candidate's outputs, end to end. If it is `pooled`, as a state's value is, the last output
    is a logit, and the result is the mean of the other outputs under the softmax of those logits. So it can learn
    to follow the best candidate, or the typical one.
    """

    candidate_size: int
    pooled: bool

    @classmethod
    def of(
        cls, name: str, width: int, outputs: int, config: NetworkConfig, rows: CandidateRows, batch_norm: bool
    ) -> "CandidateMlp":
        """For `width` inputs and `outputs` in all. Outputs that the candidates cannot share evenly are pooled."""
        if batch_norm:
            raise ConfigError("algorithm.batch_norm cannot be used with candidates. Set it to false.")
        pooled = bool(outputs % rows.count)
        inputs = width - rows.count * (rows.size + 1) + rows.size
        each = outputs + 1 if pooled else outputs // rows.count
        return cls(name, inputs, each, config, candidate_size=rows.size, pooled=pooled)

    def __call__(
        self, weight: Callable[[str], Tensor], inputs: Tensor, statistics: Statistics = ()
    ) -> Tensor:
        size, context_size = self.candidate_size, self.inputs - self.candidate_size
        count = (inputs.shape[1] - context_size) // (size + 1)
        context = [inputs[:, -context_size:]] if context_size else []
        pairs = (cat([inputs[:, n * size : (n + 1) * size], *context], 1) for n in range(count))
        outputs = [Mlp.__call__(self, weight, pair) for pair in pairs]
        if not self.pooled:
            return cat(outputs, 1)
        table, allowed = stack(outputs, 1), inputs[:, count * size : count * (size + 1)]
        shares = (table[:, :, -1] + _NEVER * (allowed - 1)).softmax(1)
        return (table[:, :, :-1] * shares.unsqueeze(2)).sum(1)
