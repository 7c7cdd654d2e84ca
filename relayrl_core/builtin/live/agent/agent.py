"""The `Agent`: actors, their models and their sinks, inside an application."""

import itertools
import os
import secrets
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from relayrl_core import (
    Action,
    ConfigError,
    ConfigSource,
    InputError,
    Label,
    ModelError,
    ModelSource,
    Space,
    Spaces,
    Trajectory,
    check_count,
    spawn_seeds,
)
from relayrl_core.builtin.live.agent.actor import Actor, check_reward
from relayrl_core.builtin.live.agent.actor_state import ActorState
from relayrl_core.builtin.live.agent.batching import request_actions
from relayrl_core.builtin.live.agent.lifecycle import Lifecycle
from relayrl_core.builtin.live.agent.registry import ActorRef
from relayrl_core.builtin.live.decisions.candidates import refuse_actors
from relayrl_core.builtin.live.tables import AgentConfig
from relayrl_core.builtin.live.tags import check_key, read_tags


class Agent:
    """`config` is a TOML file, a Rust JSON file, a mapping or nothing. `model` is the default for new actors.

    The spaces, if given, are checked against every model, and `action_space` decodes the output
    of a model that does not give its own. For several policies, `spaces` gives each one's pair by its name.
    """

    def __init__(
        self,
        config: ConfigSource | None = None,
        model: ModelSource | None = None,
        *,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        spaces: Mapping[str, tuple[Space, Space]] | None = None,
    ) -> None:
        pairs: Any = {None: (observation_space, action_space)} if spaces is None else _checked(spaces)
        if spaces is not None and (observation_space is not None or action_space is not None):
            raise InputError("Give either spaces, or observation_space and action_space.")
        self._life = Lifecycle({} if config is None else config, model, pairs)
        self._state, self._actors, self._made = self._life.state, self._life.actors, itertools.count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def new_actor(
        self,
        *,
        nametag: str | None = None,
        model: ModelSource | None = None,
        device: str | None = None,
        max_traj_length: int | None = None,
        deterministic: bool | None = None,
        tags: Mapping[str, str] | None = None,
        policy: str | None = None,
    ) -> Actor:
        """Actors sample while a learner is attached and otherwise take the best action; `deterministic` overrides.

        An actor with a `model` of its own keeps it, also while the agent learns. `tags` go with its steps.
        `policy` is one of the names in the agent's `spaces`.
        """
        (actor,) = self.new_actors(
            1,
            nametag=nametag,
            model=model,
            device=device,
            max_traj_length=max_traj_length,
            deterministic=deterministic,
            tags=tags,
            policy=policy,
        )
        return actor

    def new_actors(
        self,
        count: int,
        *,
        nametag: str | None = None,
        model: ModelSource | None = None,
        device: str | None = None,
        max_traj_length: int | None = None,
        deterministic: bool | None = None,
        tags: Mapping[str, str] | None = None,
        policy: str | None = None,
    ) -> list[Actor]:
        check_count("count", count)
        label = Label(self._state.team.find_role(policy), read_tags(tags))
        if max_traj_length is not None:
            check_count("max_traj_length", max_traj_length)
        with self._life.changing() as state:
            source = state.team.roles[label.agent]
            own = None if model is None else state.team.load_for(model, [label.agent])[label.agent]
            local = self._count_local()
            handles = [source.place(device, own, local)]
            shared = state.config[AgentConfig].model_mode == "shared" and own is not None
            handles += [
                handles[0] if shared else source.place(device, own, local + n) for n in range(1, count)
            ]
            refuse_actors(source.observation_space, handles[0].policy)
            # Programs that learn may share a config, and must not share their exploration.
            salt = secrets.randbits(64) if state.config[AgentConfig].learn else next(self._made)
            seeds = spawn_seeds(count, state.config.run.seed, salt)
            actors = [
                Actor(ActorState(state, handle, max_traj_length, deterministic, seed, label))
                for handle, seed in zip(handles, seeds, strict=True)
            ]
            for actor in actors:
                self._actors.add(actor, nametag)
        return actors

    def _count_local(self) -> int:
        """The actors that run their models here, counted only as far as "overflow" needs."""
        table = self._state.config[AgentConfig]
        if table.inference != "overflow":
            return 0
        local = (1 for actor in self._actors if not actor.handle.remote)
        return sum(itertools.islice(local, table.local_actors))

    def remove_actor(self, actor: ActorRef) -> None:
        """The actor's unfinished episode goes to the sinks."""
        self.remove_actors([actor])

    def remove_actors(self, actors: Iterable[ActorRef]) -> None:
        with self._life.changing():
            for actor in self._actors.find_all(actors):
                self._actors.remove(actor)

    def get_actor_ids(self) -> list[str]:
        self._life.check_running()
        return [actor.id for actor in self._actors]

    def set_actor_id(self, actor: ActorRef, new_id: str | uuid.UUID) -> None:
        with self._life.changing():
            self._actors.rename(self._actors.find(actor), new_id)

    def set_actor_nametag(self, actor: ActorRef, nametag: str | None) -> None:
        with self._life.changing():
            self._actors.tag(self._actors.find(actor), nametag)

    def request_actions(
        self,
        actors: Sequence[ActorRef],
        observations: Any,
        masks: Any = None,
        rewards: Any = None,
        state: Any = None,
    ) -> list[Action]:
        """`Actor.request_action` for many actors, with one call per model. Only `state` is common to all."""
        self._life.check_running()
        if isinstance(actors, ActorRef) or not isinstance(actors, Iterable):
            raise InputError(f"actors is {actors!r}, but it must be a list. For one, use its request_action.")
        return request_actions(
            [self._actors.find(actor) for actor in actors], observations, masks, rewards, state
        )

    def decide(
        self,
        observation: Any,
        key: str,
        mask: Any = None,
        tags: Mapping[str, str] | None = None,
        *,
        deterministic: bool | None = None,
        candidates: Any = None,
    ) -> Action:
        """An episode of one step, whose reward `reward` gives later, under the same key.

        With `spaces.candidate`, `candidates` has a row of features for each option, and the action is a row's index.
        """
        check_key(key)
        return (self._life.decisions or self._life.deciding()).decide(
            observation, key, mask, tags, deterministic, candidates
        )

    def reward(self, key: str, reward: float) -> None:
        """Gives the reward for that key's decision, which any process may have made. A later reward replaces it."""
        check_key(key)
        (self._life.decisions or self._life.deciding()).reward(key, check_reward(reward))

    def update_model(self, model: ModelSource, actors: ActorRef | Iterable[ActorRef] | None = None) -> None:
        """Checks the model, then swaps it in for these actors, or for all present and future ones."""
        with self._life.changing() as state:
            if actors is None:
                state.team.replace_default(model, list(self._actors))
            else:
                state.team.update(model, self._actors.find_all(actors))

    def pin(self, model: ModelSource) -> None:
        """Actors without a model of their own act on this one until `unpin`. Their experience still flows."""
        if model is None:
            raise ModelError("pin needs a model or its path. To go back to the newest, call unpin.")
        with self._life.changing() as state:
            state.team.pin(model, list(self._actors))

    def unpin(self) -> None:
        """Goes on to the newest model of the learner, or of the watched path."""
        with self._life.changing() as state:
            state.team.pin(None, list(self._actors))

    def get_model_version(self, actors: ActorRef | Iterable[ActorRef] | None = None) -> Any:
        """One actor's version, or for several or all a dict by id. An actor without a model has -1."""
        self._life.check_running()
        chosen = self._actors if actors is None else self._actors.find_all(actors)
        if (inference := self._state.inference) and any(actor.handle.remote for actor in chosen):
            inference.refresh()
        versions = {actor.id: policy.version if (policy := actor.handle.policy) else -1 for actor in chosen}
        return next(iter(versions.values())) if isinstance(actors, ActorRef) else versions

    def scale_throughput(self, change: int) -> None:
        """Adds routers, or with a negative number removes some."""
        with self._life.changing():
            count = self._state.outputs.routers.count
            if not isinstance(change, int) or not change or not 1 <= count + change <= 256:
                raise InputError(
                    f"scale_throughput({change!r}) is refused: there are {count} routers. Give a whole number "
                    "other than 0 that leaves from 1 to 256."
                )
            self._life.reloader.change(routers=count + change)

    def flush(self) -> None:
        """Returns once the sinks, and any learner, have stored every trajectory that has been sent.

        File sinks have the unfinished episodes too.
        """
        self._life.check_running()
        routers, learner = self._state.outputs.routers, self._state.outputs.learner
        if self._life.decisions is not None:
            self._life.decisions.work()
        if learner is not None:
            learner.flush()
        routers.drain()
        routers.sinks.flush()
        if self._state.outputs.drafts:
            self._state.outputs.unfinished.send()

    def get_trajectory_memory(self, clear: bool = False) -> dict[str, list[Trajectory]]:
        """What the `memory` sink holds, by actor id. The sink stays readable after `shutdown`."""
        routers = self._state.outputs.routers
        memory = self._state.outputs.memory
        if memory is None:
            raise ConfigError(
                'The agent has no memory sink. Add {"sinks": [{"name": "memory"}]} to its config.'
            )
        routers.drain()
        return memory.read(clear)

    def get_stats(self) -> dict[str, float]:
        """Counts since the agent was started or restarted."""
        return self._life.metrics()

    def get_config(self) -> dict[str, Any]:
        """The settings in force, as tables, with every default filled in."""
        return self._state.config.to_tables()

    def set_config_path(self, path: str | os.PathLike[str]) -> None:
        """Watches this file from now on, and applies what can change without `restart`."""
        with self._life.changing():
            if not isinstance(path, str | os.PathLike):
                raise InputError(f"The config's path is {path!r}. Give the path of a file.")
            self._life.reloader.follow_config(Path(path))

    def restart(self, config: ConfigSource | None = None) -> None:
        """Flushes, then starts again with `config`, or with the present config read anew. Actors stay valid."""
        self._life.restart(config)

    def shutdown(self) -> None:
        """Sends unfinished episodes on and closes the sinks. If a sink fails, call it again for another try."""
        self._life.shutdown()


def _checked(spaces: Any) -> Any:
    if not (isinstance(spaces, Mapping) and spaces) or not all(
        isinstance(name, str) and isinstance(pair, tuple | list) and len(pair) == 2
        for name, pair in spaces.items()
    ):
        raise InputError('spaces must be like {"scout": (observation_space, action_space), "tank": ...}.')
    for pair in spaces.values():
        Spaces(*pair)  # This refuses a space that is not supported.
    return dict(spaces)
