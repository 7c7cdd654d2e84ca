import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym
from torch import nn

import relayrl_nets as nets
from relayrl_core import ConfigError, Context, Head, Import, Layout, Spaces, Task, load_model
from relayrl_nets import Compute, Encoder, Exporter, Mlp, NetworkConfig, Parameters
from tests.parts import first_output


def image(*shape, low=0, high=255):
    return gym.Box(low, high, shape, np.uint8)


VECTOR = gym.Box(-5, 5, (3,))
MIXED = gym.Dict(view=image(6, 7, 3), more=gym.Tuple([gym.Discrete(4, start=1), VECTOR]))


class Everything(nn.Module):
    """Has buffers, a scalar, and lazy, frozen and unused weights."""

    def __init__(self, space, width=4):
        super().__init__()
        self.conv = nn.Sequential(
            nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Dropout(), nn.Flatten()
        )
        self.table = nn.Embedding(space["more"][0].n + 1, 2).requires_grad_(False)
        self.out, self.unused, self.gain = (
            nn.LazyLinear(width),
            nn.Linear(2, 2),
            nn.Parameter(torch.tensor(2.0)),
        )
        self.register_buffer("order", torch.randperm(3))

    def forward(self, seen):
        assert seen["view"].dtype == torch.uint8
        kind, vector = seen["more"]
        parts = [self.conv(seen["view"].permute(0, 3, 1, 2) / 255), self.table(kind), vector[:, self.order]]
        return self.gain * self.out(torch.cat(parts, dim=1))


class Faulty(nn.Module):
    def __init__(self, space, fault):
        super().__init__()
        self.fault = fault

    def forward(self, x):
        return {
            "branches": lambda: x if x.sum() > 0 else -x,
            "mixes": lambda: x - x.mean(dim=0),
            "flat": lambda: x.flatten(),
            "raises": lambda: x @ x,
        }[self.fault]()


class Network:
    def __init__(self, space, seed=0, normalize=False, **settings):
        self.spaces, config = Spaces(space, gym.Discrete(3)), NetworkConfig(hidden=(8,), **settings)
        rng, compute = np.random.default_rng(seed), Compute(Context(task=Task({"a": self.spaces})), config)
        self.encoder = Encoder(self.spaces.observations, config, rng, normalize=normalize)
        mlp = Mlp("actor", self.encoder.size, 3, config)
        self.parameters = Parameters(self.encoder.initial("actor", rng) | mlp.initial(rng), compute)
        self.network = nets.Network("actor", self.encoder, mlp, self.parameters)
        self.exporter = Exporter(self.spaces, Head(self.spaces.actions), self.encoder, mlp, self.parameters)
        space.seed(0)
        self.samples = [space.sample() for _ in range(4)]
        self.columns = self.spaces.observations.many(self.samples)

    def __call__(self):
        return self.network.predict(self.encoder.inputs(self.columns))

    def step(self):
        """Returns the names of the weights that moved."""
        self.encoder.features.update(self.columns)
        adam, before = nets.Adam(self.parameters), copy.deepcopy(self.parameters.arrays())
        step = nets.GradientStep(
            self.parameters.compute, lambda steps: adam.minimize(self.network(steps.x).square().mean(), 1e-3)
        )
        step.run([{"x": self.encoder.inputs(self.columns)}])
        return {name for name, array in self.parameters.arrays().items() if (array != before[name]).any()}

    def check_export(self, folder):
        self.exporter.model().save(folder)
        live = self.exporter.model().open(load_model(folder).backend)
        np.testing.assert_allclose(first_output(live, self.columns), self(), atol=1e-4)
        for backend in ("onnx", "numpy"):
            found = load_model(folder, backend=backend).forward(self.samples)
            np.testing.assert_allclose(found, self(), atol=1e-4)


@pytest.mark.parametrize(
    ("space", "planes"),
    [
        (image(4, 84, 84), (4, 84, 84)),
        (image(40, 36, 3), (3, 40, 36)),
        (image(2, 3, 1, low=2, high=9), (1, 2, 3)),
        (image(9, 20), (1, 9, 20)),
        (image(2, 5, 6, 3), (6, 5, 6)),
        (image(2, 3, 5, 6), (6, 5, 6)),
        (MIXED, (3, 6, 7)),
    ],
)
def test_an_image_gets_a_cnn_that_exports_as_it_computes(space, planes, tmp_path):
    network = Network(space, normalize=True)
    assert [cnn.shape for cnn in network.encoder.cnns.values()] == [planes]
    assert np.uint8 in [array.dtype for array in network.encoder.inputs(network.columns).values()]
    network.exporter.model()
    assert "actor.encoder.cnn0.0.weight" in network.step()
    network.check_export(tmp_path)


@pytest.mark.parametrize("space", [image(128), image(4, 128), gym.Box(0, 1, (8, 8, 3))])
def test_other_boxes_stay_on_the_tuned_path(space):
    assert Compute(Context(task=Task({"a": Spaces(space, VECTOR)})), NetworkConfig()).tuned


@pytest.mark.slow
def test_a_module_learns_exports_and_loads_without_touching_the_callers_generator(tmp_path, capfd):
    settings = {"encoder": Import(__file__, "Everything"), "encoder_kwargs": {"width": 6}, "normalize": True}
    before = torch.get_rng_state()
    network = Network(MIXED, **settings)
    assert torch.equal(before, torch.get_rng_state())
    assert capfd.readouterr() == ("", "")
    assert network.encoder.size == 6
    network.exporter.model()
    moved = network.step()
    assert {name.split(".")[3] for name in moved if "encoder" in name} == {"conv", "out", "gain"}
    assert "actor.encoder.module.conv.1.running_mean" in network.parameters.arrays().keys() - moved
    network.check_export(tmp_path)
    assert __file__.encode() not in (tmp_path / "model.onnx").read_bytes()

    other = Network(MIXED, seed=1, **settings)
    assert not np.allclose(other(), network())
    other.exporter.load(load_model(tmp_path))
    np.testing.assert_allclose(other(), network(), rtol=1.3e-6, atol=1e-5)
    with pytest.raises(ConfigError, match=r"same algorithm\.network\.encoder"):
        Network(MIXED, normalize=True).exporter.load(load_model(tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("Faulty", {"fault": "branches"}, "cannot be exported"),
        ("Faulty", {"fault": "mixes"}, "for a batch of 1, the graph's outputs are not the module's"),
        ("Faulty", {"fault": "flat"}, r"returns torch.float32 \[15\]"),
        ("Faulty", {"fault": "raises"}, r"cannot be run.*given observation torch.float32 \[5, 3\]"),
        ("Faulty", {"typo": 1}, "cannot be built.*typo"),
        ("Absent", {}, 'nothing called "Absent"'),
        (None, {"width": 1}, "there is no algorithm.network.encoder"),
    ],
)
def test_a_faulty_module_is_refused_at_once(name, kwargs, message, capfd):
    with pytest.raises(ConfigError, match=message):
        Network(VECTOR, encoder=name and Import(__file__, name), encoder_kwargs=kwargs)
    assert capfd.readouterr() == ("", "")


def test_an_observation_without_elements_is_refused():
    with pytest.raises(ConfigError, match="has no elements"):
        Encoder(Layout(gym.Box(0, 1, (0,))), NetworkConfig(), np.random.default_rng(0))
