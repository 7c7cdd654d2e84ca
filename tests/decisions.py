"""Drives a learner with decisions, in this process and without a clock, so that the results repeat."""

import numpy as np

from relayrl_core import build_learner, check_config, find_task, make_backend, read_document
from relayrl_core.builtin.live.decisions.candidates import decisions_batch


def learner_for(spaces, seed=0, **algorithm):
    config = check_config(
        read_document({"run": {"seed": seed, "threads": 1}, "spaces": spaces, "algorithm": algorithm})
    )
    task = find_task(config)
    return build_learner(config.for_task(task), task)


def decisions(learner, visits, earn, rng):
    """A batch of the learner's choices. A visit is an observation and its candidates, or None for fixed actions.

    `earn(observation, candidates)` gives each option's reward.
    """
    policy = learner.models()["default"].open(make_backend(None))
    asked = [seen if rows is None else {"observation": seen, "candidates": rows} for seen, rows in visits]
    steps = [policy.act(observation, None, rng)[0] for observation in asked]
    rewards = [earn(*each)[step.actions[""][0]] for each, step in zip(visits, steps, strict=True)]
    return batch_of(policy.spaces, steps, rewards)


def batch_of(spaces, steps, rewards):
    ones, ids = np.ones(len(steps), np.int64), np.zeros((len(steps), 16), np.uint8)
    ends = {"terminated": ones == 1, "truncated": ones == 0, "observed": ones == 0, "lengths": ones}
    places = {"actor_ids": ids, "stream_ids": ids, "episodes": np.arange(len(steps)), "first_steps": 0 * ones}
    return decisions_batch(spaces, steps, rewards=np.array(rewards, np.float32), **ends, **places)
