"""A worker's share of a step, as the arrays of a message, and all shares joined again.

An array's name starts with its agent's place in the task, since an agent's own name may be any text.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from relayrl_core.data.arrays import Array, Columns
from relayrl_core.data.steps import View
from relayrl_core.plugins.environment import Outcome, Task

Arrays = dict[str, Array]
_RESULTS = ("rewards", "terminated", "truncated", "over")


def pack_actions(task: Task, actions: Mapping[str, Columns], rows: slice) -> Arrays:
    return {
        f"{place}/{path}": column[rows]
        for place, agent in enumerate(task.agents)
        for path, column in actions[agent].items()
    }


def unpack_actions(task: Task, arrays: Arrays) -> dict[str, Columns]:
    """Copies, since a message's arrays are read-only and an environment may change its action."""
    return {
        agent: {path: arrays[f"{place}/{path}"].copy() for path in spaces.actions.leaves}
        for place, (agent, spaces) in enumerate(task.agents.items())
    }


def _pack_view(prefix: str, view: View) -> Arrays:
    parts = {f"observations/{path}": column for path, column in view.observations.items()}
    optional = {"masks": view.masks, "states": view.states, "active": view.active}
    return {f"{prefix}/{name}": array for name, array in (parts | optional).items() if array is not None}


def pack_views(task: Task, views: Mapping[str, View]) -> Arrays:
    arrays: Arrays = {}
    for place, agent in enumerate(task.agents):
        arrays |= _pack_view(f"{place}/reached", views[agent])
    return arrays


def pack_outcomes(task: Task, outcomes: Mapping[str, Outcome]) -> Arrays:
    arrays = pack_views(task, {agent: outcome.reached for agent, outcome in outcomes.items()})
    for place, agent in enumerate(task.agents):
        outcome = outcomes[agent]
        arrays |= {f"{place}/{name}": getattr(outcome, name) for name in _RESULTS}
        if outcome.observed is not None:
            arrays[f"{place}/observed"] = outcome.observed
        if outcome.following is not outcome.reached:
            arrays |= _pack_view(f"{place}/following", outcome.following)
            arrays[f"{place}/following"] = np.empty(0, bool)
    return arrays


class WorkerResults:
    """Every worker's answer to one request, in the order of their copies. `sizes` counts those copies."""

    def __init__(self, task: Task, answers: Sequence[Arrays], sizes: Sequence[int]) -> None:
        self._task, self._answers, self._sizes = task, answers, sizes

    def _join(self, prefixes: Sequence[str], name: str) -> Array | None:
        """Flags that only some workers gave are true for the others."""
        parts = [a.get(f"{prefix}/{name}") for a, prefix in zip(self._answers, prefixes, strict=True)]
        if (given := next((part for part in parts if part is not None), None)) is None:
            return None
        return np.concatenate(
            [
                np.ones((size, *given.shape[1:]), bool) if part is None else part
                for part, size in zip(parts, self._sizes, strict=True)
            ]
        )

    def _view(self, agent: str, prefixes: Sequence[str]) -> View:
        pairs = list(zip(self._answers, prefixes, strict=True))
        observations = {
            path: np.concatenate([answer[f"{prefix}/observations/{path}"] for answer, prefix in pairs])
            for path in self._task.agents[agent].observations.leaves
        }
        masks, states, active = (self._join(prefixes, name) for name in ("masks", "states", "active"))
        return View(observations, masks, states, active)

    def views(self) -> dict[str, View]:
        return {
            agent: self._view(agent, [f"{place}/reached"] * len(self._answers))
            for place, agent in enumerate(self._task.agents)
        }

    def outcomes(self) -> dict[str, Outcome]:
        outcomes = {}
        for place, (agent, reached) in enumerate(self.views().items()):
            own = f"{place}/following"
            prefixes = [own if own in answer else f"{place}/reached" for answer in self._answers]
            following = self._view(agent, prefixes) if own in prefixes else reached
            rewards, terminated, truncated, over = (
                np.concatenate([answer[f"{place}/{name}"] for answer in self._answers]) for name in _RESULTS
            )
            observed = self._join([str(place)] * len(self._answers), "observed")
            outcomes[agent] = Outcome(rewards, terminated, truncated, over, reached, following, observed)
        return outcomes
