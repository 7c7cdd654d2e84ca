"""Takes steps at almost no cost in Python, for as long as they are quiet.

A quiet step brings only observations and rewards: no episode ends, and no mask comes. The environment
writes the observations straight into the policy's input. Many quiet steps become one record of many rows.
"""

import array
import itertools
import math
from collections.abc import Callable, Mapping

import numpy as np
from gymnasium import spaces as gym

from relayrl_core.data.arrays import Array, Floats, all_finite
from relayrl_core.data.steps import Step, View
from relayrl_core.model.policy import Policy
from relayrl_core.plugins.environment import Environment, Outcome, QuietStep

Record = Callable[[Mapping[str, Step], Mapping[str, Outcome]], object]
"""Checks and records the steps and their outcomes, by agent."""


def can_stretch(policy: Policy) -> bool:
    """Whether the policy is compiled, has no memory, and maps one vector of floats to one choice or one vector."""
    seen, head = policy.spaces.observation, policy.head
    if policy.compiled is None or policy.memory_size:
        return False
    return (
        isinstance(seen, gym.Box)
        and len(seen.shape) == 1
        and seen.dtype == np.float32
        and (head.is_one_choice or head.is_one_vector)
    )


class Stretch:
    """For the sole `agent` of `env`, and for every version of this policy's live weights."""

    def __init__(
        self,
        env: Environment,
        agent: str,
        policy: Policy,
        copies: int,
        rng: np.random.Generator,
        record: Record,
    ) -> None:
        assert policy.compiled is not None
        self._agent, self._copies, self._record = agent, copies, record
        self._sampler = sampler = policy.compiled.sampler(copies, rng)
        self._action = next(iter(policy.spaces.actions.leaves.values()))
        self._step_plainly: QuietStep = lambda _: env.step(
            {agent: {"": self._as_actions(sampler.actions).copy()}}
        )
        # A subclass or a wrapper with a `step` of its own must not be passed over.
        owner = next((kind for kind in type(env).__mro__ if "step" in vars(kind)), object)
        bind = vars(owner).get("bind_quiet_step")
        self._step_in_place = bind(env, sampler.actions, sampler.observations) if bind else self._step_plainly
        self.rewards = array.array("f")
        """The rewards of the quiet steps that are not yet recorded."""
        self._policies: list[Policy] = []
        """The policy that took each of those steps."""

    def _as_actions(self, chosen: Floats) -> Array:
        return chosen if self._action.shape else chosen[:, 0].astype(self._action.dtype)

    def play(self, policy: Policy, view: View, most: int, stopped: Callable[[], bool]) -> bool:
        """Steps every copy up to `most` times, or up to a step that is not quiet. Returns false if the policy failed.

        `view` is what followed the last step that was recorded.
        """
        sampler, rewards, policies, outcomes = self._sampler, self.rewards, self._policies, None
        step, before = self._step_in_place, len(rewards)
        if not before:
            sampler.observations[...] = view.observations[""]
            step = step if view.active is None else self._step_plainly
        sampler.epsilon[0], most = policy.epsilon, most + len(policies)
        try:
            while (is_sound := sampler.choose()) and (outcomes := step(rewards)) is None:
                policies.append(policy)
                if len(policies) == most or stopped():
                    break
        except BaseException:
            self.flush()  # The steps before a failure are good.
            raise
        if outcomes is not None:
            last = self.flush()
            self._record({self._agent: self._step(last, [policy])}, outcomes)
        elif not (is_sound and math.isfinite(sum(rewards[before:])) and all_finite(sampler.observations)):
            self.flush()
        return is_sound

    def flush(self) -> list[Floats]:
        """Records the quiet steps. Returns the sampler's columns for a step that followed them."""
        columns, copies, policies = self._sampler.take(), self._copies, self._policies[:]
        if not policies:
            return columns
        rewards = np.array(self.rewards, np.float32)
        del self.rewards[:], self._policies[:]
        seen = columns[0]  # Each step's observations, and then the ones that the last step led to.
        if len(seen) == len(rewards):
            seen = np.concatenate([seen, self._sampler.observations])
        cuts = [0, len(policies)]
        if not (all_finite(rewards) and all_finite(seen)):
            # Record the good steps first, and then the first bad step alone, for which `record` raises.
            bad = int(np.argmin(np.isfinite(rewards) & np.isfinite(seen[copies:]).all(axis=1))) // copies
            cuts = [0, bad, bad + 1] if bad else [0, 1]
        for first, stop in itertools.pairwise(cuts):
            rows = slice(first * copies, stop * copies)
            reached = View({"": seen[rows.stop : rows.stop + copies]})
            no_ends = np.zeros(rows.stop - rows.start, bool)
            outcome = Outcome(rewards[rows], no_ends, no_ends, no_ends[:copies], reached, reached)
            step = self._step([column[rows] for column in columns], policies[first:stop])
            self._record({self._agent: step}, {self._agent: outcome})
        return [column[len(rewards) :] for column in columns]

    def _step(self, columns: list[Floats], policies: list[Policy]) -> Step:
        (seen, distribution, samples, actions), last = columns, policies[-1]
        chosen = {"": self._as_actions(actions)}
        step = Step({"": seen}, None, chosen, distribution, last.version, last.chooser, samples, distribution)
        if policies[0] is not last:
            step.models = [(policy.version, policy.chooser) for policy in policies]
        return step
