import contextlib
import json
import struct

import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces as gym
from hypothesis import given, strategies as st

from relayrl_core import SOLE_POLICY, ConfigError, InputError, ModelError, load_model, main
from tests.parts import built
from tests.plugins.algo_sac.stock import BOX, make_learner

FORMAT = built("format", "rust-sac")
HEADER = {"state_dim": 300, "algorithm": "SAC", "training_episodes": 42, "hyperparameters": {"gamma": 0.95}}
NETWORK = {"hidden": (9, 8, 7), "layer_norm": True}


def make_tensors():
    """3 inputs, 4 choices and 2 parameters."""
    linear = {"actor.fc1": (9, 3), "actor.fc2": (8, 9), "actor.fc3": (7, 8), "actor.action_logits": (4, 7)}
    linear |= {"actor.param_mean": (2, 7), "actor.param_logstd": (2, 7)}
    for critic in ("critic.q1_", "critic.q2_"):
        linear |= {f"{critic}fc1": (6, 9), f"{critic}fc2": (5, 6), f"{critic}output": (1, 5)}
    shapes = linear | {name.replace("fc", "ln"): shape[:1] for name, shape in linear.items() if "fc" in name}
    rng, tensors = np.random.default_rng(0), {"log_alpha": np.array(0, np.float32)}
    for name, shape in shapes.items():
        tensors[f"{name}.weight"] = rng.standard_normal(shape, np.float32)
        tensors[f"{name}.bias"] = rng.standard_normal(shape[:1], np.float32) / 4
    return tensors


def pack(tensors):
    header = json.dumps(HEADER).encode()
    data = struct.pack("<Q", len(header)) + header + struct.pack("<Q", len(tensors))
    for name, tensor in tensors.items():
        data += struct.pack("<Q", len(name)) + name.encode()
        data += (
            struct.pack(f"<{tensor.ndim + 2}Q", tensor.ndim, *tensor.shape, tensor.size) + tensor.tobytes()
        )
    return data


def forward(values):
    def linear(name):
        return TENSORS[f"actor.{name}.weight"] @ values + TENSORS[f"actor.{name}.bias"]

    for n in (1, 2, 3):
        values = linear(f"fc{n}")
        values = (values - values.mean()) / np.sqrt(values.var() + 1e-5)
        values = np.maximum(values * TENSORS[f"actor.ln{n}.weight"] + TENSORS[f"actor.ln{n}.bias"], 0)
    return linear("action_logits"), np.tanh(linear("param_mean"))


TENSORS = make_tensors()
FILES = {"agent.onnx": pack(TENSORS), "agent.safetensors": safetensors.numpy.save(TENSORS)}


@pytest.fixture(params=FILES)
def source(request, tmp_path):
    (tmp_path / request.param).write_bytes(FILES[request.param])
    return tmp_path / request.param


@pytest.fixture
def converted(source, tmp_path):
    FORMAT.convert(source, tmp_path / "bundle")
    return load_model(tmp_path / "bundle")


def test_a_converted_actor_acts_as_a_plain_forward_pass(converted):
    for observation in np.random.default_rng(1).standard_normal((20, 3), np.float32):
        (logits, expected), (choice, parameters) = forward(observation), converted.act(observation)
        assert choice == logits.argmax()
        np.testing.assert_allclose(parameters, expected, atol=1e-4)
        assert converted.act(observation, np.arange(4) != choice)[0] == logits.argsort()[-2]


def test_the_commands_describe_it_and_say_what_is_left_behind(source, tmp_path, capsys):
    assert main(["inspect", str(source), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert [facts[key] for key in ("algorithm", "state_dim", "num_actions", "num_params")] == ["SAC", 3, 4, 2]
    assert (facts["actor_parameter_count"], facts["parameter_count"]) == (291, 538)
    if source.suffix == ".onnx":
        assert (facts["episodes"], facts["hyperparameters"]) == (42, {"gamma": 0.95})
    assert main(["convert", str(source), str(tmp_path / "bundle")]) == 0
    assert "critics are left behind" in capsys.readouterr().out
    with pytest.raises(InputError, match="already exists"):
        FORMAT.convert(source, tmp_path / "bundle")
    assert not FORMAT.recognises(tmp_path / "bundle" / "model.onnx")


def test_loading_it_unconverted_says_to_convert_it(source):
    with pytest.raises(ModelError, match="relayrl convert"):
        load_model(source)


def test_start_from_takes_the_actor_for_other_nesting_and_bounds(converted, tmp_path):
    action = gym.Dict({"a": gym.Box(0, 10, (1,)), "b": gym.Tuple((gym.Discrete(4), gym.Box(-2, 2, (1,))))})
    learner = make_learner(action, network=NETWORK)
    learner.start_from({SOLE_POLICY: converted}, None)
    observation = np.array([0.3, -1, 0.2], np.float32)
    taken = load_model(learner.models()[SOLE_POLICY].save(tmp_path / "again")).act(observation)
    logits, (first, second) = forward(observation)
    assert taken["b"][0] == logits.argmax()
    np.testing.assert_allclose([taken["a"][0], taken["b"][1][0]], [5 + 5 * first, 2 * second], atol=1e-4)


def test_start_from_refuses_other_sizes(converted):
    with pytest.raises(ConfigError, match="4 choices and 2 parameters, but env has 3 inputs, 0 choices"):
        make_learner(BOX, network=NETWORK).start_from({SOLE_POLICY: converted}, None)


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (FILES["agent.onnx"][:-3], "cut short"),
        (FILES["agent.safetensors"][:-3], "damaged"),
        (struct.pack("<Q", 2**62) + FILES["agent.onnx"][8:], "header's length"),
        (struct.pack("<Q", 2**62) + FILES["agent.safetensors"][8:], "damaged"),
        (
            FILES["agent.onnx"].replace(struct.pack("<3Q", 9, 3, 27), struct.pack("<3Q", 2**36, 3, 3 << 36)),
            "cut short",
        ),
        (
            pack({n: t for n, t in TENSORS.items() if n != "actor.ln2.bias"}),
            "lacks the tensor actor.ln2.bias",
        ),
        (pack(TENSORS | {"actor.fc2.weight": np.zeros((8, 5), np.float32)}), "actor.fc2.weight has shape"),
        (pack(TENSORS | {"actor.fc1.bias": np.full(9, np.nan, np.float32)}), "NaN"),
    ],
    ids=range(8),
)
def test_a_damaged_checkpoint_is_refused(tmp_path, data, problem):
    (file := tmp_path / "agent.onnx").write_bytes(data)
    assert FORMAT.recognises(file)
    with pytest.raises(ModelError, match=problem):
        FORMAT.convert(file, tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


@given(st.sampled_from(list(FILES)), st.integers(0, 3000), st.binary(min_size=1, max_size=8))
def test_any_damage_gives_facts_or_a_model_error(tmp_path_factory, name, place, noise):
    file = tmp_path_factory.getbasetemp() / name
    file.write_bytes(FILES[name][:place] + noise + FILES[name][place + len(noise) :])
    with contextlib.suppress(ModelError):
        assert FORMAT.describe(file)["num_actions"] == 4
