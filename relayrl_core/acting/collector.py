"""Steps an environment with one policy per agent."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from relayrl_core.acting.noise import BlockNoise
from relayrl_core.acting.recorder import Recorder
from relayrl_core.acting.stretch import Stretch, can_stretch
from relayrl_core.acting.tally import Tally
from relayrl_core.config.tables import CopiesConfig
from relayrl_core.data.arrays import Array, Flags, Floats, all_finite
from relayrl_core.data.batch import Batch, Experience, Label
from relayrl_core.data.layout import Layout
from relayrl_core.data.steps import Step, View
from relayrl_core.errors import InputError, RelayError
from relayrl_core.model.backend import Backend
from relayrl_core.model.loading import assign_policies
from relayrl_core.model.model import Model
from relayrl_core.model.policy import Policy
from relayrl_core.plugins.environment import SOLE_AGENT, Environment, Outcome

# Opening an optimised session pays off for a model this large, if each copy takes this many steps with it.
_LARGE_BYTES, _MANY_STEPS = 1 << 20, 128
# A compiled policy works on 16 rows at once, so with fewer copies than this it wastes most of its work.
_MANY_COPIES = 8


def spawn_seeds(count: int, *entropy: int) -> list[int]:
    """Unrelated seeds, so that runs with adjacent seeds share no episode."""
    seeds: list[int] = (np.random.SeedSequence(entropy).generate_state(count) >> 1).tolist()
    return seeds


def _check_within(layout: Layout, view: View, rows: Flags | None) -> None:
    for path, leaf in layout.discrete.items():
        column = view.observations[path]
        if leaf.has_values_outside(column if rows is None else column[rows]):
            what = layout.name(path)
            raise RelayError(f"The environment's {what} is outside {leaf.space}. Mend it, or its space.")


def _check_choosable(policy: Policy, view: View) -> None:
    _check_within(policy.spaces.observations, view, view.active)
    if view.masks is not None:
        policy.head.check_masks(view.masks if view.active is None else view.masks[view.active])


class Collector:
    """Steps an environment with the policies that `use` gives it, and records the steps for `take`.

    With `rng` the policies sample; without, they take the best action. `metrics` are keys of `info` to report.
    """

    def __init__(
        self,
        env: Environment,
        backend: Backend,
        rng: np.random.Generator | None,
        actor_id: str | None = None,
        metrics: Sequence[str] = (),
        tags: tuple[tuple[str, str], ...] = (),
    ) -> None:
        self._tags, self._salt = tags, secrets.randbits(63)
        self._env, self._backend, self._actor_id, self._metrics = env, backend, actor_id, metrics
        self._rng = None if rng is None else BlockNoise(rng)
        self._agents = list(env.task.agents)
        self._assigned: dict[str, str] = {}
        self._models: Mapping[str, Model] = {}
        self._policies: dict[str, Policy] = {}
        self._taken = self._pending = 0
        self._compiled: object = None
        self._stretch: Stretch | None = None
        self.log_probs = True
        """Whether batches have `samples` and `log_probs`."""

    @classmethod
    def start(
        cls,
        env: Environment,
        backend: Backend,
        copies: CopiesConfig,
        *entropy: int,
        best: bool = False,
        **labels: Any,
    ) -> "Collector":
        """A collector whose environment is reset. `entropy` seeds the episodes, and the sampling unless `best`."""
        *seeds, acting = spawn_seeds(copies.count + 1, *entropy)
        collector = cls(
            env, backend, None if best else np.random.default_rng(acting), metrics=copies.metrics, **labels
        )
        collector.reset(seeds)
        return collector

    def use(self, models: Mapping[str, Model], steps: int = 0) -> None:
        """Acts with these models from the next step on, for about `steps`. Another thread may be stepping."""
        assigned, policies, used = self._assigned or assign_policies(self._env.task.agents, models), {}, {}
        for name in assigned.values():
            if name in policies:
                continue
            model, old = models[name], self._models.get(name)
            if len(model.data) >= _LARGE_BYTES and self._is_worth_a_snapshot(model, steps):
                model = model.snapshot()
            if old is not None and model.data is old.data and model.live is old.live:
                policy = self._policies[name]
            else:
                agents = [agent for agent in assigned if assigned[agent] == name]
                policy = model.open_for(self._backend, self._env.task, agents)
            # Live weights have no file to name them by, and an export for each update would be slow.
            identity = (
                hash((self._salt, name, model.version)) & (2**63 - 1) if model.live else policy.model_id
            )
            epsilon = model.metadata.meaning.epsilon if model.metadata.meaning else 0.0
            used[name], policies[name] = model, policy.renumbered(model.version, epsilon, identity)
        self._assigned, self._models, self._policies = assigned, used, policies

    def _is_worth_a_snapshot(self, model: Model, steps: int) -> bool:
        """Whether to act on a snapshot. A backend can optimise fixed weights only, which halves a CNN's time."""
        if not steps or model.live is None or len(self.views) > 1:
            return False
        observations, on_device = next(iter(self.views.values())).observations, model.live.distribution
        copies = len(next(iter(observations.values())))
        is_long = steps >= _MANY_STEPS * copies and not (model.live.compiled and copies >= _MANY_COPIES)
        return is_long and (on_device is None or on_device(observations) is None)

    @property
    def carry_size(self) -> int:
        return max((policy.runner.carry_size for policy in self._policies.values()), default=0)

    @property
    def version(self) -> int:
        return next(iter(self._policies.values())).version

    def reset(self, seeds: list[int]) -> None:
        """Starts the environment, with one seed per copy."""
        self._recorders = {
            agent: Recorder(
                len(seeds), self._actor_id, Label(None if agent == SOLE_AGENT else agent, self._tags)
            )
            for agent in self._agents
        }
        self._copies, self._compiled, self._stretch = len(seeds), None, None
        self.tally = Tally(len(self._agents), len(seeds), self._metrics)
        self._memories: dict[str, Floats] = {}
        self.views = dict(self._env.reset(seeds))
        for agent, view in self.views.items():
            self._check_view(agent, view)

    def run(self, steps: int, stopped: Callable[[], bool] = bool) -> None:
        """Takes at least `steps` environment steps, unless `stopped()` comes true first."""
        try:
            target = self.pending + steps
            while steps > 0 and not stopped():
                self._advance(steps, stopped)
                steps = target - self.pending
        except InputError as cause:
            # An InputError would blame the config, but the run has begun: the environment or the model is at fault.
            raise RelayError(f"After {self._taken + self.pending:,} steps: {cause}") from cause

    @property
    def pending(self) -> int:
        """The environment steps that `take` would give."""
        return self._pending + len(self._stretch.rewards) if self._stretch else self._pending

    def _advance(self, wanted: int, stopped: Callable[[], bool]) -> None:
        """Takes one step of every copy, or a whole stretch of quiet steps where possible."""
        agent = self._agents[0]
        view, policy = self.views[agent], self._policies[self._assigned[agent]]
        if policy.compiled is not self._compiled:
            self._flush()
            self._compiled, self._stretch = policy.compiled, None
            if self._rng is not None and len(self._agents) == 1 and can_stretch(policy):
                self._stretch = Stretch(
                    self._env, agent, policy, self._copies, self._rng.source, self._record
                )
        # Continuous actions are drawn uniformly only in a run's first steps, so the compiled sampler lacks that case.
        plain = view.masks is None and view.states is None and not (policy.epsilon and policy.head.parameters)
        if not (
            self._stretch and plain and self._stretch.play(policy, view, -(-wanted // self._copies), stopped)
        ):
            self.step()

    def _flush(self) -> None:
        if self._stretch:
            self._stretch.flush()

    def step(self) -> list[int]:
        """Steps every copy once, and returns the indices of those whose episode ended."""
        self._flush()
        views, policies, steps, actions = self.views, self._policies, {}, {}
        for agent, view in views.items():
            policy = policies[self._assigned[agent]]
            if view.masks is not None or policy.spaces.observations.discrete:
                _check_choosable(policy, view)
            steps[agent] = step = policy.decide(
                view.observations, view.masks, self._rng, self._memories.get(agent)
            )
            actions[agent], step.states = step.actions, view.states
        return self._record(steps, self._env.step(actions))

    def _record(self, steps: Mapping[str, Step], outcomes: Mapping[str, Outcome]) -> list[int]:
        views = self.views
        for agent, outcome in outcomes.items():
            self._check_outcome(agent, outcome)
            if outcome.counted is not None:
                active = views[agent].active
                views[agent].active = outcome.counted if active is None else active & outcome.counted
        taken, over = self.tally.add(views, outcomes)
        self._pending += taken
        for agent, outcome in outcomes.items():
            active, step = views[agent].active, steps[agent]
            if outcome.resolved is None:
                self._recorders[agent].record((active, step, outcome))
            else:
                self._recorders[agent].record_turn(active, step, outcome)
            if step.memory is not None:
                self._remember(agent, step.memory, active, outcome)
            views[agent] = outcome.following
        return over

    def _check_outcome(self, agent: str, outcome: Outcome) -> None:
        if not all_finite(outcome.rewards):
            raise self._not_finite(agent, "reward", outcome.rewards)
        self._check_view(agent, outcome.reached)
        if outcome.following is not outcome.reached:
            self._check_view(agent, outcome.following)
            if (layout := self._env.task.agents[agent].observations).discrete:
                # Nothing is learned from a terminal observation, and some lie outside their space.
                used = outcome.truncated & ~outcome.terminated
                _check_within(
                    layout, outcome.reached, used if outcome.observed is None else used & outcome.observed
                )

    def _remember(self, agent: str, memory: Floats, active: Flags | None, outcome: Outcome) -> None:
        if active is not None:
            before = self._memories.get(agent, memory[:0])
            memory = np.where(active[:, None], memory, before if before.shape == memory.shape else 0 * memory)
        ended = outcome.over | outcome.terminated | outcome.truncated
        self._memories[agent] = (
            np.where(ended[:, None], np.float32(0), memory) if np.count_nonzero(ended) else memory
        )

    def discard(self) -> None:
        """Forgets the recorded steps. For a caller that neither learns from them nor stores them."""
        self._flush()
        for recorder in self._recorders.values():
            recorder.clear()

    def take(self) -> Experience:
        """The steps and the finished episodes since the last call."""
        self._flush()
        batches: dict[str, Batch] = {}
        shared: dict[str, list[Batch]] = {}
        for agent, name in self._assigned.items():
            batch = self._recorders[agent].take(self._policies[name], self.log_probs)
            if batch is not None and batches.setdefault(name, batch) is not batch:
                shared.setdefault(name, [batches[name]]).append(batch)
        for name, parts in shared.items():
            batches[name] = Batch.concatenate(parts)
        experience, tally = Experience(batches, self._pending), self.tally
        metrics = tally.gather(tally.endings + tally.games) if tally.endings else {}
        experience.returns = metrics.pop("mean_return", ())
        experience.metrics = getattr(self._env, "take_metrics", dict)() | metrics
        self._taken, self._pending, tally.endings, tally.games = self._taken + self._pending, 0, [], []
        return experience

    def _check_view(self, agent: str, view: View) -> None:
        for path, column in view.observations.items():
            if not all_finite(column):
                raise self._not_finite(agent, self._env.task.agents[agent].observations.name(path), column)
        if view.states is not None and not all_finite(view.states):
            raise self._not_finite(agent, "state", view.states)

    def _not_finite(self, agent: str, what: str, values: Array) -> RelayError:
        copy = np.argwhere(~np.isfinite(values))[0, 0]
        whose = f" of {agent}" if len(self._agents) > 1 else ""
        return RelayError(
            f"The environment returned a NaN or an infinity as the {what}{whose} in copy {copy}, after "
            f"{self._taken + self._pending:,} steps. Mend the environment, or wrap it to replace such values."
        )
