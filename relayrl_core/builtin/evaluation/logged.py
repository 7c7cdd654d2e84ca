"""What a model would have earned on logged episodes, by self-normalised importance sampling."""

import collections
import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from gymnasium import spaces as gym

from relayrl_core import (
    Array,
    InputError,
    Joiner,
    Model,
    Policy,
    TableColumns,
    Trajectory,
    join_masks,
    join_rows,
    make_backend,
    read_trajectories,
    take_rows,
)
from relayrl_core.builtin.evaluation.interval import interval

_FEWEST_SAMPLES, _EPISODES_TOGETHER = 30, 256
_log = logging.getLogger("relayrl")


def estimate(model: Model, path: Path, sample: bool, columns: TableColumns | None = None) -> dict[str, float]:
    """The return of the model's best actions, or with `sample` of its sampled ones, and a 95% interval."""
    counts: collections.Counter[str] = collections.Counter()
    policy = None if columns is None else _open_for_table(model, columns, sample)
    log = read_trajectories(path) if policy is None else read_trajectories(path, columns, policy.spaces)
    episodes, returns, parts = _whole_episodes(log, counts), list[float](), list[Array]()
    while group := list(itertools.islice(episodes, _EPISODES_TOGETHER)):
        policy = policy or _open(model, np.ndim(group[0].actions) == 1, sample)
        try:
            for alike in _by_candidates(policy, group):
                returns += [float(each.rewards.sum(dtype=np.float64)) for each in alike]
                parts.append(_log_weights(policy, alike, sample, counts))
        except InputError as cause:
            raise InputError(f"{path} does not fit the model. {cause}") from cause
    if not parts:
        problem = "has no log-probabilities" if counts["undrawn"] else "holds no whole episode"
        raise InputError(
            f"{path} {problem}. Log whole episodes of actors that sample, and are not deterministic."
        )
    logs, earned = np.concatenate(parts), np.array(returns)
    if not math.isfinite(top := logs.max()):
        raise InputError(
            f"The model would have acted as in none of the episodes in {path}. Log more, or explore more."
        )
    total = (weights := np.exp(logs - top)).sum()
    weights /= total
    mean, effective = float(weights @ earned), float(1 / (weights @ weights))
    # Where the log covers all that the model does, the weights have a mean of 1.
    coverage = math.exp(min(top + math.log(total / len(logs)), 50))
    low, high = interval(weights * len(logs) * max(coverage, 1e-9), earned)
    doubts = {
        f"it is worth only {effective:.0f} episodes of this model": effective < _FEWEST_SAMPLES,
        f"it covers only about {coverage:.0%} of what this model does": coverage
        < 1 - 0.05 - 3 / math.sqrt(effective),
        f"{counts['undrawn']} episodes without log-probabilities are left out": counts["undrawn"] > 0,
        "some actions were clipped to their bounds, which hides how likely they were": counts["clipped"] > 0,
        f"all its returns are {earned[0]:g}, so the interval takes others to be {0 if earned[0] else 1}": (
            earned.min() == earned.max()
        ),
    }
    if found := [doubt for doubt, applies in doubts.items() if applies]:
        _log.warning("The log may not support this estimate: %s.", "; ".join(found))
    figures = {"mean_return": mean, "low": min(low, mean), "high": max(high, mean)}
    return figures | {"effective_samples": effective, "episodes": len(logs)}


def _whole_episodes(log: Iterable[Trajectory], counts: collections.Counter[str]) -> Iterator[Trajectory]:
    for episode in Joiner().add(log):
        if episode.log_probs is None:
            counts["undrawn"] += 1
        elif not episode.first_step and len(episode) and (episode.terminated or episode.truncated):
            yield episode


def _by_candidates(policy: Policy, episodes: list[Trajectory]) -> Iterable[list[Trajectory]]:
    """The episodes, in groups with equally many candidates, since one call of the model takes only such."""
    if (path := (layout := policy.spaces.observations).candidates) is None:
        return [episodes]
    groups = collections.defaultdict(list)
    for each in episodes:
        groups[np.shape(layout.split(each.observations)[path])[1:]].append(each)
    return groups.values()


def _open_for_table(model: Model, columns: TableColumns, sample: bool) -> Policy:
    for key in ("reward", "probability"):
        if getattr(columns, key) is None:
            raise InputError(f"--logged needs each action's {key}. Add --set data.columns.{key}=COLUMN.")
    if not model.policy.is_raw and model.policy.head.parameters:
        raise InputError(
            "A table's probabilities are for discrete actions, and this model's are continuous. "
            "Log its episodes with a sink."
        )
    return _open(model, isinstance(columns.action, str) or len(columns.action) == 1, sample)


def _open(model: Model, one_choice: bool, sample: bool) -> Policy:
    policy = model.policy
    if policy.is_raw and one_choice:  # A model from elsewhere, with a score for each option.
        policy = model.open(
            make_backend(None, model), gym.Discrete(math.prod(policy.spaces.action.shape or ()))
        )
    if policy.is_raw or (policy.head.parameters and not (sample and model.metadata.meaning)):
        raise InputError(
            "No log holds just the continuous action that a model finds best. "
            "Use --sample, with a bundle that RelayRL trained."
        )
    return policy


def _log_weights(
    policy: Policy, episodes: Sequence[Trajectory], sample: bool, counts: collections.Counter[str]
) -> Array:
    head = policy.head
    lengths, rng = [len(each) for each in episodes], np.random.default_rng(0) if sample else None
    seen = join_rows([policy.spaces.observations.many(each.observations) for each in episodes])
    taken = head.encode(actions := join_rows([policy.spaces.actions.many(each.actions) for each in episodes]))
    masks = policy.find_masks(seen, join_masks([each.masks for each in episodes], lengths))
    starts, steps = np.cumsum([0, *lengths[:-1]]), []
    if not policy.runner.carry_size:
        steps.append(policy.decide(seen, masks, rng))
    for start, length in zip(starts, lengths, strict=True) if not steps else ():
        for row in (slice(n, n + 1) for n in range(start, start + length)):
            memory = steps[-1].memory if row.start > start else None
            steps.append(policy.decide(take_rows(seen, row), take_rows(masks, row), rng, memory))
            policy.note_actions(steps[-1].memory, take_rows(actions, row))
    if sample:
        drawn = taken[:, len(head.choices) :]
        counts["clipped"] += int(np.count_nonzero(np.abs(drawn) == 1))
        if head.kind == "squashed":
            drawn[:] = np.arctanh(drawn.clip(-1 + 1e-7, 1 - 1e-7))
        own = head.log_prob(join_rows([step.distribution for step in steps]), taken, masks, policy.epsilon)
    else:
        own = np.where(
            (head.encode(join_rows([step.actions for step in steps])) == taken).all(axis=1),
            np.float32(0),
            -np.inf,
        )
    return np.add.reduceat(own - join_rows([each.log_probs for each in episodes]).astype(np.float64), starts)
