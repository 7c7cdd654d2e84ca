"""The regression against plain linear algebra on the products written out."""

import numpy as np
import pytest

from relayrl_algo_bandit.crossed import Crossed
from relayrl_algo_bandit.features import Pairs
from relayrl_algo_bandit.regression import Fit, Prior, dispersion, refit


def example(fixed, rows=3000):
    """Pairs whose features are neither centred nor independent, and their products, [rows, 3, 4]."""
    rng = np.random.default_rng(0)
    contexts = (rng.normal(size=(rows, 2)) @ [[1, 0.5], [0, 1]] + 0.5).astype(np.float32)
    options = rng.integers(3, size=rows) if fixed else rng.normal(0.3, 1, (rows, 3)).astype(np.float32)
    sides = (np.hstack([np.ones((rows, 1)), x]) for x in (contexts, np.eye(3)[options] if fixed else options))
    return Pairs(contexts, options), np.einsum("ri,rj->rij", *sides), rng


@pytest.mark.parametrize("fixed", [False, True])
def test_the_sums_are_those_of_the_products_on_any_axes(fixed):
    pairs, products, rng = example(fixed, 50)
    data, weights, factors = Crossed(pairs, 3), rng.normal(size=(3, 4)), rng.random(50, np.float32)
    for squared in (False, True):
        written = products ** (1 + squared)
        np.testing.assert_allclose(data.scores(weights, squared), (written * weights).sum((1, 2)), atol=1e-3)
        np.testing.assert_allclose(data.total(factors, squared), np.tensordot(factors, written, 1), atol=1e-3)
    context, option = data.principal_axes(factors)
    data.turn(context, option)
    turned = option.weights_onto(context.weights_onto(weights).T).T
    np.testing.assert_allclose(data.scores(turned), (products * weights).sum((1, 2)), atol=1e-3)
    np.testing.assert_allclose(option.weights_from(context.weights_from(turned).T).T, weights, atol=1e-9)


@pytest.mark.parametrize("fixed", [False, True])
def test_it_finds_the_scores_and_the_doubts_of_exact_logistic_regression(fixed):
    pairs, products, rng = example(fixed)
    written = products.reshape(len(products), -1)
    clicks = (rng.random(len(written)) < 1 / (1 + np.exp(1 - written @ rng.normal(0, 0.5, 12)))).astype(
        np.float32
    )
    exact = np.zeros(12)
    for _ in range(20):
        means = 1 / (1 + np.exp(-written @ exact))
        hessian = written.T * (means * (1 - means)) @ written + np.eye(12)
        exact -= np.linalg.solve(hessian, written.T @ (means - clicks) + exact)
    fit = Fit.before_data(prior := Prior.vague((2, 3), fixed))
    for _ in range(3):
        fit = refit(fit, prior, data := Crossed(pairs, 3), clicks)
    doubts = np.sqrt(((written @ np.linalg.inv(hessian)) * written).sum(1))
    assert np.abs((written @ (fit.weights.ravel() - exact)) / doubts).mean() < 0.25
    assert 0.8 < np.median(np.sqrt(data.scores(fit.variances, squared=True)) / doubts) < 1.4


def test_the_regularisation_follows_the_data():
    pairs, products, rng = example(False)
    chances = 1 / (1 + np.exp(-2 * products[:, 0, 1]))  # Only the option matters.
    fit = Fit.before_data(prior := Prior.vague((2, 3), False))
    for _ in range(5):
        fit = refit(fit, prior, Crossed(pairs, 3), (rng.random(len(chances)) < chances).astype(np.float32))
    _, of_options, of_products = fit.prior_variances / prior.variances
    assert of_options > 2 and of_products < 0.4


def test_clicks_have_a_dispersion_of_one_and_steadier_rewards_less():
    halves = np.zeros(4, np.float32)
    assert dispersion(halves, np.array([0, 1, 1, 1], np.float32)) == 1
    # The variance is 0.01, and that of a click with the same mean is 0.25.
    assert dispersion(halves, np.array([0.4, 0.6, 0.4, 0.6], np.float32)) == pytest.approx(0.04)
