"""An actor's own environments, and scoring the actor in them."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs

from relayrl_core import (
    SOLE_POLICY,
    Backend,
    Collector,
    ConfigError,
    Environment,
    Evaluation,
    Experience,
    InputError,
    Joiner,
    MakeEnv,
    Model,
    RelayError,
    Trajectory,
    check_config,
    check_count,
    make_backend,
    open_fitting,
    play,
    read_document,
)
from relayrl_core.builtin.live.agent.actor_state import ActorState
from relayrl_core.builtin.live.agent.routers import Delivery

EnvSource = str | Mapping[str, Any] | MakeEnv
_SECONDS_TO_DELIVER = 0.2


class ActorEnvironments:
    def __init__(self, actor: ActorState) -> None:
        self._actor, self._agent = actor, actor.agent
        self._source: EnvSource | None = None
        self._env: Environment | None = None
        self.count = self._runs = 0
        self._busy = threading.Lock()
        self._runner: int | None = None
        self.team: Mapping[str, Model] = {}
        """The policies last learned, where there are several."""

    @contextlib.contextmanager
    def occupied(self) -> Iterator[None]:
        if not self._busy.acquire(blocking=False):
            raise RelayError(f"{self._actor} is busy with its environments. Wait for that run to end.")
        try:
            self._runner = threading.get_ident()
            self._actor.check_open()
            if self._actor.handle.remote:
                raise InputError(
                    f"{self._actor} uses the inference server, and environments need a local model. "
                    "Step them yourself with request_actions, or give new_actor a model."
                )
            yield
        finally:
            self._runner = None
            self._busy.release()

    def stop(self) -> None:
        """Waits for a run to notice that the actor is closed."""
        if self._runner == threading.get_ident():
            raise RelayError(
                f"{self._actor} was closed from inside its own run, which ends now. Repeat the call after it."
            )
        with self._busy:
            if self._env is not None:
                self._env.close()
                self._env = None

    def _make(self, source: EnvSource, count: int) -> Environment:
        if not (isinstance(source, str | Mapping) or callable(source)):
            raise ConfigError(
                "An environment is an id, an [env] table, or a function that makes one, such as lambda: MyEnv()."
            )
        table = {} if callable(source) else {"id": source} if isinstance(source, str) else source
        own = self._agent.config.to_tables()
        tables = {
            "run": own["run"] | {"seed": self._actor.seed, "updates": None},
            "env": {**table, "count": count},
        }
        config = check_config(read_document(tables), () if callable(source) else ["env.id"])
        model = self._actor.handle.model
        models = self.team or ({SOLE_POLICY: model} if model else {})
        make = source if callable(source) else None
        env = open_fitting(config, make, models, self.backend(model) if models else None)
        self.config, self.make = config, make
        return env

    def backend(self, model: Model | None) -> Backend:
        return make_backend(self._agent.config.backend, model, self._actor.handle.device)

    def _replace(self, source: EnvSource | None, count: int) -> None:
        with self.occupied():
            # Close the old environment first, since a simulator may open only once. If the new one fails,
            # `environment` makes the old one again.
            if (old := self._env) is not None:
                self._env = None
                old.close()
            self._env = None if source is None else self._make(source, count)
            self._source, self.count = source, count

    def set_env(self, source: EnvSource, count: int | None) -> None:
        if count is None:
            count = source.get("count", 1) if isinstance(source, Mapping) else 1
        check_count("count", count)
        self._replace(source, count)

    def remove_env(self) -> None:
        self.source()
        self._replace(None, 0)

    def source(self) -> EnvSource:
        if self._source is None:
            raise InputError(f"{self._actor} has no environment. Call set_env first.")
        return self._source

    def environment(self) -> Environment:
        self._env = self._env or self._make(self.source(), self.count)
        return self._env

    @contextlib.contextmanager
    def collecting(
        self, model: Model | None, sampling: bool
    ) -> Iterator[tuple[Collector, Callable[[Experience], None]]]:
        actor = self._actor
        self._runs += 1
        env, entropy = self.environment(), (actor.seed, self._runs)
        collector = Collector.start(
            env,
            self.backend(model),
            self.config.copies,
            *entropy,
            best=not sampling,
            actor_id=actor.id,
            tags=actor.label.tags,
        )
        joiner, routers, queue = Joiner(actor.longest), actor.routers, actor.queue

        def send(trajectories: Iterable[Trajectory]) -> None:
            for trajectory in trajectories:
                routers.put(queue, Delivery([trajectory].copy), len(trajectory))

        def deliver(experience: Experience) -> None:
            if routers.sinks:
                # These steps are taken already, so queue them first, and only then wait for room.
                send(joiner.add(experience.trajectories()))
                if actor.outputs.drafts:
                    actor.outputs.unfinished.batches += [
                        (b, actor.longest) for b in experience.batches.values() if len(b)
                    ]
                routers.make_room(queue)
            actor.check_open()

        try:
            yield collector, deliver
        finally:
            send(joiner.rest())

    def models(self) -> Mapping[str, Model]:
        """For several agents, the models that were last learned. Otherwise the actor's own model, if it has one."""
        if len(self.environment().task.agents) > 1 and self.team:
            return self.team
        policy, model = self._actor.handle.policy, self._actor.handle.model
        return {SOLE_POLICY: attrs.evolve(model, version=policy.version)} if policy and model else {}

    def evaluate(self, episodes: int) -> Evaluation:
        check_count("episodes", episodes)
        with self.occupied():
            if self.models() is not self.team:
                self._actor.prepare()
            models, sampling = self.models(), self._actor.rng is not None
            with self.collecting(next(iter(models.values())), sampling) as (collector, deliver):
                collector.use(models)
                delivered = time.monotonic()

                def deliver_in_time() -> None:
                    """A slow environment's steps must not wait in the collector, where a kill would lose them."""
                    nonlocal delivered
                    if time.monotonic() > delivered + _SECONDS_TO_DELIVER and not collector.tally.endings:
                        deliver(collector.take())
                        delivered = time.monotonic()

                before_step = deliver_in_time if self._actor.outputs.drafts else bool
                return play(collector, self.environment(), self.count, episodes, None, deliver, before_step)
