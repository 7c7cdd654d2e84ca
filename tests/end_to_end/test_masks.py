import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

from relayrl_core import Agent, Head, InputError, Layout, RelayError, evaluate, load_model, train
from tests.processes import ROOT
from tests.tasks import small_run

PAIR = spaces.MultiDiscrete([4, 2])
HYBRID = spaces.Tuple([spaces.Discrete(4), spaces.Box(-1, 1, (1,))])
NAMED = spaces.Dict([("pick", spaces.Discrete(4)), ("also", spaces.Discrete(2))])
SECOND = np.array([0, 1], np.int8)
# An action space, a mask for it from that of its first choice, and the first choice of an action.
FORMS = {
    "plain": (spaces.Discrete(4, start=2), lambda mask: mask, lambda action: action - 2),
    "pair": (PAIR, lambda mask: (mask, SECOND), lambda action: action[0]),
    "hybrid": (HYBRID, lambda mask: (mask, None), lambda action: action[0]),
    "named": (NAMED, lambda mask: {"also": SECOND, "pick": mask}, lambda action: action["pick"]),
}
MASK_SPACES = {
    "plain": spaces.MultiBinary(4),
    "pair": spaces.Tuple([spaces.MultiBinary(4), spaces.MultiBinary(2)]),
    "named": spaces.Dict({"also": spaces.MultiBinary(2), "pick": spaces.MultiBinary(4)}),
}


class Strict(gymnasium.Env):
    """Raises on a masked action. A step earns 1 for the highest option allowed. The mask's buffer is reused."""

    def __init__(self, source="info", form="plain"):
        self.source, self.allowed = source, np.zeros(4, np.int8)
        self.action_space, self.shape_mask, self.first_choice = FORMS[form]
        self.observation_space = spaces.Box(0, 1, (1,))
        if source == "observation":
            self.observation_space = spaces.Dict(seen=self.observation_space, action_mask=MASK_SPACES[form])
        if source == "method":
            self.action_masks = lambda: self.shape_mask(self.allowed)

    def _next(self):
        self.allowed[:] = 0
        if self.left:
            self.allowed[self.np_random.choice(4, 2, replace=False)] = 1
        seen, mask = np.zeros(1, np.float32), self.shape_mask(self.allowed)
        if self.source == "observation":
            return {"seen": seen, "action_mask": mask}, {}
        return seen, {"action_mask": mask} if self.source == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 5
        return self._next()

    def step(self, action):
        choice = self.first_choice(action)
        assert self.allowed[choice], "a masked action was taken"
        reward = float(choice == np.flatnonzero(self.allowed)[-1])
        self.left -= 1
        seen, info = self._next()
        return seen, reward, not self.left, False, info


def strict_vector(num_envs, mode, **kwargs):
    return gymnasium.vector.SyncVectorEnv([lambda: Strict(**kwargs)] * num_envs, autoreset_mode=mode)


if "StrictVector-v0" not in gymnasium.registry:  # Naming this file in a config imports it a second time.
    gymnasium.register("StrictVector-v0", vector_entry_point=strict_vector)


def solve(folder, name=f"{__file__}:Strict", **kwargs):
    env, algorithm = {"id": name, "kwargs": kwargs}, {"learning_rate": 0.02, "gamma": 0.0}
    return train(small_run(3000, env=env, algorithm=algorithm), folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "form"),
    [
        (s, f)
        for s in ("observation", "info", "method")
        for f in FORMS
        if s != "observation" or f in MASK_SPACES
    ],
)
def test_a_task_that_raises_on_any_masked_action_is_solved_and_played(source, form, tmp_path):
    model = solve(tmp_path, source=source, form=form).model
    assert evaluate(model, 10).mean_return == 5

    env = Strict(source, form)
    with Agent({"sinks": [{"name": "memory"}]}, model=model) as agent:
        actor = agent.new_actor(deterministic=False)
        observation, _ = env.reset(seed=0)
        shown = []
        for _ in range(5):
            shown.append(env.allowed.astype(bool))
            mask = None if source == "observation" else env.shape_mask(env.allowed)
            observation, *_ = env.step(actor.request_action(observation, mask).value)
        actor.flag_last_action()
        (episode,) = agent.get_trajectory_memory()[actor.id]
    np.testing.assert_array_equal(episode.masks[:, :4], shown)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize(("source", "form"), [("info", f) for f in FORMS] + [("observation", "named")])
def test_a_vector_environments_masks_apply(source, form, mode, tmp_path):
    assert solve(tmp_path, "StrictVector-v0", mode=mode, source=source, form=form).mean_return > 4.5


@pytest.mark.slow
def test_plain_onnxruntime_obeys_the_mask_input_and_the_observations_mask(tmp_path):
    def session(source, form):
        file = solve(tmp_path / source, source=source, form=form).model / "model.onnx"
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])

    seen, only = np.zeros((4, 1), np.float32), np.eye(4, dtype=np.int8)
    plain = session("info", "plain")
    assert plain.run(["action"], {"input": seen, "mask": np.ones((4, 4), bool)})[0].tolist() == [5] * 4
    assert plain.run(["action"], {"input": seen, "mask": only != 0})[0].tolist() == [2, 3, 4, 5]
    fed = {
        "input.seen": seen,
        "input.action_mask.pick": only,
        "input.action_mask.also": np.tile(SECOND, (4, 1)),
        "mask": np.ones((4, 4 + len(SECOND)), bool),
    }
    picks, others = session("observation", "named").run(["action.pick", "action.also"], fed)
    assert (picks.tolist(), others.tolist()) == ([0, 1, 2, 3], [1] * 4)


def test_a_callers_mask_cannot_allow_what_the_observation_forbids(tmp_path):
    model = load_model(solve(tmp_path, source="observation").model)
    observation = {"seen": [0.0], "action_mask": [1, 1, 0, 0]}
    assert model.act(observation, mask=[1, 0, 0, 1]) == 2
    with pytest.raises(InputError, match="allows nothing"):
        model.act(observation, mask=[0, 0, 1, 1])


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (PAIR, (np.ones(2), np.ones(4)), r"mask\.0 has length 2"),
        (NAMED, {"pik": np.ones(4)}, "has the keys"),
        (HYBRID, (np.ones(4), np.ones(1)), r"mask\.1 has length 1"),
    ],
)
def test_a_mask_whose_parts_do_not_fit_is_refused(space, mask, message):
    with pytest.raises(InputError, match=message):
        Head(Layout(space, "action")).read_masks(mask, 1)


@pytest.mark.parametrize(("mask", "message"), [([1, 1], "has length 2"), ([0] * 4, "allows nothing")])
def test_an_environments_faulty_mask_stops_the_run(mask, message, tmp_path):
    def make():
        env = Strict()
        env.shape_mask = lambda _: mask
        return env

    with pytest.raises(RelayError, match=message):
        train(small_run(), tmp_path, env=make)


@pytest.mark.slow
def test_taxi_learns_with_its_own_masks(tmp_path):
    # Never delivering gives -200 with masks and about -770 without. The best policy gets about 8.
    config = ROOT / "examples" / "taxi.toml"
    assert train(config, tmp_path, on_progress=lambda r: (r.mean_return or -200) < -50).mean_return >= -50
