import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym

from relayrl_core import ConfigError, ModelError, load_model
from tests.core.model.graphs import WEIGHTS, fields, linear

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*", "ignore::torch.jit.TracerWarning")
ROWS = np.arange(10.0).reshape(5, 2)
# By the tag in a bundle's metadata.
DTYPES = {
    "F16": "float16",
    "F32": "float32",
    "F64": "float64",
    "Bf16": "bfloat16",
    "Bool": "bool",
    "I8": "int8",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
    "U8": "uint8",
}


class Weighted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.tensor(WEIGHTS))
        self.dropout = torch.nn.Dropout(0.5)


class Linear(Weighted):
    def forward(self, obs):
        return self.dropout(obs.mul_(2) @ self.weights / 2)


class FloatStep(Weighted):
    @torch.jit.export
    def step(self, obs, mask):
        return obs @ self.weights + (mask - 1) * 100, {"value": obs.sum()}


class BoolStep(Weighted):
    @torch.jit.export
    def step(self, obs, mask):
        return torch.where(mask, obs @ self.weights, obs @ self.weights - 100)


class Mute(Weighted):
    def forward(self, obs):
        return {"action": obs}


def saved(module):
    torch.jit.save(module, file := io.BytesIO())
    return file.getvalue()


def load(module, device="cpu", action_space=None, **changes):
    module = module if isinstance(module, torch.jit.ScriptModule) else torch.jit.script(module)
    metadata = fields(model_file="policy.pt", model_type="pt", **changes)
    return load_model(saved(module), metadata=metadata, device=device, action_space=action_space)


def traced(function, example):
    class Traced(torch.nn.Module):
        def forward(self, obs):
            return function(obs)

    return torch.jit.trace(Traced(), example)


@pytest.mark.parametrize("stated", [[1], [], [4]])
def test_a_saved_bundle_runs_forward_without_dropout_or_changing_its_input(tmp_path, stated):
    model = load_model(load(Linear(), input_shape=[*stated, 2], output_shape=[*stated, 3]).save(tmp_path))
    columns = {"": np.float32(ROWS)}
    np.testing.assert_array_equal(
        model.policy.runner.run([model.policy.runner.first_output], columns)[0], ROWS @ WEIGHTS
    )
    np.testing.assert_array_equal(columns[""], ROWS)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(model.act, ROWS)), ROWS @ WEIGHTS)


def test_a_model_that_takes_any_batch_is_given_it_whole():
    assert load(Linear()).policy.runner.session.inputs[0].shape == (None, 2)


@pytest.mark.parametrize("module", [FloatStep, BoolStep])
@pytest.mark.parametrize("stated", [[1], []])
def test_step_gets_the_mask(module, stated):
    model = load(module(), action_space=gym.Discrete(3), input_shape=[*stated, 2], output_shape=[*stated, 3])
    np.testing.assert_array_equal(model.forward(ROWS), ROWS @ WEIGHTS)
    decision = model.policy.decide({"": np.float32([[2, 3]])}, np.array([[True, False, True]]), None)
    assert (decision.output.tolist(), decision.actions[""].tolist()) == ([[2, -94, 1]], [0])


@pytest.mark.parametrize(
    ("function", "example", "stated"),
    [
        (lambda x: x.reshape(1, 2) @ torch.tensor(WEIGHTS), [1, 2], [1]),
        (lambda x: torch.mm(x, torch.tensor(WEIGHTS))[:1], [1, 2], []),
        (lambda x: x.reshape(4, 2) @ torch.tensor(WEIGHTS), [4, 2], [4]),
        (lambda x: torch.mv(torch.tensor(WEIGHTS.T), x), [2], []),
        (lambda x: torch.mv(torch.tensor(WEIGHTS.T), x), [2], [1]),
        (lambda x: (x @ torch.tensor(WEIGHTS)).squeeze(0), [1, 2], [1]),
        (lambda x: x.cumsum(0) @ torch.tensor(WEIGHTS), [1, 2], [1]),
    ],
    ids=["batch-1", "first-row", "batch-4", "vector", "vector-stated-1", "squeezed", "mixes-rows"],
)
def test_a_traced_model_with_a_fixed_batch_or_none_takes_any_rows(function, example, stated):
    model = load(traced(function, torch.ones(example)), input_shape=[*stated, 2], output_shape=[*stated, 3])
    np.testing.assert_array_equal(model.forward(ROWS).reshape(5, 3), ROWS @ WEIGHTS)


@pytest.mark.parametrize("tag", DTYPES)
def test_every_dtype_runs(tag):
    module = traced(lambda x: x.flip(-1), torch.ones(1, 2, dtype=getattr(torch, DTYPES[tag])))
    model = load(module, input_dtype={"Tch": tag}, output_dtype={"Tch": tag}, output_shape=[1, 2])
    expected = np.array([0, 1], "float32" if tag == "Bf16" else DTYPES[tag])
    np.testing.assert_array_equal(model.act([1, 0]), expected, strict=True)


def test_bfloat16_is_computed_as_such():
    tag = {"Tch": "Bf16"}
    model = load(Linear().bfloat16(), input_dtype=tag, output_dtype=tag)
    assert model.act([1.01, 0]).tolist() == [1 + 1 / 128, 0, -1 - 1 / 128]


@pytest.mark.parametrize(
    ("module", "changes", "cause"),
    [
        (Weighted, {}, "neither forward"),
        (Mute, {}, "returns dict"),
        (Linear, {"input_shape": [1, 5]}, r"does not run on the metadata's input_shape \[1, 5\]"),
        (Linear, {"input_shape": [1, 1 << 40]}, "too large"),
        (Linear, {"input_dtype": {"Tch": "F64"}}, "input_dtype float64"),
        (Linear, {"output_shape": [1, 5]}, "gives output_shape"),
        (Linear, {"output_dtype": {"Tch": "I64"}}, "gives output_dtype"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(module, changes, cause):
    with pytest.raises(ModelError, match=cause):
        load(module(), **changes)


def test_a_cut_file_an_onnx_file_and_an_absent_device_are_refused():
    data = saved(torch.jit.script(Linear()))
    for length in (0, 10, len(data) // 2, len(data) - 30):
        with pytest.raises(ModelError, match="not a whole"):
            load_model(data[:length], metadata=fields(model_type="pt"))
    with pytest.raises(ModelError, match="only TorchScript"):
        load_model(linear(), "torch")
    with pytest.raises(ConfigError, match="cuda:99"):
        load(Linear(), "cuda:99")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("module", [Linear, FloatStep])
def test_cuda_gives_the_same_answers(module):
    before = torch.cuda.memory_allocated()
    model = load(module(), "cuda")
    assert torch.cuda.memory_allocated() > before
    np.testing.assert_array_equal(model.forward(ROWS), ROWS @ WEIGHTS)
