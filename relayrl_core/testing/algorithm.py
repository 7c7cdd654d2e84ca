"""The tests that every algorithm must pass."""

import contextlib
import copy
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import pytest

import relayrl_core as core
from relayrl_core.acting.collector import Collector
from relayrl_core.acting.environments import Schedules
from relayrl_core.config.checking import check_config
from relayrl_core.config.document import Document
from relayrl_core.config.tables import CopiesConfig
from relayrl_core.data.arrays import Array, Floats
from relayrl_core.data.batch import Experience
from relayrl_core.errors import ConfigError
from relayrl_core.model.loading import load_model, make_backend
from relayrl_core.model.model import Model
from relayrl_core.plugins.environment import Environment
from relayrl_core.plugins.learner import Learner, State
from relayrl_core.plugins.offer import Context
from relayrl_core.training.checkpoint import Checkpoint
from relayrl_core.training.train import take_turns
from relayrl_core.training.trainer import Trainer

_COPIES = 4
_New = Callable[[int], Learner]


class _Lamps(gymnasium.Env[Floats, Any]):
    """One of four lamps is lit, and naming it earns 1. Four turns: chance earns 1, and the best 4."""

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 1, (4,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(4)

    def _light(self) -> Floats:
        self._lit = self.np_random.integers(4)
        return np.array(np.arange(4) == self._lit, np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self._turns = 0
        return self._light(), {}

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        reward = float(action == self._lit)
        self._turns += 1
        return self._light(), reward, self._turns == 4, False, {}


def _collector(env: Environment, models: Mapping[str, Model], sampling: bool = True) -> Collector:
    collector = Collector(env, make_backend(None), np.random.default_rng(0) if sampling else None)
    collector.reset(list(range(_COPIES)))
    collector.use(models)
    return collector


def _train(learner: Learner, env: Environment, steps: int) -> Trainer:
    trainer = Trainer(learner, check_config(Document({"run": {"steps": steps}})))
    take_turns(_collector(env, trainer.models()), trainer, Schedules(env, CopiesConfig()), trainer.add, bool)
    return trainer


def _experience(learner: Learner, env: Environment, steps: int, sampling: bool = True) -> Experience:
    collector = _collector(env, learner.models(), sampling)
    collector.run(steps)
    return collector.take()


def _outputs(models: Mapping[str, Model]) -> dict[str, Array]:
    """What each model's file gives for fixed observations."""
    outputs = {}
    for name, model in models.items():
        assert model.metadata.meaning is not None, "A learner's model must give its Meaning."
        space = copy.deepcopy(model.metadata.meaning.spaces.observation)
        space.seed(0)
        loaded = load_model(model.snapshot().data, metadata=model.metadata.to_json())
        outputs[name] = loaded.forward([space.sample() for _ in range(8)])
    return outputs


def _alike(first: Mapping[str, Array], second: Mapping[str, Array]) -> bool:
    return first.keys() == second.keys() and all(np.allclose(first[n], second[n], atol=1e-6) for n in first)


class AlgorithmSuite:
    """Inherit it in a class named `Test...`, and give that a fixture `build_learner`.

    The fixture is a function from a `Context` to a `Learner`, best with an `interval` of a few dozen
    steps. The task is a small game with `Discrete` actions. For another, replace the fixture
    `build_environment` and set `good_return`.
    """

    steps = 4000
    """Enough to reach `good_return`. A tenth of it must be enough for an update."""
    good_return = 3.0

    @pytest.fixture
    def build_environment(self) -> Callable[[Context], Environment]:
        return lambda context: core.GymnasiumCopies(_Lamps, context.copies)

    @pytest.fixture
    def env(self, build_environment: Callable[[Context], Environment]) -> Iterator[Environment]:
        with contextlib.closing(build_environment(Context(copies=_COPIES))) as env:
            yield env

    @pytest.fixture
    def new(self, build_learner: Callable[[Context], Learner], env: Environment) -> _New:
        return lambda seed: build_learner(Context(seed=seed, copies=_COPIES, task=env.task))

    @pytest.fixture
    def trained(self, new: _New, env: Environment) -> Learner:
        trainer = _train(new(0), env, self.steps // 10)
        assert trainer.updates, f"There was no update in {trainer.steps} steps. Raise `steps`."
        return trainer.learner

    def test_it_learns(self, new: _New, env: Environment) -> None:
        learner = _train(new(0), env, self.steps).learner
        assert np.mean(_experience(learner, env, 400, sampling=False).returns) >= self.good_return

    def test_the_seed_decides_the_models(self, new: _New, env: Environment, trained: Learner) -> None:
        same, other = (_outputs(_train(new(seed), env, self.steps // 10).models()) for seed in (0, 1))
        assert _alike(same, _outputs(trained.models())), "The same seed gave other models."
        assert not _alike(same, other), "Another seed gave the same models."

    def test_learn_says_whether_the_models_changed(self, new: _New, env: Environment) -> None:
        learner = new(0)
        # The last batch of a run may be as short as one step of each copy.
        for steps in (learner.interval, learner.interval, learner.interval, 1):
            before, experience = _outputs(learner.models()), _experience(learner, env, steps)
            figures = learner.learn(experience.batches, experience.steps, 0.5)
            if figures is None:
                assert _alike(before, _outputs(learner.models())), "It returned None, but the models changed."
            else:
                assert all(map(math.isfinite, figures.values()))

    def test_a_restored_learner_carries_on_alike(
        self, new: _New, env: Environment, trained: Learner, tmp_path: Path
    ) -> None:
        Checkpoint("", {}, {}, 0.0, trained.state()).write(tmp_path / "checkpoint")
        restored = new(1)
        restored.restore(Checkpoint.read(tmp_path / "checkpoint").state)
        assert _alike(_outputs(restored.models()), _outputs(trained.models())), (
            "The weights were not restored."
        )
        for learner in (trained, restored):
            _train(learner, env, self.steps // 10)
        assert _alike(_outputs(restored.models()), _outputs(trained.models())), (
            "They drifted apart. The state lacks something, such as the optimiser or the random generator."
        )

    def test_a_state_that_does_not_fit_is_a_config_error(self, new: _New) -> None:
        with pytest.raises(ConfigError):
            new(0).restore(State({"unknown": np.zeros(1, np.float32)}))

    @pytest.mark.parametrize("source", ["bundle", "run"])
    def test_it_starts_from_its_own_models(self, new: _New, trained: Learner, source: str) -> None:
        models, learner = {name: model.snapshot() for name, model in trained.models().items()}, new(1)
        learner.start_from(models, trained.state() if source == "run" else None)
        assert _alike(_outputs(learner.models()), _outputs(models))
