import numpy as np
import pytest
import torch
from gymnasium import spaces as gym

from relayrl_backend_torch import NetworkConfig
from relayrl_core import Head, InputError, load_model

pytestmark = pytest.mark.usefixtures("small_chunks")

BOX = gym.Box(-2, 2, (2,))
HYBRID = gym.Dict(a=gym.MultiDiscrete([3, 2]), b=BOX, c=gym.Discrete(4))
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


def differentiate(learner, batch, rows, ent_coef):
    policy = learner.policy
    policy.loss.load(policy.prepare(batch))
    terms = policy.loss.differentiate(rows, 0.2, ent_coef, True)
    return terms, policy.parameters.compute.to_numpy(policy.parameters.gradients).copy()


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("rows", [slice(3, 60), slice(10, 900)], ids=["one chunk", "several"])
@pytest.mark.parametrize(
    ("action", "masked", "ent_coef", "network"),
    [
        (gym.Discrete(3), False, 0.0, {}),
        (gym.Discrete(5), True, 0.3, {}),
        (BOX, False, 0.3, {"activation": "relu"}),
        (gym.Tuple([gym.Discrete(1), gym.Box(-1, 1, ())]), False, 0.3, {"hidden": (1,)}),
        (HYBRID, False, 0.0, {}),
        (HYBRID, True, 0.3, {"layer_norm": True}),
    ],
)
def test_the_tuned_gradient_is_autograds(
    make_learner, make_batch, action, masked, ent_coef, network, rows, device
):
    tuned = make_learner(action, network=NetworkConfig(**network))
    general = make_learner(action, device=device, network=NetworkConfig(autograd=True, **network))
    values = tuned.policy.parameters.values
    values += np.random.default_rng(0).normal(0, 0.05, len(values))
    general.restore(tuned.state())
    batch = make_batch(action, [400, 500], masked=masked)
    (terms, gradient), (expected_terms, expected) = (
        differentiate(learner, batch, rows, ent_coef) for learner in (tuned, general)
    )
    assert 0.1 < np.mean(np.abs(np.expm1(terms[0])) > 0.2) < 0.95, "some ratios must be clipped, and some not"
    np.testing.assert_allclose(terms, expected_terms, rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=2e-5)


def test_the_learner_and_the_actor_agree_on_log_probabilities(make_learner, make_batch, tmp_path):
    learner, batch = make_learner(HYBRID, log_std_init=-0.5), make_batch(HYBRID, [50], masked=True)
    learner.learn({"default": batch}, 50, 0)
    policy = load_model(learner.models()["default"].save(tmp_path)).policy
    decision = policy.decide(batch.observations, batch.masks, np.random.default_rng(0))
    log_probs = Head(batch.spaces.actions).log_prob(decision.distribution, decision.samples, batch.masks)
    acted = make_batch(HYBRID, [50], masked=True, samples=decision.samples, log_probs=log_probs)
    np.testing.assert_allclose(differentiate(learner, acted, slice(0, 50), 0)[0][0], 0, atol=1e-5)


@pytest.mark.parametrize("autograd", [False, True])
def test_one_allowed_choice_among_huge_logits_stays_finite(make_learner, make_batch, autograd):
    action = gym.Discrete(1000)
    learner = make_learner(action, network=NetworkConfig(autograd=autograd))
    state = learner.state()
    state.arrays["policy.2.bias"][:] = np.where(np.arange(1000) % 2, 1e4, -1e4)
    learner.restore(state)
    fields = {"samples": np.float32([[0], [1], [2], [3]]), "log_probs": np.zeros(4, np.float32)}
    batch = make_batch(action, [4], masks=np.eye(4, 1000, dtype=bool), **fields)
    (log_ratio, _, entropy, _), gradient = differentiate(learner, batch, slice(0, 4), 0.1)
    assert log_ratio.tolist() == entropy.tolist() == [0] * 4
    assert np.isfinite(gradient).all()
    with pytest.raises(InputError, match="allows nothing"):
        learner.learn({"default": make_batch(action, [4], masks=np.zeros((4, 1000), bool))}, 4, 0)
