"""Chooses the algorithm and the number of copies, from the spaces, the episode's length and the run's."""

import contextlib
import json
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from relayrl_core import (
    Config,
    Head,
    RunFolder,
    Task,
    check_config,
    leaves,
    open_environment,
    plain,
    read_document,
    registry,
)
from relayrl_core.builtin.defaults.toml_text import assignment

# Several copies share the cost of each call into Python. A learner with a replay spends its time learning anyway.
_COPIES = {"ppo": 8, "ippo": 8, "mappo": 8}
_OTHER_COPIES = 4
_SHORT_EPISODE = 500
_MOST_STEPS_FOR_SAC = 2_000_000
"""SAC takes a gradient step for each step. In a longer run PPO has steps enough, and takes a twentieth of the time."""
_log = logging.getLogger("relayrl")


class Advice(NamedTuple):
    algorithms: tuple[str, ...]
    """The best first."""
    reason: str


def advise(task: Task, steps: int) -> Advice:
    if len(task.agents) > 1:
        return Advice(("ippo", "mappo"), "there are several agents")
    (spaces,) = task.agents.values()
    head = Head(spaces.actions)
    if not head.parameters:
        return Advice(("ppo", "sac", "dqn"), "the actions are discrete")
    if not head.bounded or len(head.choices) > 1:
        return Advice(("ppo",), "SAC needs bounds on continuous actions, and at most one choice beside them")
    if any(len(leaf.shape) > 1 and leaf.dtype == "uint8" for leaf in spaces.observations.leaves.values()):
        return Advice(("ppo", "sac", "td3"), "the observations are images")
    if steps > _MOST_STEPS_FOR_SAC:
        return Advice(("ppo", "sac", "td3"), "the run is long, and it is the quickest")
    return Advice(
        ("sac", "td3", "ppo"), "the actions are continuous, and it learns those from the fewest steps"
    )


def choose(overrides: Sequence[str], in_folder: bool = True) -> list[str]:
    """The further overrides for a run that has no config but these. It logs what it chose.

    With `in_folder`, a run that is already in the folder keeps its own choices, whatever its new length.
    """
    document = read_document({}, overrides)
    config = check_config(document.without("algorithm"), ["run.steps", "env.id"]).with_folder(None)
    with contextlib.closing(open_environment(config.with_one_copy())) as env:
        spec = getattr(getattr(env, "first", None), "spec", None)
        task, time_limit = env.task, getattr(spec, "max_episode_steps", None)
    given, stored = dict(leaves(document.tables)), _stored_settings(config) if in_folder else {}
    name, reason = (stored | given).get("algorithm.name"), None
    if name is None:
        name, reason = _best_installed(advise(task, config.run.steps or 0))
    chosen = {"algorithm.name": name, "env.count": _COPIES.get(str(name), _OTHER_COPIES)}
    if name == "ppo":
        # A short episode needs only a short horizon, and PPO learns more surely with one.
        chosen["algorithm.gamma"] = 0.99 if time_limit and time_limit <= _SHORT_EPISODE else 0.995
    elif name == "sac" and time_limit:
        chosen["algorithm.gamma"] = _discount_for_sac(task, time_limit)
    added = [
        f"{key}={json.dumps(stored.get(key, value))}" for key, value in chosen.items() if key not in given
    ]
    if not stored:
        _announce(check_config(read_document({}, [*overrides, *added])), task, reason)
    return added


def _discount_for_sac(task: Task, time_limit: int) -> float:
    """A horizon of half an episode. With less it does not foresee a fall, and with more its values are noisy."""
    numbers = max(Head(spaces.actions).parameters for spaces in task.agents.values())
    # With a larger action its targets sum fewer rewards, so a long horizon takes too many updates to fill.
    highest = 0.995 if time_limit > _SHORT_EPISODE and numbers <= 3 else 0.99
    return round(min(max(1 - 2 / time_limit, 0.96), highest), 3)


def _stored_settings(config: Config) -> dict[str, Any]:
    """By dotted key, those of the run in the config's folder, if there is one."""
    assert config.run.out is not None
    folder = RunFolder(config.run.out)
    return (
        dict(leaves(read_document(folder.config).tables))
        if folder.checkpoint.exists() and folder.config.exists()
        else {}
    )


def _best_installed(advice: Advice) -> tuple[str, str]:
    """If none is installed, the best, so that the error says what to install."""
    installed, best = {offer.name for offer in registry().offers("algorithm")}, advice.algorithms[0]
    name = next((name for name in advice.algorithms if name in installed), best)
    if name == best:
        return name, advice.reason
    return (
        name,
        f"{best} would suit better but is not installed ({registry().install_command('algorithm', best)})",
    )


def _announce(config: Config, task: Task, reason: str | None) -> None:
    algorithm, settled = config.algorithm, config.for_task(task).algorithm
    assert algorithm is not None and settled is not None
    before = plain(algorithm.offer.config())
    derived = {key: value for key, value in plain(settled.config).items() if value != before.get(key)}
    _log.info("Algorithm: %s%s.", algorithm.name, f", since {reason}" if reason else "")
    settings = [f"env.count = {config.copies.count}", *(assignment(*item) for item in derived.items())]
    _log.info("Settings for this task and length: %s.", ", ".join(settings))
