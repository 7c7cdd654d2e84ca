"""The `Agent`: actors, their models and their sinks, inside an application."""

import atexit
import itertools
import logging
import os
import secrets
import threading
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from relayrl_core.agent.actor import Action, Actor
from relayrl_core.agent.batching import request_actions
from relayrl_core.agent.host import Host, check_agent_config, first_model, make_slots
from relayrl_core.agent.outlets import Outlets
from relayrl_core.agent.reloader import Reloader
from relayrl_core.agent.roster import ActorRef, Roster
from relayrl_core.agent.watcher import Ticker
from relayrl_core.config.document import ConfigSource, read_document
from relayrl_core.data.layout import Space
from relayrl_core.data.trajectory import Trajectory
from relayrl_core.errors import ConfigError, InputError, RelayError
from relayrl_core.model.model import Model
from relayrl_core.runtime.collector import spawn_seeds
from relayrl_core.runtime.evaluation import check_count
from relayrl_core.runtime.forks import after_fork
from relayrl_core.runtime.loading import ModelPath

_SHUT_DOWN = "the agent is shut down. Call restart, or make a new Agent."
_FORKED = "the agent was made before this process was forked. Make one after the fork."
_log = logging.getLogger("relayrl")


class Agent:
    """`config` is a TOML file, a Rust JSON file, a mapping or nothing. `model` is the default for new actors.

    The spaces, if given, are checked against every model, and `action_space` decodes the output
    of a model that does not give its own.
    """

    def __init__(
        self,
        config: ConfigSource | None = None,
        model: Model | ModelPath | None = None,
        *,
        observation_space: Space | None = None,
        action_space: Space | None = None,
    ) -> None:
        source: ConfigSource = {} if config is None else config
        checked = check_agent_config(read_document(source))
        self._roster, self._made = Roster(), itertools.count()
        self._reloader = Reloader(
            checked.file.absolute() if checked.file else source,
            checked.agent.model if model is None else _path_of(model),
        )
        slots = make_slots(checked, observation_space, action_space)
        if first := first_model(slots, model, checked):
            slots.set_default(first, [])
        self._host = Host(checked, slots, Outlets(checked))
        self._start()
        after_fork(self._after_fork)

    def _start(self) -> None:
        host = self._host
        try:
            host.connect(self._roster.__len__)
        except BaseException:
            host.outlets.close()
            raise
        self._stopped: str | None = None
        self._finished = False
        needed = host.outlets.learning or host.outlets.monitors
        self._timer = Ticker("timer", lambda: host.config.agent.send_seconds if needed else 0, self._tick)
        self._reloader.start(host, self._roster)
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
        host = self._host
        host.lock, self._finished = threading.RLock(), True
        if not self._stopped and (host.outlets.routers.sinks or host.outlets.learning or host.slots.remote):
            self._stopped = _FORKED
        for actor in self._roster:
            actor._after_fork(self._stopped)

    def _check_running(self) -> None:
        if self._stopped:
            raise RelayError(f"That is not possible: {self._stopped}")

    def new_actor(
        self,
        *,
        nametag: str | None = None,
        model: Model | ModelPath | None = None,
        device: str | None = None,
        max_traj_length: int | None = None,
        deterministic: bool | None = None,
    ) -> Actor:
        """Actors sample while a learner is attached and otherwise take the best action, unless told."""
        (actor,) = self.new_actors(
            1,
            nametag=nametag,
            model=model,
            device=device,
            max_traj_length=max_traj_length,
            deterministic=deterministic,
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
    ) -> list[Actor]:
        check_count("count", count)
        if max_traj_length is not None:
            check_count("max_traj_length", max_traj_length)
        host = self._host
        with host.lock:
            self._check_running()
            own = None if model is None else host.slots.load(model)
            local = self._count_local()
            slots = [host.slots.place(device, own, local)]
            shared = host.config.agent.model_mode == "shared" and own is not None
            slots += [
                slots[0] if shared else host.slots.place(device, own, local + n) for n in range(1, count)
            ]
            # Programs that learn may share a config, and must not share their exploration.
            salt = secrets.randbits(64) if host.config.agent.learn else next(self._made)
            seeds = spawn_seeds(count, host.config.run.seed, salt)
            actors = [
                Actor(host, slot, max_traj_length, deterministic, seed)
                for slot, seed in zip(slots, seeds, strict=True)
            ]
            for actor in actors:
                self._roster.add(actor, nametag)
        return actors

    def _count_local(self) -> int:
        """The actors that run their models here, counted only as far as "overflow" needs."""
        table = self._host.config.agent
        if table.inference != "overflow":
            return 0
        local = (1 for actor in self._roster if actor._slot.remote is None)
        return sum(itertools.islice(local, table.local_actors))

    def remove_actor(self, actor: ActorRef) -> None:
        """Its unfinished episode goes to the sinks."""
        self.remove_actors([actor])

    def remove_actors(self, actors: Iterable[ActorRef]) -> None:
        with self._host.lock:
            self._check_running()
            for actor in self._roster.find_all(actors):
                actor._close("it was removed, and is an unknown actor now.")
                self._roster.remove(actor)

    def get_actor_ids(self) -> list[str]:
        self._check_running()
        return [actor.id for actor in self._roster]

    def set_actor_id(self, actor: ActorRef, new_id: str | uuid.UUID) -> None:
        with self._host.lock:
            self._check_running()
            self._roster.rename(self._roster.find(actor), new_id)

    def set_actor_nametag(self, actor: ActorRef, nametag: str | None) -> None:
        with self._host.lock:
            self._check_running()
            self._roster.tag(self._roster.find(actor), nametag)

    def request_actions(
        self, actors: Sequence[ActorRef], observations: Any, masks: Any = None, rewards: Any = None
    ) -> list[Action]:
        """`Actor.request_action` for many actors, with one call per model. Each argument has an entry per actor."""
        self._check_running()
        if isinstance(actors, ActorRef) or not isinstance(actors, Iterable):
            raise InputError(f"actors is {actors!r}, but it must be a list. For one, use its request_action.")
        return request_actions([self._roster.find(actor) for actor in actors], observations, masks, rewards)

    def update_model(
        self, model: Model | ModelPath, actors: ActorRef | Iterable[ActorRef] | None = None
    ) -> None:
        """Checks the model, then swaps it in for these actors, or for all present and future ones."""
        slots = self._host.slots
        with self._host.lock:
            self._check_running()
            slots.check_free()
            if actors is None:
                slots.check_local((actor._slot for actor in self._roster), default=True)
                slots.set_default(slots.load(model), [actor._slot for actor in self._roster])
                return
            chosen = [actor._slot for actor in self._roster.find_all(actors)]
            slots.check_local(chosen, default=False)
            slots.swap(chosen, slots.load(model))
            for slot in chosen:
                slot.follows = slot in slots.shared.values()

    def get_model_version(self, actors: ActorRef | Iterable[ActorRef] | None = None) -> Any:
        """One actor's version, or for several or all a dict by id. It is -1 without a model."""
        self._check_running()
        chosen = self._roster if actors is None else self._roster.find_all(actors)
        if (remote := self._host.slots.remote) and any(actor._slot.remote for actor in chosen):
            remote.refresh()
        versions = {actor.id: policy.version if (policy := actor._slot.policy) else -1 for actor in chosen}
        return next(iter(versions.values())) if isinstance(actors, ActorRef) else versions

    def scale_throughput(self, change: int) -> None:
        """Adds routers, or with a negative number removes some."""
        with self._host.lock:
            self._check_running()
            count = self._host.outlets.routers.count
            if not isinstance(change, int) or not change or not 1 <= count + change <= 256:
                raise InputError(
                    f"scale_throughput({change!r}) is refused: there are {count} routers. Give a whole number "
                    "other than 0 that leaves from 1 to 256."
                )
            self._reloader.change(routers=count + change)

    def flush(self) -> None:
        """Returns once the sinks, and any learner, have stored every trajectory that has been sent."""
        self._check_running()
        routers, learning = self._host.outlets.routers, self._host.outlets.learning
        if learning is not None:
            learning.client.flush()
        routers.drain()
        routers.sinks.flush()

    def get_trajectory_memory(self, clear: bool = False) -> dict[str, list[Trajectory]]:
        """What the `memory` sink holds, by actor id. It stays readable after `shutdown`."""
        routers = self._host.outlets.routers
        memory = self._host.outlets.memory
        if memory is None:
            raise ConfigError(
                'The agent has no memory sink. Add {"sinks": [{"name": "memory"}]} to its config.'
            )
        routers.drain()
        return memory.read(clear)

    def get_stats(self) -> dict[str, float]:
        """Counts since the agent was started or restarted."""
        actors = list(self._roster)
        version = max((policy.version for actor in actors if (policy := actor._slot.policy)), default=-1)
        served = remote.stats() if (remote := self._host.slots.remote) else {}
        return self._host.outlets.stats() | served | {"actors": len(actors), "model_version": version}

    def get_config(self) -> dict[str, Any]:
        """The settings in force, as tables, with every default filled in."""
        return self._host.config.to_tables()

    def set_config_path(self, path: str | os.PathLike[str]) -> None:
        """Watches this file from now on, and applies what can change without `restart`."""
        with self._host.lock:
            self._check_running()
            if not isinstance(path, str | os.PathLike):
                raise InputError(f"The config's path is {path!r}. Give the path of a file.")
            self._reloader.apply_config(Path(path))
            self._reloader.source = Path(path).absolute()
            self._reloader.config_watch.catch_up()

    def restart(self, config: ConfigSource | None = None) -> None:
        """Flushes, then starts again with `config`, or the present one read anew. Actors stay valid."""
        host, reloader = self._host, self._reloader
        with host.lock:
            checked = check_agent_config(read_document(reloader.source if config is None else config))
            reloader.poll_model()
            slots = make_slots(checked, host.slots.observation_space, host.slots.action_space)
            moved = checked.agent.model != host.config.agent.model
            moved |= not host.slots.uses_default and checked.agent.model == reloader.model_path
            # A learner's model comes from the learner again, with its own number.
            kept = None if host.config.agent.learn and checked.agent.learn else host.slots.default
            slots.default = (first_model(slots, None, checked) if moved else None) or kept
            fresh = {
                actor: slots.place(actor._slot.device, None if actor._slot.follows else actor._slot.model, n)
                for n, actor in enumerate(self._roster)
            }
            outlets = Outlets(checked)
            try:
                self.shutdown()
            except RelayError:
                outlets.close()
                raise
            if (old := host.outlets.memory) and (new := outlets.memory):
                for trajectory in itertools.chain.from_iterable(old.read(clear=True).values()):
                    new.write(trajectory)
            host.config, host.slots, host.outlets = checked, slots, outlets
            if config is not None:
                reloader.source = checked.file.absolute() if checked.file else config
            reloader.model_path = checked.agent.model if moved else reloader.model_path
            reloader.config_watch.catch_up()
            if moved:
                reloader.model_watch.catch_up()
            self._start()
            for actor, slot in fresh.items():
                with actor._lock:
                    actor._slot = slot
                    actor._open()

    def shutdown(self) -> None:
        """Sends unfinished episodes on and closes the sinks. If a sink fails, call it again for another try."""
        with self._host.lock:
            if self._finished:
                return
            self._stopped = _SHUT_DOWN
            self._reloader.stop()
            self._timer.stop()
            if self._host.slots.remote is not None:
                self._host.slots.remote.close()
            outlets = self._host.outlets
            if outlets.learning is not None:
                outlets.learning.closing = True
            for actor in self._roster:
                actor._close(_SHUT_DOWN)
            self._show_monitors()
            outlets.close()
            self._finished = True
            atexit.unregister(self._at_exit)

    def _tick(self) -> None:
        if (learning := self._host.outlets.learning) is not None:
            actors, draining = list(self._roster), learning.draining
            for actor in actors:
                actor._send_piece()
            if draining:
                learning.finish()
        self._show_monitors()

    def _show_monitors(self) -> None:
        if monitors := self._host.outlets.monitors:
            stats = self.get_stats()
            monitors.record(int(stats["steps"]), stats)


def _path_of(model: Model | ModelPath) -> Path | None:
    return Path(model).absolute() if isinstance(model, str | os.PathLike) else None
