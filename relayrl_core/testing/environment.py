"""The tests that every environment provider must pass."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
import numpy as np
import pytest

from relayrl_core.acting.environments import random_steps
from relayrl_core.data.arrays import Array, Flags
from relayrl_core.data.steps import View
from relayrl_core.model.head import Head
from relayrl_core.plugins.environment import Environment, Outcome, Task
from relayrl_core.plugins.offer import Context

_Step = tuple[Mapping[str, View], Mapping[str, Outcome]]


def _play(env: Environment, copies: int, seed: int = 0) -> Iterator[_Step]:
    return random_steps(env, list(range(seed, seed + copies)))


def _plain(step: _Step) -> Any:
    return [{agent: attrs.asdict(value) for agent, value in part.items()} for part in step]


def _active(view: View, copies: int) -> Flags:
    return np.ones(copies, bool) if view.active is None else view.active


def _check_array(name: str, array: Array | None, dtype: Any, *shape: int) -> None:
    assert isinstance(array, np.ndarray), f"{name} must be an array."
    assert (array.dtype, array.shape) == (np.dtype(dtype), shape), f"{name} has the wrong dtype or shape."
    assert np.isfinite(array).all(), f"{name} must be finite, even in filler rows."


def _check_view(view: View, task: Task, agent: str, copies: int) -> None:
    layout, head = task.agents[agent].observations, Head(task.agents[agent].actions)
    assert view.observations.keys() == layout.leaves.keys()
    for path, leaf in layout.leaves.items():
        _check_array(layout.name(path), view.observations[path], leaf.dtype, copies, *leaf.shape)
    _check_array("active", _active(view, copies), bool, copies)
    if view.masks is not None:
        _check_array("masks", view.masks, bool, copies, head.logits)
    if task.state_size:
        _check_array("states", view.states, np.float32, copies, task.state_size)


class EnvironmentSuite:
    """Inherit it in a class named `Test...`, and give that a fixture `build_environment`.

    The fixture is a function from a `Context` to an `Environment`.
    """

    steps = 100
    """Enough for every copy to end two episodes under random actions."""

    @pytest.fixture(params=[1, 3])
    def copies(self, request: pytest.FixtureRequest) -> int:
        return int(request.param)

    @pytest.fixture
    def env(self, build_environment: Callable[[Context], Environment], copies: int) -> Iterator[Environment]:
        with contextlib.closing(build_environment(Context(copies=copies))) as env:
            yield env

    def test_the_task_can_be_sent_to_a_server(self, env: Environment) -> None:
        assert Task.from_json(env.task.to_json()) == env.task

    def test_every_array_fits_the_task(self, env: Environment, copies: int) -> None:
        for views, outcomes in itertools.islice(_play(env, copies), self.steps):
            assert views.keys() == outcomes.keys() == env.task.agents.keys()
            for agent, outcome in outcomes.items():
                for view in (views[agent], outcome.reached, outcome.following):
                    _check_view(view, env.task, agent, copies)
                if (masks := views[agent].masks) is not None:
                    Head(env.task.agents[agent].actions).check_masks(masks[_active(views[agent], copies)])
                _check_array("rewards", outcome.rewards, np.float32, copies)
                for name in ("terminated", "truncated", "over"):
                    _check_array(name, getattr(outcome, name), bool, copies)

    def test_copies_end_their_episodes_and_reset_themselves(self, env: Environment, copies: int) -> None:
        episodes = np.zeros(copies, int)
        for views, outcomes in itertools.islice(_play(env, copies), self.steps):
            over, played = next(iter(outcomes.values())).over, np.zeros(copies, bool)
            for agent, outcome in outcomes.items():
                active, ended = _active(views[agent], copies), outcome.terminated | outcome.truncated
                played |= active
                assert (outcome.over == over).all(), "over must be the same for all agents."
                assert ended[over & active].all(), "An episode is over, but neither terminated nor truncated."
                assert not ended[~active].any(), "A row that was not active has ended."
                acts_on = ended & ~over & _active(outcome.following, copies)
                assert not acts_on.any(), "An agent has ended, but it acts on and its episode is not over."
                for path, column in outcome.reached.observations.items():
                    same = np.array_equal(column[~over], outcome.following.observations[path][~over])
                    assert same, "following must equal reached, but for copies that were reset."
                if outcome.following is outcome.reached:
                    stuck = over & _active(outcome.following, copies)
                    assert not stuck.any(), "At an episode's end, following must not be the final view."
            episodes += over & played
        assert episodes.min() >= 2, f"A copy ended under two episodes in {self.steps} steps. Raise `steps`."

    def test_the_same_seeds_start_the_same_episodes_afresh(self, env: Environment, copies: int) -> None:
        first, second = (
            [copy.deepcopy(_plain(step)) for step in itertools.islice(_play(env, copies, 7), self.steps)]
            for _ in range(2)
        )
        np.testing.assert_equal(second, first)

    def test_the_arrays_are_the_callers_to_keep(self, env: Environment, copies: int) -> None:
        given = [(step, copy.deepcopy(step)) for step in itertools.islice(_play(env, copies), self.steps)]
        for kept, then in given:
            np.testing.assert_equal(_plain(kept), _plain(then), "A later step changed an earlier array.")
