"""IPPO (de Witt et al. 2020, arXiv:2011.09533) and MAPPO (Yu et al. 2022, arXiv:2103.01955)."""

import contextlib
import functools
import statistics
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from relayrl_algo_ppo.advantage import Floats
from relayrl_algo_ppo.config import TeamConfig
from relayrl_algo_ppo.policy import PpoPolicy, keys_of, make_parts
from relayrl_algo_ppo.sharing import group_agents
from relayrl_core import (
    SOLE_POLICY,
    Batch,
    Columns,
    ConfigError,
    Context,
    InputError,
    Model,
    RelayError,
    State,
)
from relayrl_nets import Compute, RunningMoments

_CLIP = 10.0


class TeamLearner:
    """A `PpoPolicy` for each group of agents. With `central`, its critic sees the global state.

    If the group's observation has privileged keys, that critic sees the observation's flattened parts too.
    """

    def __init__(self, config: TeamConfig, context: Context, *, central: bool) -> None:
        task = context.task
        if task is None:
            raise ConfigError("The algorithm needs the environment's agents. Give an [env] table.")
        if central and not task.state_size:
            raise ConfigError(
                'algorithm.name is "mappo", whose critic needs a global state, but the environment gives none. '
                'Use "ippo". Or, with "pettingzoo", set env.state to "environment" or "observations": '
                '"auto" leaves out a very large state.'
            )
        keys = dict.fromkeys(key for spaces in task.agents.values() for key in keys_of(spaces))
        if missing := [key for key in config.network.privileged if key not in keys]:
            raise ConfigError(
                f'algorithm.network.privileged names "{missing[0]}", which no agent\'s observation has. '
                + (f"Use some of their keys: {', '.join(keys)}." if keys else "Only a Dict has keys.")
            )
        config = config.settled(context)
        self.interval = config.n_steps * context.copies
        self.max_version_lag = config.max_version_lag
        self._groups = group_agents(task, config.share_policies, config.policies)
        self._state_size = task.state_size if central else 0
        compute = Compute(context, config.network, batch_size=config.batch_size)
        rngs = np.random.default_rng(context.seed).spawn(len(self._groups))
        self.policies = {}
        for (name, agents), rng in zip(self._groups.items(), rngs, strict=True):
            parts = make_parts(
                config, context, spaces=task.agents[agents[0]], agents=agents, rng=rng, compute=compute
            )
            extra = parts.encoder.flat_size if parts.encoder.privileged else 0
            self.policies[name] = PpoPolicy(config, parts, self._state_size + extra if central else None)
        # A state has no bounds to scale by, and no exported model sees it, so it is always standardised.
        self._moments = {name: RunningMoments(self._state_size, "state") for name in self._groups if central}

    def learn(self, batches: Mapping[str, Batch], steps: int, progress: float) -> dict[str, float] | None:
        """The figures are means over the policies that had steps."""
        figures = []
        for name, policy in self.policies.items():
            if (batch := batches.get(name)) is not None and len(batch):
                nominal = self.interval * len(self._groups[name])
                with self._naming(name):
                    inputs = functools.partial(self._critic_inputs, name) if self._moments else None
                    figures.append(policy.update(batch, nominal, progress, inputs, steps))
        return {key: statistics.fmean(f[key] for f in figures) for key in figures[0]} if figures else None

    def _critic_inputs(self, name: str, batch: Batch) -> tuple[Floats, Floats]:
        moments = self._moments[name]
        if batch.states is None or batch.final_states is None:
            raise InputError('MAPPO got steps without the global state. Use "ippo" for such actors.')
        moments.update(batch.states)
        seen, reached = (
            ((states - moments.mean) / moments.std).clip(-_CLIP, _CLIP).astype(np.float32)
            for states in (batch.states, batch.final_states)
        )
        if not (encoder := self.policies[name].parts.encoder).privileged:
            return seen, reached

        def join(states: Floats, observations: Columns, carries: Floats | None) -> Floats:
            return np.hstack(
                [states, encoder.flat_inputs(observations, encoder.windows(observations, carries))]
            )

        return (
            join(seen, batch.observations, batch.carries),
            join(reached, batch.final_observations, batch.final_carries),
        )

    def models(self) -> dict[str, Model]:
        return {name: policy.parts.models()[SOLE_POLICY] for name, policy in self.policies.items()}

    def state(self) -> State:
        arrays: Columns = {}
        values = {}
        for name, policy in self.policies.items():
            state = policy.state()
            own = {**state.arrays, **(self._moments[name].state() if self._moments else {})}
            arrays |= {f"{name}/{key}": array for key, array in own.items()}
            values[name] = dict(state.values)
        return State(
            arrays,
            {"agents": self._groups, "state_size": self._state_size, "policies": values},
        )

    def restore(self, state: State) -> None:
        if not state.values.keys() >= {"agents", "state_size", "policies"}:
            raise ConfigError(
                "The checkpoint is not IPPO's or MAPPO's. Set algorithm.name back, or start afresh."
            )
        if (saved := state.values["agents"]) != self._groups:
            raise ConfigError(
                f"algorithm.share_policies and algorithm.policies give {_describe(self._groups)}, but the "
                f"checkpoint has {_describe(saved)}. Set them back, or start afresh."
            )
        if state.values["state_size"] != self._state_size:
            raise ConfigError(
                "The checkpoint's critic saw another state. Set algorithm.name and env.state back, or start afresh."
            )
        for name, policy in self.policies.items():
            with self._naming(name):
                policy.restore(part := _part(state, name))
                if self._moments:
                    self._moments[name].restore(part.arrays)

    def start_from(self, models: Mapping[str, Model], state: State | None) -> None:
        """Each policy starts from the one that played its agents. A sole model serves them all."""
        # A critic that saw another state, as with more agents, is of no use.
        if state is not None and state.values["state_size"] != self._state_size:
            state = None
        for name, policy in self.policies.items():
            source = self._source(name, models)
            part = None if state is None else _part(state, source)
            with self._naming(name):
                policy.start_from({source: models[source]}, part)
                if part is not None and self._moments:
                    self._moments[name].restore(part.arrays)

    def _source(self, name: str, models: Mapping[str, Model]) -> str:
        played = {n: m.metadata.meaning.agents if m.metadata.meaning else () for n, m in models.items()}
        sources = [source for source in models if set(played[source]) & set(self._groups[name])]
        if len(sources) == 1 or len(models) == 1:
            return next(iter(sources or models))
        if name in models:
            return name
        raise ConfigError(
            f"run.start_from has {_describe(played)}, so it has no one policy for "
            f"{', '.join(self._groups[name])}. Share the policies as it did, or give the folder of one."
        )

    @contextlib.contextmanager
    def _naming(self, name: str) -> Iterator[None]:
        try:
            yield
        except RelayError as cause:
            if len(self.policies) == 1:
                raise
            raise type(cause)(f'Policy "{name}": {cause}') from cause


def _part(state: State, name: str) -> State:
    prefix = f"{name}/"
    arrays = {key.removeprefix(prefix): a for key, a in state.arrays.items() if key.startswith(prefix)}
    return State(arrays, state.values["policies"][name])


def _describe(groups: Mapping[str, Sequence[str]]) -> str:
    return " and ".join(f'"{name}" ({", ".join(agents)})' for name, agents in groups.items())
