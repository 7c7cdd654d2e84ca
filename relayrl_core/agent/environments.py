"""An actor's own environments, in which it is scored or learns."""

import contextlib
import functools
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs

from relayrl_core.acting.collector import Collector, start_collector
from relayrl_core.acting.evaluation import check_count, open_fitting
from relayrl_core.acting.loading import backend_for
from relayrl_core.acting.scoring import Evaluation, play
from relayrl_core.agent.actor_state import ActorState
from relayrl_core.agent.handles import ModelHandle
from relayrl_core.config.checking import check_config
from relayrl_core.config.config import Config
from relayrl_core.config.document import Document
from relayrl_core.config.tables import CopiesConfig
from relayrl_core.data.batch import Experience
from relayrl_core.data.pieces import Joiner
from relayrl_core.data.trajectory import Trajectory
from relayrl_core.environments.copies import Env
from relayrl_core.environments.opening import open_single
from relayrl_core.environments.schedules import Schedules
from relayrl_core.errors import ConfigError, InputError, ModelError, RelayError
from relayrl_core.model.model import SOLE_POLICY, Model
from relayrl_core.outputs.sinks import Delivery
from relayrl_core.plugins.environment import Environment
from relayrl_core.training.trainer import Trainer, take_turns

EnvSource = str | Mapping[str, Any] | Callable[[], Env]
_SECONDS_TO_DELIVER = 0.2
_log = logging.getLogger("relayrl")


@attrs.frozen
class Learned:
    """What one call of `run_env_with` did."""

    steps: int
    episodes: int
    updates: int
    seconds: float
    mean_return: float | None
    models: Mapping[str, Model]
    """By policy name."""
    metrics: Mapping[str, float] = attrs.field(factory=dict)
    """The last 100 episodes' further figures, such as `mean_length`."""

    @property
    def model(self) -> Model:
        if len(self.models) > 1:
            raise ModelError(
                f"There are several policies ({', '.join(self.models)}). Take one from `models`."
            )
        return next(iter(self.models.values()))


class ActorEnvironments:
    def __init__(self, actor: ActorState) -> None:
        self._actor, self._agent, self._seed = actor, actor.agent, actor.seed
        self._source: EnvSource | None = None
        self._env: Environment | None = None
        self.count = self._runs = 0
        self._busy = threading.Lock()
        self._runner: int | None = None
        self._copies = CopiesConfig()
        self._trained: tuple[tuple[Config, int, object], Trainer] | None = None
        self._team: Mapping[str, Model] = {}
        """The policies last learned, where there are several."""

    @contextlib.contextmanager
    def _occupied(self) -> Iterator[None]:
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
        config = check_config(
            Document({"env": {**table, "count": count}}), () if callable(source) else ["env.id"]
        )
        config = attrs.evolve(config, run=attrs.evolve(self._agent.config.run, seed=self._seed))
        model = self._actor.handle.model
        models = self._team or ({SOLE_POLICY: model} if model else {})
        backend = backend_for(model, self._agent.handles.config.backend) if models else None
        env = open_fitting(config, source if callable(source) else None, models, backend)
        self._copies = config.copies
        self._open_single = functools.partial(open_single, config, source if callable(source) else None)
        return env

    def _replace(self, source: EnvSource | None, count: int) -> None:
        with self._occupied():
            # First, since a simulator may open only once. If the new one fails, the old is made again.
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

    def _environment(self) -> Environment:
        self._env = self._env or self._make(self.source(), self.count)
        return self._env

    @contextlib.contextmanager
    def _collecting(
        self, model: Model | None, sampling: bool
    ) -> Iterator[tuple[Collector, Callable[[Experience], None]]]:
        actor = self._actor
        self._runs += 1
        backend = backend_for(model, self._agent.handles.config.backend, actor.handle.device)
        env, entropy = self._environment(), (self._seed, self._runs)
        collector = start_collector(
            env, backend, self._copies, *entropy, best=not sampling, actor_id=actor.id, label=actor.label
        )
        joiner, routers, queue = Joiner(actor.longest), actor.routers, actor.queue.outbox

        def send(trajectories: Iterable[Trajectory]) -> None:
            for trajectory in trajectories:
                routers.put(queue, Delivery([trajectory]), len(trajectory))

        def deliver(experience: Experience) -> None:
            if routers.sinks:
                # These steps are taken already, so they are put first, and the next ones wait for room.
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

    def _models(self) -> Mapping[str, Model]:
        """Those last learned for several agents, else the actor's own, if it has one."""
        if len(self._environment().task.agents) > 1 and self._team:
            return self._team
        policy, model = self._actor.handle.policy, self._actor.handle.model
        return {SOLE_POLICY: attrs.evolve(model, version=policy.version)} if policy and model else {}

    def evaluate(self, episodes: int) -> Evaluation:
        check_count("episodes", episodes)
        with self._occupied():
            if self._models() is not self._team:
                self._actor.prepare()
            models, sampling = self._models(), self._actor.rng is not None
            with self._collecting(next(iter(models.values())), sampling) as (collector, deliver):
                collector.use(models)
                delivered = time.monotonic()

                def deliver_in_time() -> None:
                    """A slow environment's steps must not wait in the collector, where a kill would lose them."""
                    nonlocal delivered
                    if time.monotonic() > delivered + _SECONDS_TO_DELIVER and not collector.tally.endings:
                        deliver(collector.take())
                        delivered = time.monotonic()

                before_step = deliver_in_time if self._actor.outputs.drafts else bool
                return play(collector, self._environment(), self.count, episodes, None, deliver, before_step)

    def learn(self, algorithm: str | Mapping[str, Any], steps: int) -> Learned:
        check_count("steps", steps)
        table = {"name": algorithm} if isinstance(algorithm, str) else algorithm
        config = check_config(Document({"algorithm": table}), ["algorithm.name"])
        began, actor = time.perf_counter(), self._actor
        with self._occupied():
            if self._agent.config.agent.learn:
                raise RelayError(
                    "The agent's learner owns the model. Use an Agent without agent.learn for this."
                )
            trainer = self._trainer(config)
            before = (trainer.steps, trainer.episodes, trainer.updates)
            trainer.total = trainer.steps + steps
            schedules = Schedules(self._environment(), self._copies, trainer.progress)
            with self._collecting(None, sampling=True) as (collector, send):

                def deliver(experience: Experience) -> bool:
                    send(experience)
                    return trainer.add(experience)

                take_turns(collector, trainer, schedules, deliver, lambda: actor.closed is not None)
            models = self._adopt(trainer.models())
            self._trained = ((config, self.count, (self._source, actor.handle.model)), trainer)
        done = (trainer.steps - before[0], trainer.episodes - before[1], trainer.updates - before[2])
        return Learned(
            *done, time.perf_counter() - began, trainer.mean_return, models, trainer.scores.means()
        )

    def _trainer(self, config: Config) -> Trainer:
        """The last one, if nothing has changed since; else a new one, which starts from the actor's model."""
        handle, last = self._actor.handle, self._trained
        self._trained = None
        choice = config.algorithm
        assert choice is not None
        if last is not None and last[0] == (config, self.count, (self._source, handle.model)):
            return last[1]
        context = self._agent.config.context(
            seed=self._seed, copies=self.count, task=self._environment().task, open_env=self._open_single
        )
        trainer = Trainer(choice.build(context), None, self.count - 1, config.learning.clip_rewards)
        if models := self._models():
            trainer.version = max(model.version for model in models.values()) + 1
            try:
                trainer.learner.start_from(models, None)
            except InputError as cause:
                _log.warning(
                    "%s learns from scratch, since its model cannot be continued: %s", self._actor, cause
                )
                trainer.learner = choice.build(context)
        return trainer

    def _adopt(self, live: Mapping[str, Model]) -> Mapping[str, Model]:
        actor = self._actor
        backend = backend_for(None, self._agent.handles.config.backend, actor.handle.device)
        models = {name: attrs.evolve(model.snapshot(), backend=backend) for name, model in live.items()}
        self._team = models if len(models) > 1 else {}
        if len(models) == 1:
            (model,) = models.values()
            with actor.lock:
                actor.abandon()
                actor.handle = ModelHandle(actor.handle.device, False, model, model.policy)
        return models
