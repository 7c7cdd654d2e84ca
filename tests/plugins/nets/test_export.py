import copy

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces as gym

from relayrl_core import ConfigError, Context, Head, Spaces, load_model
from relayrl_nets import Compute, Exporter, Features, Mlp, Network, NetworkConfig, Parameters
from tests.parts import first_output

FLAT = gym.Box(-50, 90, (3,))
NESTED = gym.Dict(
    image=gym.Box(0, 255, (2, 2), np.uint8),
    wide=gym.Box(-1, 1, (2,), np.float64),
    scalar=gym.Box(0, 9, (), np.uint16),
    rest=gym.Tuple(
        [gym.Discrete(3, start=-1), gym.MultiDiscrete([[2, 3]], start=[[4, 0]]), gym.MultiBinary(2)]
    ),
)
HYBRID = gym.Dict(
    kind=gym.Discrete(3, start=2),
    grid=gym.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, -2]], dtype=np.int32),
    keys=gym.MultiBinary(2),
    force=gym.Box(np.float32([[0, -3]]), np.float32([[1, 5]])),
    exact=gym.Box(-0.1, 0.1, (), np.float64),
    whole=gym.Box(0, 7, (2,), np.int16),
)


class Rig:
    def __init__(self, observation, action, kind="gaussian", normalize=False, seed=0, **network):
        config, rng = NetworkConfig(**{"hidden": (8,)} | network), np.random.default_rng(seed)
        self.spaces = Spaces(observation, action)
        self.head = head = Head(self.spaces.actions, kind)
        self.features = Features(self.spaces.observations, normalize=normalize)
        width = head.logits + head.parameters * (2 if kind == "squashed" else 1)
        mlp = Mlp("policy", self.features.size, width, config)
        initial = mlp.initial(rng, output_gain=3) | {"policy.log_std": np.zeros(head.parameters)}
        initial = {name: a + rng.normal(0, 0.2, a.shape) for name, a in initial.items()}
        self.parameters = Parameters(initial, Compute(Context(), config))
        self.network = Network(mlp.name, None, mlp, self.parameters)
        self.exporter = Exporter(self.spaces, head, self.features, mlp, self.parameters)
        source = copy.deepcopy(observation)
        source.seed(seed)
        self.observations = self.spaces.observations.many([source.sample() for _ in range(64)])
        self.features.update(self.observations)

    def outputs(self):
        return self.network.predict(self.features(self.observations))


def run_plainly(model, observations, **more):
    data = model.snapshot().data
    onnx.checker.check_model(data, full_check=True)
    session = onnxruntime.InferenceSession(data)
    for port in session.get_inputs():
        if port.name == "mask":
            more.setdefault("mask", np.ones((len(next(iter(observations.values()))), port.shape[1]), bool))
            continue
        column = observations[port.name.partition(".")[2]]
        more[port.name] = column.astype(np.float32) if port.type == "tensor(float)" else column
    return dict(zip([port.name for port in session.get_outputs()], session.run(None, more), strict=True))


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("observation", "action", "kind", "network"),
    [
        (FLAT, gym.Box(2, 10, (2,)), "gaussian", {}),
        (FLAT, gym.Box(-np.inf, np.inf, (2,)), "gaussian", {"hidden": ()}),
        (FLAT, gym.Box(2, 10, (2,)), "squashed", {"activation": "relu"}),
        (gym.Discrete(5, start=1), gym.Discrete(4), "greedy", {}),
        (gym.Box(0, 255, (2, 3), np.uint8), gym.MultiDiscrete([3]), "gaussian", {}),
        (NESTED, HYBRID, "gaussian", {"layer_norm": True}),
        (NESTED, HYBRID, "squashed", {}),
    ],
)
def test_plain_onnxruntime_gives_the_learners_best_action(
    observation, action, kind, network, normalize, tmp_path
):
    rig = Rig(observation, action, kind, normalize, **network)
    head, outputs = rig.head, rig.outputs()
    results = run_plainly(rig.exporter.model(), rig.observations)
    end = head.logits + head.parameters
    best = head.decode(head.sample(outputs, None, None))
    for path, leaf in rig.spaces.actions.leaves.items():
        given = results[f"action.{path}" if path else "action"]
        assert (given.dtype, given.shape) == (leaf.dtype, (64, *leaf.shape))
        np.testing.assert_allclose(given, best[path], atol=1e-4)
        assert all(leaf.space.contains(given[row, ...]) for row in range(64))

    means = np.tanh(outputs[:, head.logits : end]) if kind == "squashed" else outputs[:, head.logits :]
    scaled = (means * head.radius + head.centre).clip(head.low, head.high)
    assert next(iter(results)) == "output"
    np.testing.assert_allclose(results["output"], np.hstack([outputs[:, : head.logits], scaled]), atol=1e-4)
    assert ("distribution" in results) == bool(head.parameters)
    if head.parameters:
        free = np.tile(rig.parameters["policy.log_std"], (64, 1))
        log_std = outputs[:, end:].clip(-20, 2) if kind == "squashed" else free
        np.testing.assert_allclose(results["distribution"], np.hstack([outputs[:, :end], log_std]), atol=1e-4)

    loaded = load_model(rig.exporter.model().save(tmp_path))
    assert action.contains(loaded.act(rig.spaces.observations.row(rig.observations, 0)))


def test_the_mask_is_obeyed():
    rig = Rig(FLAT, gym.Discrete(4))
    model, wanted = rig.exporter.model(masked=True), np.arange(64) % 4
    assert run_plainly(model, rig.observations)["action"].tolist() == rig.outputs().argmax(axis=1).tolist()
    results = run_plainly(model, rig.observations, mask=np.eye(4, dtype=bool)[wanted])
    assert results["action"].tolist() == wanted.tolist()
    np.testing.assert_allclose(results["output"], rig.outputs(), atol=1e-4)


@pytest.mark.parametrize("masked", [False, True])
def test_a_mask_in_the_observation_is_obeyed(masked):
    rig = Rig(gym.Dict(observation=FLAT, action_mask=gym.MultiBinary(4)), gym.Discrete(4))
    wanted = np.arange(64) % 4
    observations = rig.observations | {"action_mask": np.eye(4, dtype=np.int8)[wanted]}
    assert run_plainly(rig.exporter.model(masked=masked), observations)["action"].tolist() == wanted.tolist()


def test_an_open_session_changes_only_when_a_model_is_handed_out(tmp_path):
    rig = Rig(FLAT, gym.Discrete(4), normalize=True)
    first, before = rig.exporter.model(), rig.outputs()
    policy = first.open(load_model(first.save(tmp_path)).backend)
    rig.parameters.values *= 0.5
    rig.features.update({"": rig.observations[""] + 30})
    np.testing.assert_allclose(first_output(policy, rig.observations), before, atol=1e-4)
    second = rig.exporter.model(epsilon=0.25)
    np.testing.assert_allclose(first_output(policy, rig.observations), rig.outputs(), atol=1e-4)
    assert second.data is first.data and second.live is first.live
    assert second.metadata.meaning.epsilon == 0.25


def test_weights_and_normaliser_come_back_from_a_bundle(tmp_path):
    source, target = (Rig(NESTED, HYBRID, normalize=True, layer_norm=True, seed=seed) for seed in (0, 1))
    assert target.exporter.load(load_model(source.exporter.model(masked=True).save(tmp_path)))
    np.testing.assert_array_equal(target.parameters.values, source.parameters.values)
    rows = source.observations
    np.testing.assert_allclose(target.features(rows), source.features(rows), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"hidden": (8, 8)}, "network.hidden"),
        ({"activation": "relu"}, "network.activation"),
        ({"layer_norm": True}, "network.layer_norm"),
        ({"normalize": True}, "normalize_observations"),
        ({"kind": "squashed"}, "algorithm.name"),
        ({"action": gym.Box(0, 2, (2,))}, "run.start_from"),
    ],
)
def test_a_bundle_that_does_not_fit_names_the_setting(change, named):
    settings = {"observation": FLAT, "action": gym.Box(0, 1, (2,))}
    with pytest.raises(ConfigError, match=named):
        Rig(**settings | change).exporter.load(Rig(**settings).exporter.model())


def test_values_that_describe_no_network_are_a_config_error():
    with pytest.raises(ConfigError, match="another algorithm"):
        Rig(FLAT, gym.Discrete(2)).exporter.check_fits({})
