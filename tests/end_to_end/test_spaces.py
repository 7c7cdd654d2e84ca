import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings, strategies as st

from relayrl_core import Agent, ConfigError, Layout, Spaces, evaluate, load_model, read_trajectories, train
from tests.plugins.sink_files.stock import exact
from tests.tasks import small_run

SHAPES = st.lists(st.integers(1, 3), max_size=2).map(tuple)
COUNTS = st.lists(st.integers(1, 4), min_size=1, max_size=3)
LEAVES = st.one_of(
    st.builds(
        lambda shape, dtype: spaces.Box(1, 9, shape, dtype),
        SHAPES,
        st.sampled_from([np.float16, np.float32, np.float64, np.uint8, np.uint16, np.int32, np.int64]),
    ),
    st.builds(lambda shape: spaces.Box(-np.inf, np.inf, shape), SHAPES),
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    st.builds(lambda n, start: spaces.MultiDiscrete(n, start=[start] * len(n)), COUNTS, st.integers(-2, 2)),
    st.builds(lambda n: spaces.MultiDiscrete([n, n], np.int16), COUNTS),
    st.builds(spaces.MultiBinary, st.integers(1, 3) | st.just((2, 2))),
)
IMAGES = st.builds(lambda shape: spaces.Box(0, 255, shape, np.uint8), st.sampled_from([(4, 5, 3), (1, 4, 4)]))


def nested(leaves):
    keys = st.sampled_from(["b", "a", "0", "two words", "é", "input"])
    return st.recursive(
        leaves,
        lambda inner: (
            st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
            | st.dictionaries(keys, inner, min_size=1, max_size=3).map(lambda d: spaces.Dict(list(d.items())))
        ),
        max_leaves=5,
    )


class Anything(gymnasium.Env):
    """Shows samples of its space, and remembers what it showed and got."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space, self.shown, self.got = (
            observation_space,
            action_space,
            [],
            [],
        )

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(len(self.shown))
        self.seen = self.observation_space.sample()
        return self.seen, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.shown.append(self.seen)
        self.got.append(action)
        self.seen = self.observation_space.sample()
        return self.seen, 1.0, len(self.got) % 4 == 0, False, {}


@pytest.mark.slow
@settings(max_examples=40)
@given(nested(LEAVES | IMAGES), nested(LEAVES), st.booleans())
def test_any_nested_spaces_survive_flattening_the_bundle_and_the_arrow_sink(observation, action, normalize):
    env, seen, done = Anything(observation, action), Layout(observation), Layout(action)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = small_run(
            8,
            env={"count": 1},
            algorithm={"n_steps": 8, "normalize_observations": normalize},
            sinks=[{"name": "arrow", "directory": folder / "episodes"}],
        )
        bundle = train(config, folder / "run", env=lambda: env).model
        model, portable = load_model(bundle), load_model(bundle, backend="numpy")
        episodes = sorted(read_trajectories(folder / "episodes"), key=lambda episode: episode.episode)

    columns = seen.many(env.shown)
    flattened = [spaces.flatten(observation, seen.row(columns, row)) for row in range(8)]
    np.testing.assert_array_equal(flattened, [spaces.flatten(observation, shown) for shown in env.shown])

    assert model.metadata.meaning.spaces == Spaces(observation, action)
    np.testing.assert_allclose(model.forward(env.shown), portable.forward(env.shown), atol=1e-4)
    with Agent(model=model) as agent:
        chosen = agent.new_actor().request_action(env.shown[0]).value
    assert action.contains(chosen)
    assert exact(chosen) == exact(model.act(env.shown[0]))

    assert len(episodes) == 2
    for episode, rows in zip(episodes, (slice(0, 4), slice(4, 8)), strict=True):
        assert exact(episode.observations) == exact(seen.nest(seen.many(env.shown[rows])))
        assert exact(episode.actions) == exact(done.nest(done.many(env.got[rows])))


@pytest.mark.parametrize(
    "odd", [spaces.Text(4), spaces.Sequence(spaces.Discrete(2)), spaces.Graph(spaces.Discrete(2), None)]
)
@pytest.mark.parametrize("role", ["observation", "action"])
def test_an_unsupported_space_is_refused_with_its_path(odd, role, tmp_path):
    pair = [spaces.Dict(deep=spaces.Tuple([spaces.Discrete(2), odd])), spaces.Discrete(2)]
    with pytest.raises(ConfigError, match=rf"{role}\.deep\.1 is {type(odd).__name__}"):
        train(
            small_run(), tmp_path / "run", env=lambda: Anything(*pair[:: 1 if role == "observation" else -1])
        )
    assert not (tmp_path / "run").exists()


class Signpost(gymnasium.Env):
    """A dot lies left or right, and `rule` says whether to follow it. Either alone earns 0.5."""

    action_space = spaces.Discrete(2)

    def __init__(self, channels_last=True):
        self.axis = 2 if channels_last else 0
        picture = spaces.Box(0, 255, (8, 8, 3) if channels_last else (3, 8, 8), np.uint8)
        self.observation_space = spaces.Dict(picture=picture, rule=spaces.Discrete(2, start=5))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (row, column), rule = self.np_random.integers(8, size=2), int(self.np_random.integers(2))
        picture = np.zeros((3, 8, 8), np.uint8)
        picture[1, row, column] = 255
        self.answer, self.seen = int(column >= 4) ^ rule, {"picture": np.moveaxis(picture, 0, self.axis)}
        self.seen["rule"] = 5 + rule
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.answer), True, False, {}


def trained_on_signposts(steps, folder, channels_last=True):
    env = {"id": f"{__file__}:Signpost", "kwargs": {"channels_last": channels_last}, "count": 8}
    algorithm = {"learning_rate": 1e-3, "n_epochs": 4, "network": {}}
    return train(small_run(steps, run={"threads": 1}, env=env, algorithm=algorithm), folder).model


@pytest.mark.slow
def test_a_task_that_needs_an_image_and_a_discrete_field_is_solved(tmp_path):
    assert evaluate(trained_on_signposts(8000, tmp_path), 100).mean_return >= 0.95


@pytest.mark.slow
def test_the_same_is_learned_from_an_image_whose_channels_come_first(tmp_path):
    outputs = []
    for channels_last in (True, False):
        model = load_model(trained_on_signposts(512, tmp_path / str(channels_last), channels_last))
        outputs.append(model.forward([Signpost(channels_last).reset(seed=seed)[0] for seed in range(20)]))
    assert np.ptp(outputs[0], axis=0).min() > 1e-3
    np.testing.assert_allclose(*outputs, atol=1e-5)


class Echo(gymnasium.Env):
    """The action should repeat the observation. The reward is minus their distance."""

    def __init__(self, space):
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.seen = self.observation_space.sample()
        return self.seen, {}

    def step(self, action):
        seen, done = (spaces.flatten(self.action_space, value) for value in (self.seen, action))
        return self.seen, -float(np.abs(seen - done).sum()), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    "space",
    [
        spaces.MultiDiscrete([3, 2], start=[-1, 4]),
        spaces.MultiBinary(3),
        spaces.Dict(kind=spaces.Discrete(3, start=1), how=spaces.Tuple([spaces.Box(-1, 1, (1,))])),
    ],
)
def test_structured_actions_are_learned(space, tmp_path):
    config = small_run(6000, algorithm={"learning_rate": 0.01, "network": {"hidden": [32]}})
    model = train(config, tmp_path, env=lambda: Echo(space)).model
    assert evaluate(model, 50, env=lambda: Echo(space)).mean_return > -0.2
