"""Takes a few steps in an environment, to find what would stop a run."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from relayrl_core.acting.collector import spawn_seeds, start_collector
from relayrl_core.acting.loading import make_backend
from relayrl_core.config.config import Config
from relayrl_core.data.steps import View
from relayrl_core.model.head import Head
from relayrl_core.model.model import Model
from relayrl_core.plugins.environment import Environment, Outcome

_MOST_STEPS = 200


def random_steps(
    env: Environment, seeds: list[int]
) -> Iterator[tuple[Mapping[str, View], Mapping[str, Outcome]]]:
    """Resets, then takes random allowed actions for ever. Yields what was acted on, and what came of it."""
    rng = np.random.default_rng(0)
    heads = {agent: Head(spaces.actions) for agent, spaces in env.task.agents.items()}
    views = env.reset(seeds)
    while True:
        actions = {}
        for agent, head in heads.items():
            level = np.zeros((len(seeds), head.logits + 2 * head.parameters), np.float32)
            actions[agent] = head.decode(head.sample(level, views[agent].masks, rng))
        outcomes = env.step(actions)
        yield views, outcomes
        views = {agent: outcome.following for agent, outcome in outcomes.items()}


def try_steps(config: Config, env: Environment, models: Mapping[str, Model] | None) -> tuple[int, bool]:
    """Plays as the run would begin, or at random without `models`, until just after an episode ends.

    Returns the steps of each copy, and whether an episode ended.
    """
    copies, seed = config.copies.count, config.run.seed
    if models is None:
        steps = random_steps(env, spawn_seeds(copies, seed))
        ends = (any(outcome.over.any() for outcome in outcomes.values()) for _, outcomes in steps)
    else:
        collector = start_collector(env, make_backend(config.agent.backend), config.copies, seed, 0)
        collector.use(models)
        ends = (len(collector.step()) > 0 for _ in itertools.count())
    for taken, ended in enumerate(itertools.islice(ends, _MOST_STEPS), 1):
        if ended:
            next(ends)  # A vector environment resets only now.
            return taken + 1, True
    return _MOST_STEPS, False
