"""Decides which agents share a policy, and what each policy is called."""

import re
from collections.abc import Mapping
from typing import Any

from relayrl_core import SOLE_POLICY, ConfigError, Spaces, Task

_LONGEST = 64
# A policy's name is a folder's, on any system. Windows keeps these names for devices.
_DEVICES = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)


def _safe(name: str) -> str:
    safe = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:_LONGEST].strip("_-") or "policy"
    return f"{safe}_policy" if _DEVICES.fullmatch(safe) else safe


def check_names(_: Any, __: Any, policies: Mapping[str, str]) -> None:
    seen: dict[str, str] = {}
    for name in policies.values():
        if name != _safe(name):
            raise ValueError(f'"{name}" cannot name a policy\'s folder. Try "{_safe(name)}"')
        if seen.setdefault(name.lower(), name) != name:
            raise ValueError(f'"{seen[name.lower()]}" and "{name}" differ only in case. Rename one')


def _name(agents: list[str], taken: set[str]) -> str:
    """The stem that they share, as of scout_0 and scout_1; otherwise the first agent's name."""
    stems = {re.sub(r"[\W_]*\d+$", "", agent) for agent in agents}
    name = first = _safe(stems.pop() if len(agents) > 1 and len(stems) == 1 else agents[0])
    number = 1
    while name.lower() in taken:
        name = f"{first}-{(number := number + 1)}"
    return name


def group_agents(task: Task, share: bool, chosen: Mapping[str, str]) -> dict[str, list[str]]:
    """The agents of each policy. `chosen` gives some their policy; with `share`, the rest go by spaces."""
    if unknown := [agent for agent in chosen if agent not in task.agents]:
        raise ConfigError(
            f"algorithm.policies names {', '.join(unknown)}, which the environment does not have. "
            f"Its agents are {', '.join(task.agents)}."
        )
    groups: dict[str, list[str]] = {}
    rest: dict[Spaces | str, list[str]] = {}
    for agent, spaces in task.agents.items():
        if agent not in chosen:
            rest.setdefault(spaces if share else agent, []).append(agent)
            continue
        group = groups.setdefault(chosen[agent], [])
        if group and task.agents[group[0]] != spaces:
            raise ConfigError(
                f'algorithm.policies gives "{chosen[agent]}" to {group[0]}, with {task.agents[group[0]]}, '
                f"and to {agent}, with {spaces}. Only agents with equal spaces can share a policy."
            )
        group.append(agent)
    for agents in rest.values():
        groups[_name(agents, {name.lower() for name in groups})] = agents
    return groups if len(groups) > 1 else {SOLE_POLICY: list(task.agents)}
