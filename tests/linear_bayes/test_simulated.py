"""Priors known by simulation, and Theorem 2.1 for any basis, target and weight."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ptjax

LINE = [lambda x: 1, lambda x: x]


def assert_within_error(found, expected, error):
    assert np.all(np.abs(np.subtract(found, expected)) < 4 * np.asarray(error))


def normal_at_1000(key):
    return dist.Normal(1000 + jax.random.normal(key), 2.0)


def coin(key):
    chance = jax.random.uniform(key)
    return jnp.arange(2), jnp.array([1 - chance, chance])


def mean_of(measure):
    return measure.mean


def test_polynomial_rule_for_simulated_normals_far_from_zero():
    rule = ptjax.bayes_polynomial(ptjax.SimulatedPrior(normal_at_1000, num_samples=5000), 1, 3, 4)
    x = np.array([1001.0, 1002.0, 1003.0, 998.0])
    assert_within_error(rule(x), 1000.5, rule.standard_error(x))
    assert_within_error(rule.risk, 0.5, rule.risk_se)
    found, errors = rule.monomial_coefficients(1000), rule.monomial_coefficients_se(1000)
    assert_within_error(list(found.values()), [1000, 1 / 8, 0, 0, 0, 0, 0], list(errors.values()))
    assert rule.risk_se < 0.01
    assert list(rule.risk_table()) == ["risk", "risk_se"]


def test_poisson_gamma_gives_exact_credibility():
    prior = ptjax.SimulatedPrior(
        lambda key: dist.Poisson(jax.random.exponential(key)), num_samples=2000
    )
    rule = ptjax.bayes_polynomial(prior, degree=1, sample_size=3)
    assert_within_error(rule([0, 2, 5]), 2, rule.standard_error([0, 2, 5]))
    assert_within_error(rule.risk, 1 / 4, rule.risk_se)


@pytest.mark.slow
def test_simulating_a_tree_gives_its_exact_rule():
    tree = ptjax.PolyaTree(dist.Uniform(0.0, 1.0), 3).update([0.05, 0.1, 0.3, 0.95])
    prior = ptjax.SimulatedPrior(tree, num_samples=20_000)
    exact, simulated = (ptjax.bayes_polynomial(each, 2, 2, 10) for each in (tree, prior))
    assert_within_error(simulated.coefficients, exact.coefficients, simulated.coefficients_se)
    assert_within_error(simulated.risk, exact.risk, simulated.risk_se)

    middles = (np.arange(8) + 0.5) / 8
    basis = [lambda x: 1, jnp.mean]
    linear = ptjax.bayes_linear(tree, basis, lambda f: f.masses @ middles, sample_size=3)
    exact = ptjax.bayes_polynomial(tree, sample_size=3)
    constant, each_point = exact.monomial_coefficients().values()
    assert_within_error(linear.coefficients, [constant, 3 * each_point], linear.coefficients_se)
    assert_within_error(linear.risk, exact.risk, linear.risk_se)


def test_standard_errors_match_the_spread_over_seeds():
    def fit(seed):
        prior = ptjax.SimulatedPrior(coin, num_samples=1000, seed=seed)
        # On two points the Hankel matrix is singular.
        rule = ptjax.bayes_polynomial(prior, degree=2)
        linear = ptjax.bayes_linear(prior, LINE, chance_of_one)
        return [
            (rule.risk - 1 / 18) / rule.risk_se,
            (rule(1) - 2 / 3) / rule.standard_error(1),
            (linear.risk - 1 / 18) / linear.risk_se,
            *(linear.coefficients - 1 / 3) / linear.coefficients_se,
        ]

    def chance_of_one(measure):
        return measure[1][1]

    scores = np.array([fit(seed) for seed in range(50)])
    # The root mean square of 50 standard normals has a standard deviation of 0.1.
    assert_allclose(np.sqrt(np.mean(scores**2, axis=0)), 1, atol=0.4)
    assert fit(0) == scores[0].tolist()


def test_weight_tilts_the_prior():
    # Under w = p (1 - p) a uniform prior acts as Beta(2, 2), with 1/6 of the mass.
    rule = ptjax.bayes_linear(
        ptjax.SimulatedPrior(lambda key: dist.Bernoulli(jax.random.uniform(key))),
        lambda x: jnp.array([1, x.sum()]),
        mean_of,
        weight=lambda measure: measure.variance,
        sample_size=5,
    )
    assert_within_error(rule.coefficients, [2 / 9, 1 / 9], rule.coefficients_se)
    assert_within_error(rule.risk, 1 / 6 * 1 / 45, rule.risk_se)
    samples = np.tri(6, 5, -1)
    assert_allclose(jax.jit(jax.vmap(rule))(samples), [rule(x) for x in samples], rtol=1e-6)
    with pytest.raises(ptjax.InputError, match=r"one sample of shape \(5,\)"):
        rule(samples)


def test_simulated_powers_far_from_zero_keep_their_accuracy():
    prior = ptjax.SimulatedPrior(normal_at_1000, num_samples=5000)
    raw, centred = (
        ptjax.bayes_linear(prior, lambda x, c=c: (x - c) ** np.arange(4), mean_of)
        for c in (0, 1000)
    )
    assert raw(1003.0) == pytest.approx(centred(1003.0), abs=1e-6)
    assert raw.risk == pytest.approx(centred.risk, rel=1e-6)


@given(st.integers(0, 2**32), st.integers(1, 5))
def test_stated_moments_give_the_least_squares_rule_even_if_singular(seed, rank):
    rng = np.random.default_rng(seed)
    h = rng.normal(size=(30, rank)) @ rng.normal(size=(rank, 4)) * [1e-6, 1, 1e6, 1]
    g, w = rng.normal(size=30), rng.random(30)
    moments = ptjax.LinearMoments(h.T * w @ h, h.T * w @ g, w @ g**2)
    rule = ptjax.bayes_linear(moments, lambda sample: sample)
    span = np.linalg.svd(np.sqrt(w)[:, None] * h / np.abs(h).max(axis=0))[0][:, : min(rank, 4)]
    best = span @ span.T @ (np.sqrt(w) * g) / np.sqrt(w)
    assert_allclose(h @ rule.coefficients, best, atol=1e-7)
    assert rule(h[0]) == pytest.approx(best[0], abs=1e-7)
    assert rule.risk == pytest.approx(w @ (g - best) ** 2)


def test_bad_arguments_are_refused():
    def stated(gram, cross, square, **options):
        return ptjax.bayes_linear(ptjax.LinearMoments(gram, cross, square), LINE, **options)

    def polynomial(draw):
        return ptjax.bayes_polynomial(ptjax.SimulatedPrior(draw, num_samples=200))

    prior = ptjax.SimulatedPrior(coin, num_samples=200)
    for call, message in (
        (lambda: stated([[1, 2], [2, 1]], [0, 0], 1), "no prior has the stated moments"),
        (lambda: stated(np.eye(2), [1, 1], 1), "no prior has the stated moments"),
        (lambda: stated([[1, 0], [0.5, 1]], [0, 0], 1), "not symmetric"),
        (lambda: stated(np.eye(3), [0, 0, 0], 1), "2 basis functions need"),
        (lambda: stated(np.eye(2), [0, np.inf], 1), "must be finite"),
        (lambda: stated(np.eye(2), [0, 0], 1, weight=mean_of), "already account for weight"),
        (lambda: ptjax.bayes_linear(prior, LINE), "must be functions of F"),
        (lambda: ptjax.bayes_linear(prior, [], mean_of), "list of functions"),
        (lambda: ptjax.bayes_linear(prior, LINE, lambda f: f[0]), r"target gave shape \(2,\)"),
        (lambda: ptjax.bayes_linear(prior, LINE, len, weight=lambda f: -1), "weight is not finite"),
        (lambda: ptjax.SimulatedPrior(dist.Normal()), "function from a key"),
        (lambda: polynomial(jax.random.normal), "must return a NumPyro distribution"),
        (lambda: polynomial(lambda key: dist.Cauchy()), "no moment of order 2"),
        (lambda: polynomial(lambda key: dist.Poisson(1e5)), r"as \(points, weights\)"),
    ):
        with pytest.raises(ptjax.InputError, match=message):
            call()
