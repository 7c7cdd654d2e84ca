"""`Actor.run_env_with`: an actor learns in its own environments, in this process."""

import logging
import time
from collections.abc import Mapping
from typing import Any

import attrs

from relayrl_core import (
    Config,
    Experience,
    InputError,
    Model,
    ModelError,
    RelayError,
    Schedules,
    Trainer,
    build_learner,
    check_config,
    check_count,
    read_document,
    take_turns,
)
from relayrl_core.builtin.live.agent.actor_state import ActorState
from relayrl_core.builtin.live.agent.environments import ActorEnvironments
from relayrl_core.builtin.live.agent.handles import ModelHandle
from relayrl_core.builtin.live.tables import AgentConfig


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
    """The last 100 episodes' further metrics, such as `mean_length`."""

    @property
    def model(self) -> Model:
        if len(self.models) > 1:
            raise ModelError(
                f"There are several policies ({', '.join(self.models)}). Take one from `models`."
            )
        return next(iter(self.models.values()))


class LocalLearning:
    def __init__(self, actor: ActorState, environments: ActorEnvironments) -> None:
        self._actor, self._environments = actor, environments
        self._last: tuple[object, Trainer] | None = None
        """The last call's trainer, with the algorithm, environment and model that it was made for."""

    def learn(self, algorithm: str | Mapping[str, Any], steps: int) -> Learned:
        check_count("steps", steps)
        table = {"name": algorithm} if isinstance(algorithm, str) else algorithm
        chosen = check_config(read_document({"algorithm": table}), ["algorithm.name"])
        began, actor, own = time.perf_counter(), self._actor, self._environments
        with own.occupied():
            if actor.agent.config[AgentConfig].learn:
                raise RelayError(
                    "The agent's learner owns the model. Use an Agent without agent.learn for this."
                )
            trainer = self._trainer(chosen)
            before = (trainer.steps, trainer.episodes, trainer.updates)
            trainer.total = trainer.steps + steps
            schedules = Schedules(own.environment(), own.config.copies, trainer.progress)
            with own.collecting(None, sampling=True) as (collector, send):

                def deliver(experience: Experience) -> bool:
                    send(experience)
                    return trainer.add(experience)

                take_turns(collector, trainer, schedules, deliver, lambda: actor.closed is not None)
            models = self._adopt(trainer.models())
            self._last = (self._purpose(chosen), trainer)
        done = (trainer.steps - before[0], trainer.episodes - before[1], trainer.updates - before[2])
        metrics = trainer.recent.means()
        return Learned(*done, time.perf_counter() - began, metrics.pop("mean_return", None), models, metrics)

    def _purpose(self, chosen: Config) -> object:
        return chosen, self._environments.count, self._environments.source(), self._actor.handle.model

    def _trainer(self, chosen: Config) -> Trainer:
        """The last trainer, if nothing has changed since. Otherwise a new one, which starts from the actor's model."""
        last, self._last, own = self._last, None, self._environments
        if last is not None and last[0] == self._purpose(chosen):
            return last[1]
        task = own.environment().task
        config = own.config.choosing("algorithm", chosen.algorithm)
        config = config.changed(type(chosen.learning), **attrs.asdict(chosen.learning))
        learner, models = build_learner(config, task, own.make), own.models()
        if models:
            try:
                learner.start_from(models, None)
            except InputError as cause:
                logging.getLogger("relayrl").warning(
                    "%s learns from scratch, since its model cannot be continued: %s", self._actor, cause
                )
                learner = build_learner(config, task, own.make)
        trainer = Trainer(learner, config)
        trainer.version = max((model.version + 1 for model in models.values()), default=0)
        return trainer

    def _adopt(self, live: Mapping[str, Model]) -> Mapping[str, Model]:
        actor, backend = self._actor, self._environments.backend(None)
        models = {name: attrs.evolve(model.snapshot(), backend=backend) for name, model in live.items()}
        self._environments.team = models if len(models) > 1 else {}
        if len(models) == 1:
            (model,) = models.values()
            with actor.lock:
                actor.abandon()
                actor.handle = ModelHandle(actor.handle.device, False, model, model.policy)
        return models
