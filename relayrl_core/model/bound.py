"""The shortest way to sampled actions for many rows, for the call that training makes most.

Between two steps of an environment all code is cold, so each call that is left out saves microseconds.
"""

from collections.abc import Callable, Iterator

import numpy as np

from relayrl_core.data.arrays import Columns, Flags, Floats, all_finite
from relayrl_core.errors import ModelError
from relayrl_core.model.policy import Decision, Policy

Decide = Callable[[Policy, Columns, Flags | None], Decision]
_NOISE_BLOCK = 8192


def _gumbel_noise(rng: np.random.Generator, rows: int, options: int) -> Iterator[Floats]:
    while True:
        yield from rng.gumbel(size=(_NOISE_BLOCK // (rows * options) + 1, rows, options)).astype(np.float32)


def bind_rows(opened: Policy, rows: int, rng: np.random.Generator | None) -> Decide:
    """`Policy.decide` for one thread, which reuses its buffers.

    Its first argument is `opened`, or that policy with another version or epsilon.
    """
    runner, head, names = opened.runner, opened.head, opened.drawing_outputs
    bind = None if opened.remote else getattr(runner.session, "bind", None)
    if bind is None or rng is None or head is None or opened.best_outputs is None or not runner.takes(rows):
        return lambda policy, observations, masks: policy.decide(observations, masks, rng)
    blank = opened.spaces.observations.zeros(rows)
    fed = {path: blank[path].astype(dtype) for path, _, dtype in runner.feeds}
    results = [np.array(result) for result in runner.run(names, fed)]
    run = bind({name: fed[path] for path, name, _ in runner.feeds}, dict(zip(names, results, strict=True)))
    is_plain = head.is_one_choice and head.kind != "greedy" and opened.spaces.action.dtype == np.intp
    noise = _gumbel_noise(rng, rows, head.logits)

    def decide(policy: Policy, observations: Columns, masks: Flags | None) -> Decision:
        if masks is not None and runner.mask_port is not None:
            return policy.decide(observations, masks, rng)
        for path, array in fed.items():
            array[...] = observations[path]
        try:
            run()
        except Exception as cause:
            raise ModelError(f"The model failed to run: {cause}") from cause
        if is_plain and masks is None and not policy.epsilon and all_finite(logits := results[0].copy()):
            chosen = (logits + next(noise)).argmax(1)  # The usual case of `Head.sample`.
            return Decision({"": chosen}, logits, policy.version, chosen[:, None], logits)
        return policy.conclude([result.copy() for result in results], masks, rng)

    return decide
