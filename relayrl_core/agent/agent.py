"""The `Agent`: actors, their models and their sinks, inside an application.

It is long because it is the whole of one public class. The work is done in the modules beside it.
"""

import atexit
import contextlib
import itertools
import logging
import os
import secrets
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from relayrl_core.acting.collector import spawn_seeds
from relayrl_core.acting.evaluation import check_count
from relayrl_core.acting.loading import ModelPath
from relayrl_core.agent.actor import Actor, check_reward
from relayrl_core.agent.actor_state import ActorState
from relayrl_core.agent.batching import request_actions
from relayrl_core.agent.decisions import Decisions, ledger_path
from relayrl_core.agent.outputs import Outputs
from relayrl_core.agent.registry import ActorRef, ActorRegistry
from relayrl_core.agent.reloader import Reloader
from relayrl_core.agent.state import AgentState, check_agent_config, first_model, make_handles
from relayrl_core.agent.team import Team
from relayrl_core.agent.watcher import Ticker
from relayrl_core.config.document import ConfigSource, read_document
from relayrl_core.data.labels import Label, check_key, read_tags
from relayrl_core.data.layout import Space
from relayrl_core.data.trajectory import Trajectory
from relayrl_core.errors import ConfigError, InputError, ModelError, RelayError
from relayrl_core.model.action import Action
from relayrl_core.model.model import Model
from relayrl_core.processes.forks import after_fork

_SHUT_DOWN = "the agent is shut down. Call restart, or make a new Agent."
_FORKED = "the agent was made before this process was forked. Make one after the fork."
_log = logging.getLogger("relayrl")


class Agent:
    """`config` is a TOML file, a Rust JSON file, a mapping or nothing. `model` is the default for new actors.

    The spaces, if given, are checked against every model, and `action_space` decodes the output
    of a model that does not give its own. For several policies, `spaces` gives each one's pair by its name.
    """

    def __init__(
        self,
        config: ConfigSource | None = None,
        model: Model | ModelPath | None = None,
        *,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        spaces: Mapping[str, tuple[Space, Space]] | None = None,
    ) -> None:
        source: ConfigSource = {} if config is None else config
        checked = check_agent_config(read_document(source))
        self._actors, self._made = ActorRegistry(), itertools.count()
        self._reloader = Reloader(
            checked.file.absolute() if checked.file else source,
            checked.agent.model if model is None else _path_of(model),
        )
        team = None if spaces is None else Team(checked.agent, spaces)
        if team is not None and (observation_space is not None or action_space is not None):
            raise InputError("Give either spaces, or observation_space and action_space.")
        handles, inference = make_handles(checked, observation_space, action_space, model, team is not None)
        if team is not None:
            team.start(checked.agent.model if model is None else model)
        elif first := first_model(handles, model, checked):
            handles.set_default(first, [])
        self._state = AgentState(checked, handles, inference, Outputs(checked), team)
        self._start()
        after_fork(self._after_fork)

    def _start(self) -> None:
        state = self._state
        try:
            state.connect(self._actors.__len__)
        except BaseException:
            state.outputs.close()
            raise
        self._stopped: str | None = None
        self._finished = False
        self._decisions: Decisions | None = None
        if (left := ledger_path(state.config)) is not None and left.exists() and state.team is None:
            self._deciding()
        needed = state.config.agent.learn or state.outputs.drafts or state.outputs.monitors
        self._timer = Ticker("timer", lambda: state.config.agent.send_seconds if needed else 0, self._tick)
        self._reloader.start(state, self._actors)
        atexit.register(self._at_exit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def _at_exit(self) -> None:
        try:
            self.shutdown()
        except RelayError as cause:
            _log.error("The program is ending with steps unsaved: %s", cause)

    def _after_fork(self) -> None:
        """The copy has none of the threads, so it can act but must not pretend to record."""
        state = self._state
        state.lock, self._finished = threading.RLock(), True
        if not self._stopped and (state.outputs.routers.sinks or state.outputs.learner or state.inference):
            self._stopped = _FORKED
        for actor in self._actors:
            actor.after_fork(self._stopped)
        self._decisions = None

    def _check_running(self) -> None:
        if self._stopped:
            raise RelayError(f"That is not possible: {self._stopped}")

    @contextlib.contextmanager
    def _changing(self) -> Iterator[AgentState]:
        with self._state.lock:
            self._check_running()
            yield self._state

    def new_actor(
        self,
        *,
        nametag: str | None = None,
        model: Model | ModelPath | None = None,
        device: str | None = None,
        max_traj_length: int | None = None,
        deterministic: bool | None = None,
        tags: Mapping[str, str] | None = None,
        policy: str | None = None,
    ) -> Actor:
        """Actors sample while a learner is attached and otherwise take the best action, unless told.

        One with a `model` of its own keeps it, also while the agent learns. `tags` are stored with its steps.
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
        model: Model | ModelPath | None = None,
        device: str | None = None,
        max_traj_length: int | None = None,
        deterministic: bool | None = None,
        tags: Mapping[str, str] | None = None,
        policy: str | None = None,
    ) -> list[Actor]:
        check_count("count", count)
        if (team := self._state.team) is None and policy is not None:
            raise InputError(
                f"policy is {policy!r}, but the agent has only one. Pass spaces to Agent, or leave it out."
            )
        label = Label(team.find(policy) if team else None, read_tags(tags))
        if max_traj_length is not None:
            check_count("max_traj_length", max_traj_length)
        with self._changing() as state:
            source = state.handles_for(label.agent)
            own, local = None if model is None else source.load(model), self._count_local()
            handles = [source.place(device, own, local)]
            shared = state.config.agent.model_mode == "shared" and own is not None
            handles += [
                handles[0] if shared else source.place(device, own, local + n) for n in range(1, count)
            ]
            # Programs that learn may share a config, and must not share their exploration.
            salt = secrets.randbits(64) if state.config.agent.learn else next(self._made)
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
        table = self._state.config.agent
        if table.inference != "overflow":
            return 0
        local = (1 for actor in self._actors if not actor.handle.remote)
        return sum(itertools.islice(local, table.local_actors))

    def remove_actor(self, actor: ActorRef) -> None:
        """Its unfinished episode goes to the sinks."""
        self.remove_actors([actor])

    def remove_actors(self, actors: Iterable[ActorRef]) -> None:
        with self._changing():
            for actor in self._actors.find_all(actors):
                self._actors.remove(actor)

    def get_actor_ids(self) -> list[str]:
        self._check_running()
        return [actor.id for actor in self._actors]

    def set_actor_id(self, actor: ActorRef, new_id: str | uuid.UUID) -> None:
        with self._changing():
            self._actors.rename(self._actors.find(actor), new_id)

    def set_actor_nametag(self, actor: ActorRef, nametag: str | None) -> None:
        with self._changing():
            self._actors.tag(self._actors.find(actor), nametag)

    def request_actions(
        self,
        actors: Sequence[ActorRef],
        observations: Any,
        masks: Any = None,
        rewards: Any = None,
        state: Any = None,
    ) -> list[Action]:
        """`Actor.request_action` for many actors, with one call per model. They share `state`, and nothing else."""
        self._check_running()
        if isinstance(actors, ActorRef) or not isinstance(actors, Iterable):
            raise InputError(f"actors is {actors!r}, but it must be a list. For one, use its request_action.")
        return request_actions(
            [self._actors.find(actor) for actor in actors], observations, masks, rewards, state
        )

    def _deciding(self) -> Decisions:
        with self._changing() as state:
            if state.team is not None:
                raise InputError(
                    "Decisions are for an agent with one policy. Use actors, or a separate Agent."
                )
            self._decisions = self._decisions or Decisions(state)
            return self._decisions

    def decide(
        self,
        observation: Any,
        key: str,
        mask: Any = None,
        tags: Mapping[str, str] | None = None,
        *,
        deterministic: bool | None = None,
    ) -> Action:
        """An episode of one step, whose reward `reward` gives later, under the same key."""
        check_key(key)
        return (self._decisions or self._deciding()).decide(observation, key, mask, tags, deterministic)

    def reward(self, key: str, reward: float) -> None:
        """What the decision of that key earned. It may come from another process, and replaces an earlier one."""
        check_key(key)
        (self._decisions or self._deciding()).reward(key, check_reward(reward))

    def update_model(
        self, model: Model | ModelPath, actors: ActorRef | Iterable[ActorRef] | None = None
    ) -> None:
        """Checks the model, then swaps it in for these actors, or for all present and future ones."""
        with self._changing() as state:
            if actors is None:
                state.replace_default(model, self._actors)
                return
            handles = state.handles
            chosen = [actor.handle for actor in self._actors.find_all(actors)]
            handles.check_local(chosen, default=False)
            if any(handle.follows for handle in chosen):
                handles.check_free()
            handles.swap(chosen, handles.load(model))
            for handle in chosen:
                handle.follows = handle in handles.shared.values()

    def pin(self, model: Model | ModelPath) -> None:
        """Actors without a model of their own act on this one until `unpin`. Their experience still flows."""
        if model is None:
            raise ModelError("pin needs a model or its path. To go back to the newest, call unpin.")
        with self._changing() as state:
            state.pin(model, self._actors)

    def unpin(self) -> None:
        """Goes on to the newest model of the learner, or of the watched path."""
        with self._changing() as state:
            state.pin(None, self._actors)

    def get_model_version(self, actors: ActorRef | Iterable[ActorRef] | None = None) -> Any:
        """One actor's version, or for several or all a dict by id. It is -1 without a model."""
        self._check_running()
        chosen = self._actors if actors is None else self._actors.find_all(actors)
        if (inference := self._state.inference) and any(actor.handle.remote for actor in chosen):
            inference.refresh()
        versions = {actor.id: policy.version if (policy := actor.handle.policy) else -1 for actor in chosen}
        return next(iter(versions.values())) if isinstance(actors, ActorRef) else versions

    def scale_throughput(self, change: int) -> None:
        """Adds routers, or with a negative number removes some."""
        with self._changing():
            count = self._state.outputs.routers.count
            if not isinstance(change, int) or not change or not 1 <= count + change <= 256:
                raise InputError(
                    f"scale_throughput({change!r}) is refused: there are {count} routers. Give a whole number "
                    "other than 0 that leaves from 1 to 256."
                )
            self._reloader.change(routers=count + change)

    def flush(self) -> None:
        """Returns once the sinks, and any learner, have stored every trajectory that has been sent.

        File sinks have the unfinished episodes too.
        """
        self._check_running()
        routers, learner = self._state.outputs.routers, self._state.outputs.learner
        if self._decisions is not None:
            self._decisions.work()
        if learner is not None:
            learner.flush()
        routers.drain()
        routers.sinks.flush()
        if self._state.outputs.drafts:
            self._state.outputs.unfinished.send()

    def get_trajectory_memory(self, clear: bool = False) -> dict[str, list[Trajectory]]:
        """What the `memory` sink holds, by actor id. It stays readable after `shutdown`."""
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
        actors = list(self._actors)
        model = self._state.handles.pinned or self._state.handles.default
        unused = -1 if model is None else model.version if self._state.config.agent.learn else 0
        version = max((policy.version for actor in actors if (policy := actor.handle.policy)), default=unused)
        served = inference.stats() if (inference := self._state.inference) else {}
        served |= ledger.counts if self._decisions and (ledger := self._decisions.ledger) else {}
        return self._state.outputs.stats() | served | {"actors": len(actors), "model_version": version}

    def get_config(self) -> dict[str, Any]:
        """The settings in force, as tables, with every default filled in."""
        return self._state.config.to_tables()

    def set_config_path(self, path: str | os.PathLike[str]) -> None:
        """Watches this file from now on, and applies what can change without `restart`."""
        with self._changing():
            if not isinstance(path, str | os.PathLike):
                raise InputError(f"The config's path is {path!r}. Give the path of a file.")
            self._reloader.apply_config(Path(path))
            self._reloader.source = Path(path).absolute()
            self._reloader.config_watch.catch_up()

    def restart(self, config: ConfigSource | None = None) -> None:
        """Flushes, then starts again with `config`, or the present one read anew. Actors stay valid."""
        state, reloader = self._state, self._reloader
        with state.lock:
            if state.team is not None:
                raise InputError(
                    "An agent with several policies cannot restart. Shut it down, and make a new one."
                )
            checked = check_agent_config(read_document(reloader.source if config is None else config))
            reloader.poll_model()
            handles, inference = make_handles(
                checked, state.handles.observation_space, state.handles.action_space
            )
            moved = checked.agent.model != state.config.agent.model
            moved |= not state.handles.uses_default and checked.agent.model == reloader.model_path
            # The same learner gives its model again, with its own number. Another one starts from that model.
            before, now = (
                (each.agent.learn, each.run.out, each.transport) for each in (state.config, checked)
            )
            kept = None if checked.agent.learn and before == now else state.handles.default
            handles.default = (first_model(handles, None, checked) if moved else None) or kept
            handles.pinned = state.handles.pinned
            fresh = {
                actor: handles.place(
                    actor.handle.device, None if actor.handle.follows else actor.handle.model, n
                )
                for n, actor in enumerate(self._actors)
            }
            outputs = Outputs(checked)
            try:
                self.shutdown()
            except RelayError:
                outputs.close()
                raise
            if (old := state.outputs.memory) and (new := outputs.memory):
                for trajectory in itertools.chain.from_iterable(old.read(clear=True).values()):
                    new.write(trajectory)
            state.config, state.handles, state.inference, state.outputs = checked, handles, inference, outputs
            if config is not None:
                reloader.source = checked.file.absolute() if checked.file else config
            reloader.model_path = checked.agent.model if moved else reloader.model_path
            reloader.config_watch.catch_up()
            if moved:
                reloader.model_watch.catch_up()
            self._start()
            for actor, handle in fresh.items():
                with actor.lock:
                    actor.handle = handle
                    actor.open()

    def shutdown(self) -> None:
        """Sends unfinished episodes on and closes the sinks. If a sink fails, call it again for another try."""
        with self._state.lock:
            if self._finished:
                return
            self._stopped = _SHUT_DOWN
            self._reloader.stop()
            self._timer.stop()
            if self._state.inference is not None:
                self._state.inference.close()
            outputs = self._state.outputs
            if outputs.learner is not None:
                outputs.learner.closing = True
            for actor in self._actors:
                self._actors.close(actor, _SHUT_DOWN)
            if self._decisions is not None:
                self._decisions.close(_SHUT_DOWN)
            self._show_monitors()
            outputs.close()
            self._finished = True
            atexit.unregister(self._at_exit)

    def _tick(self) -> None:
        outputs = self._state.outputs
        draining = outputs.learner is not None and outputs.learner.draining
        if draining and self._decisions is not None:
            self._decisions.pass_on()
        try:
            outputs.unfinished.send()
        except RelayError as cause:
            outputs.routers.failure = cause  # The application's next call raises it.
        outputs.routers.flush_soon()  # An episode that ended since the last tick got no draft of its end.
        if draining and outputs.learner is not None:
            outputs.learner.finish()
        self._show_monitors()

    def _show_monitors(self) -> None:
        if monitors := self._state.outputs.monitors:
            stats = self.get_stats()
            monitors.record(int(stats["steps"]), stats)


def _path_of(model: Model | ModelPath) -> Path | None:
    return Path(model).absolute() if isinstance(model, str | os.PathLike) else None
