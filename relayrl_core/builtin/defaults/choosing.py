"""Chooses the algorithm and the number of copies, from the spaces and the run's length."""

import json
import logging
from collections.abc import Sequence
from typing import NamedTuple

from relayrl_core import (
    Config,
    Head,
    RunFolder,
    Task,
    check_config,
    find_task,
    plain,
    read_document,
    registry,
)
from relayrl_core.builtin.defaults.toml_text import assignment

# Several copies share the cost of each call into Python. A learner with a replay spends its time learning anyway.
_COPIES = {"ppo": 8, "ippo": 8, "mappo": 8}
_OTHER_COPIES = 4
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
    """`algorithm.name` and `env.count` as overrides, for a run that has no config but these. It says what it chose.

    With `in_folder`, a run that is already in the folder keeps its own.
    """
    document = read_document({}, overrides)
    config = check_config(document.without("algorithm"), ["run.steps", "env.id"]).with_folder(None)
    task, stored = find_task(config), _stored_choices(config) if in_folder else {}
    assert task is not None
    given = table.get("name") if isinstance(table := document.tables.get("algorithm"), dict) else None
    name, reason = given or stored.get("name"), None
    if name is None:
        name, reason = _best_installed(advise(task, config.run.steps or 0))
    count = (
        document.tables["env"].get("count") or stored.get("count") or _COPIES.get(str(name), _OTHER_COPIES)
    )
    chosen = [f"env.count={count}"] + ([] if given else [f"algorithm.name={json.dumps(name)}"])
    if not stored:
        _announce(check_config(read_document({}, [*overrides, *chosen])), task, reason)
    return chosen


def _stored_choices(config: Config) -> dict[str, object]:
    """A run that is resumed keeps its algorithm and its copies, although it is given more steps."""
    assert config.run.out is not None
    folder = RunFolder(config.run.out)
    if not (folder.checkpoint.exists() and folder.config.exists()):
        return {}
    tables = read_document(folder.config).tables
    return {"name": tables.get("algorithm", {}).get("name"), "count": tables.get("env", {}).get("count")}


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
    before = plain(algorithm.config)
    derived = {key: value for key, value in plain(settled.config).items() if value != before.get(key)}
    _log.info("Algorithm: %s%s.", algorithm.name, f", since {reason}" if reason else "")
    settings = [f"env.count = {config.copies.count}", *(assignment(*item) for item in derived.items())]
    _log.info("Settings for this task and length: %s.", ", ".join(settings))
