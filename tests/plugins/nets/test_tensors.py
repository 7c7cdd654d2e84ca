"""Every recorded method gives torch's values and torch's gradients."""

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

import relayrl_nets as nets
from relayrl_core import Context
from relayrl_nets.tensors.tensor import Recorded
from tests.plugins.nets.moments import first_moments

# x and y are [rows, 4], c [rows, 2, 3], v [4] and m [4, 3]. All depend on weights. p is positive, i holds indices,
# and w is whole, so that it has ties.
EXPRESSIONS = """
x + y; x - y; x * y; x / p; -x; 2 - x; 2 / p; 3 * x + 1; 0 + x; x + v; v - x; v[None] * x; v * v; x * n; n / p
x.add(y).sub(1).mul(y).div(p).neg(); x ** 2; p ** 1.5; x.pow(3); x.square(); abs(x); w.abs(); x.sign() * y
x.exp(); p.log(); p.sqrt(); x.tanh(); x.sigmoid(); x.erf(); x.relu(); w.relu(); nets.softplus(30 * x)
x.floor() + y; x.ceil() + y; x.minimum(y); x.maximum(v); w.minimum(w[:, :1]); w.maximum(w[:, 1:2])
x.clamp(-0.5, 0.5); w.clamp(-1, 1); x.clamp(min=0); x.clip(max=n); x.clamp(-p, p); x.clamp(1 - n, 1 + n)
x.clamp_min(0.1); x.clamp_max(y)
x.where(x > y, y); nets.where(x < 0, x * x, 2.0); x.masked_fill(y >= 0, -7); x.masked_fill(flag[:, None], 0)
(x <= y) * x; (w == 0) * x; (w != 1) * x; ((x > 0) & (y > 0)) * x; (~(x > 0) | (y > 0)).float() * x
(x.lt(y).long() + x.le(0).long() + x.gt(1).long() + x.ge(y).long() + w.eq(1).long() + w.ne(0).long()) * x
((x > 0) + (y > 0)) * x; (3 * x).long() * y; w.bool() * x; x.detach() * x; x.clone().contiguous()
x.sum(); x.sum(1); x.sum(0); x.sum(-1, keepdim=True); x.sum(0, keepdim=True) * y; c.sum((1, 2)); c.sum(1); m.sum(0)
x.mean(); x.mean(1); x.mean(0); x - x.mean(); c.mean((0, 2)); v.mean(); x.mean().square(); x.sum(1).mean() + v.sum()
x.var(1); x.var(); x.std(0, correction=0); (x - x.mean(0)) / x.std(0); x.std(-1, keepdim=True); (x > 0).sum(1) * n
x.amax(1); w.amax(1); w.amin(-1, keepdim=True); x.amax(0); x.amin(); c.amax(1); x.max(); x.min(y); x.max(y)
x.max(1).values; x.min(1, keepdim=True)[0]; x.max(1).indices * n; x.argmax(1) * n; c.argmin(1, keepdim=True) * c
x.logsumexp(1); c.logsumexp(-1, keepdim=True); x.log_softmax(1); x.softmax(-1); c.log_softmax(1); x.softmax(0)
x.gather(1, i[:, :1]); x.gather(1, i); c.gather(1, (i[:, :3] > 1).long().unsqueeze(1)); v.gather(0, v.argsort())
x.sort(1).values; c.sort(descending=True)[0]; c.sort(1).values; x.argsort(1) * x
x @ m; x @ v; m.T @ m; x.matmul(m) @ m.T; v[None] @ m
x.reshape(-1, 2, 2); c.reshape(c.shape[0], -1); c.view(c.size(0), 3, 2); c.flatten(1); m.flatten(); m.reshape((2, 6))
x.unsqueeze(1) - x.unsqueeze(2); x[:, :1].squeeze(1); x[:, None, :1].squeeze(); v.expand_as(x); x[:, :1].expand(-1, 3)
c.transpose(1, 2); c.permute(0, 2, 1) * v[:2]; m.T; m.transpose(0, 1)[1]; c[:, 1] * c[:, :, 2].sum(1, keepdim=True)
x[:, 1]; x[:, -1]; x[:, 1:3]; x[..., 2:]; c[..., 0]; v[1:]; v[2]; m[1, :2]; x[:, :3] * x[:, 1:]; x[:, :1] * x[:, 3:]
x.narrow(1, 1, 2); x.split(3, 1)[1]; x.split([1, 3], dim=1)[1]; x.chunk(2, -1)[0]; sum(x.unbind(1)); sum(v)
nets.cat([x, y[:, :1], p], 1); nets.cat([v, v * 2]); nets.stack([x, y], 1); nets.stack([x[:, 0], y[:, 1]], -1)
x * x.new_tensor([1, 2, 3, 4]); x * x.dim() * x.ndim * len(v)
torch.minimum(x, y); torch.cat([x, y], dim=1); torch.where(x > 0, x, y); torch.exp(x); torch.stack([x, y], 2)
functional.softplus(x); functional.relu(x); functional.log_softmax(x, dim=1); functional.linear(x, m.T, m[0])
"""
EXPRESSIONS = [each.strip() for each in EXPRESSIONS.strip().replace("\n", ";").split(";")]


def compare(expression, rows):
    rng = np.random.default_rng(0)
    shapes = {"v": (4,), "m": (4, 3), "a": (4,), "b": (4,), "d": (2, 3), "k": (4,), "n": (1,)}
    initial = {name: rng.standard_normal(shape) for name, shape in shapes.items()} | {"k": np.ones(4)}
    columns = {name: rng.standard_normal((rows, 4)) for name in "xy"} | {
        "c": rng.standard_normal((rows, 2, 3), np.float32),
        "w": rng.integers(-2, 3, (rows, 4)).astype(np.float32),
        "i": rng.integers(4, size=(rows, 5)),
        "flag": rng.random(rows) < 0.5,
    }
    results = []
    for autograd in (False, True):
        compute = nets.Compute(Context(), nets.NetworkConfig(autograd=autograd))
        parameters = nets.Parameters(initial, compute)
        adam, weights = nets.Adam(parameters), {name: nets.Vector(name, parameters) for name in shapes}

        def step(steps, adam=adam, weights=weights):
            read = {name: weight() for name, weight in weights.items()}
            x, y = steps.x * read["a"], steps.y + read["b"]
            names = {
                "x": x,
                "y": y,
                "p": y.square() + 0.5,
                "c": steps.c * read["d"],
                "w": steps.w * read["k"],
            }
            names |= {
                "v": read["v"],
                "m": read["m"],
                "n": read["n"][0].abs(),
                "i": steps.i,
                "flag": steps.flag,
            }
            value = eval(
                expression, {"torch": torch, "nets": nets, "functional": torch.nn.functional, "np": np}, names
            )
            # Uneven weights, so that a gradient in the wrong place shows.
            adam.minimize((value * (value.detach() + 0.5).tanh()).mean(), 0.0)
            return {"value": value}

        gradient_step = nets.GradientStep(compute, step)
        value = gradient_step.run([columns])["value"]
        assert gradient_step.engine == ("torch" if autograd else "compiled")
        results.append((value, first_moments(adam)))
    (value, gradient), (expected_value, expected_gradient) = results
    assert np.shape(value) == np.shape(expected_value)
    np.testing.assert_allclose(value, expected_value, rtol=1e-4, atol=2e-5)
    np.testing.assert_allclose(
        gradient, expected_gradient, rtol=1e-3, atol=2e-5 * max(1, abs(gradient).max())
    )
    return gradient


@pytest.mark.slow
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_a_method_is_torchs(each_cpu, expression):
    assert compare(expression, 37).any()


def test_every_method_is_among_them():
    methods = {name for name in vars(Recorded) if not name.startswith("_")}
    assert not {name for name in methods if f".{name}" not in ";".join(EXPRESSIONS)}


FORMS = [
    "({} + {})",
    "({} - {})",
    "({} * {})",
    "{}.minimum({} + 0.1)",
    "({}.tanh() * {}.mean())",
    "({}.sum(-1, True) - 2 * {})",
]


@pytest.mark.slow
@given(
    st.recursive(
        st.sampled_from(["x", "y", "v", "p[:, :1]", "(-0.5 * x)", "x.detach()"]),
        lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner),
        max_leaves=6,
    )
)
def test_methods_combine(expression):
    compare(f"{expression} + v[0]", 200)
