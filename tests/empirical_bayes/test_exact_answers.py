from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import ptjax
from tests.empirical_bayes.oracles import ExactPosterior, assert_within_error

LOTS = ptjax.BinomialData([0, 1, 0, 0, 5, 0], 5)
# Lavine's Example 2, from an exact recursion: the means and the sds for 0, 1 and 5 defects, and
# the mean of a new lot.
EXAMPLE_2 = {
    1: [0.138822, 0.263773, 0.827559, 0.116913, 0.140497, 0.162226, 0.374212],
    2: [0.126886, 0.238595, 0.835330, 0.107606, 0.138865, 0.153543, 0.353391],
    4: [0.124675, 0.237406, 0.835667, 0.107416, 0.140426, 0.153202, 0.351648],
    8: [0.124659, 0.237412, 0.835669, 0.107418, 0.140430, 0.153200, 0.351638],
}
run = partial(ptjax.shrink, num_chains=16, num_samples=2000)


def lot_summaries(fit):
    lots = fit.summary().iloc[[0, 1, 4]]
    new_lot = fit.predict(ptjax.BinomialData(0, 0))["mean"]
    return np.concatenate([lots["mean"], lots["sd"], new_lot])


@pytest.mark.slow_except("float32-4")
@pytest.mark.parametrize("depth", EXAMPLE_2)
def test_example_2_by_blocked_gibbs(depth, precision):
    fit = run(LOTS, ptjax.PolyaTree(dist.Uniform(0.0, 1.0), depth), sampler="gibbs")
    assert fit.masses.dtype == precision
    assert_within_error(fit, lot_summaries, EXAMPLE_2[depth])


@pytest.mark.slow
@pytest.mark.parametrize(("sampler", "depth"), [("collapsed", 1), ("collapsed", 8), ("hmc", 2)])
def test_example_2_by_the_other_samplers(sampler, depth):
    fit = run(LOTS, ptjax.PolyaTree(dist.Uniform(0.0, 1.0), depth), sampler=sampler)
    assert_within_error(fit, lot_summaries, EXAMPLE_2[depth])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampler", "mass", "x64", "means"),
    [
        ("gibbs", 1, False, [0.079938, 0.135133, 0.850445]),
        ("gibbs", 1, True, [0.079938, 0.135133, 0.850445]),
        ("auto", 2, False, [0.085290, 0.163521, 0.851806]),
        ("collapsed", 1, False, [0.079938, 0.135133, 0.850445]),
    ],
)
def test_the_dirichlet_process_case(sampler, mass, x64, means):
    with jax.enable_x64(x64):
        tree = ptjax.PolyaTree(dist.Uniform(0.0, 1.0), 8, mass, schedule=ptjax.DirichletProcess())
        fit = run(LOTS, tree, sampler=sampler, num_samples=10_000)
    # Depth 8 is within 2e-5 of the process itself.
    assert_within_error(fit, lambda f: f.summary()["mean"][[0, 1, 4]], means, rounding=2e-5)


X, S = np.array([-2.0, 0.3, 1.0, 4.0]), np.array([1.0, 0.2, 2.0, 1.0])
Y, E = np.array([1, 2, 9, 1]), np.array([2.0, 1.0, 1.5, 6.0])


def truncated(y, e, t):
    counts = np.arange(1, 10)
    return special.softmax(counts * np.log(t * e) - special.gammaln(counts + 1))[y - 1]


def laplace(theta, x):
    return -jnp.logaddexp(x - theta, theta - x)


NORMAL_BASE = (lambda: dist.Normal(0.0, 2.0), stats.norm(0, 2))
GAMMA_BASE = (lambda: dist.Gamma(0.5, 0.25), stats.gamma(0.5, scale=4))
KINDS = {
    "normal": (
        ptjax.NormalData(X, S),
        NORMAL_BASE,
        [partial(stats.norm.pdf, x, scale=s) for x, s in zip(X, S, strict=True)],
    ),
    "student": (
        ptjax.StudentTData(X, S, 3),
        NORMAL_BASE,
        [partial(stats.t.pdf, x, 3, scale=s) for x, s in zip(X, S, strict=True)],
    ),
    "poisson": (
        ptjax.PoissonData(Y - 1, E),
        GAMMA_BASE,
        [lambda t, y=y, e=e: stats.poisson.pmf(y - 1, t * e) for y, e in zip(Y, E, strict=True)],
    ),
    "truncated": (
        ptjax.PoissonData(Y, E, truncation=(1, 9)),
        GAMMA_BASE,
        [partial(truncated, y, e) for y, e in zip(Y, E, strict=True)],
    ),
    "custom": (
        ptjax.CustomData(laplace, [X], estimates=X, std_errors=1),
        NORMAL_BASE,
        [lambda t, x=x: np.exp(-np.logaddexp(x - t, t - x)) for x in X],
    ),
}


@pytest.mark.slow_except("normal")
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_data_meets_enumeration(kind):
    data, (make_base, base), likelihoods = KINDS[kind]
    exact = ExactPosterior(base, likelihoods)
    fit = run(data, ptjax.PolyaTree(make_base(), 2), sampler="gibbs")
    mean = exact.expect(lambda t: t)
    sd = np.sqrt(exact.expect(np.square) - mean**2)
    assert_within_error(
        fit, lambda f: f.summary()[["mean", "sd"]], np.column_stack([mean, sd]), 1e-4
    )
    assert_within_error(fit, lambda f: f.probability(below=0.4), exact.expect(up_to=0.4), 1e-4)


@pytest.fixture(scope="module")
def with_atom():
    data, (make_base, base), likelihoods = KINDS["normal"]
    fit = run(data, ptjax.PolyaTree(make_base(), 2), null=0.0, sampler="gibbs", num_samples=1024)
    return fit, ExactPosterior(base, likelihoods, null=0.0)


@pytest.mark.slow
def test_false_discovery_and_false_sign_rates(with_atom):
    fit, exact = with_atom
    lfdr, at_most_null = exact.expect(lambda t: t == 0), exact.expect(up_to=0)
    lfsr = np.minimum(at_most_null, 1 - at_most_null + lfdr)
    assert_within_error(
        fit, lambda f: f.summary()[["lfdr", "lfsr"]], np.column_stack([lfdr, lfsr]), 1e-5
    )
    table = fit.summary().sort_values("lfdr")
    np.testing.assert_allclose(table["q_value"], table["lfdr"].expanding().mean())


def test_intervals_cut_off_the_right_mass(with_atom):
    fit, exact = with_atom
    table = fit.summary(0.98)
    for end, level in (("lower", 0.01), ("upper", 0.99)):
        for row, value in enumerate(table[end]):
            if value == 0:
                assert exact.expect(up_to=-1e-9)[row] < level < exact.expect(up_to=0)[row]
            else:
                assert abs(exact.expect(up_to=value)[row] - level) < 1e-3


@pytest.mark.slow
def test_joint_draws_have_the_exact_moments(with_atom):
    fit, exact = with_atom
    theta = fit.sample_units()
    by_chain = np.column_stack(
        [theta.mean(axis=1), (theta**2).mean(axis=1), (theta[..., 0] * theta[..., 3]).mean(axis=1)]
    )
    expected = [*exact.expect(lambda t: t), *exact.expect(np.square), exact.expect_product(0, 3)]
    assert stats.ttest_1samp(by_chain, np.array([expected])).pvalue.min() > 1e-4


@pytest.mark.slow
def test_leaving_out_and_predicting_give_the_ratio_of_evidences(with_atom):
    fit, exact = with_atom
    data, (make_base, base), likelihoods = KINDS["normal"]
    log_ratio = np.log(exact.evidence / ExactPosterior(base, likelihoods[:3], null=0.0).evidence)
    assert_within_error(fit, lambda f: f.loo()["log_predictive"][3], log_ratio)

    without = run(data.take([0, 1, 2]), ptjax.PolyaTree(make_base(), 2), null=0.0, sampler="gibbs")
    assert_within_error(without, lambda f: f.log_predictive(data.take(3)), log_ratio)
    assert_within_error(
        without, lambda f: f.predict(data.take(3))["mean"], exact.expect(lambda t: t)[3]
    )


@pytest.mark.slow
def test_a_unit_far_from_the_base_is_integrated_where_the_two_meet():
    # One unit under a centred tree has the base's own posterior: N(25, 1/2) here.
    fit = run(
        ptjax.NormalData([50.0], 1), ptjax.PolyaTree(dist.Normal(0.0, 1.0), 2), sampler="gibbs"
    )
    expected = [25, 0.5**0.5, *stats.norm(25, 0.5**0.5).interval(0.9)]
    np.testing.assert_allclose(fit.summary().iloc[0, 1:], expected, atol=1e-3)


@pytest.mark.slow
def test_leaving_out_a_lone_outlier_matches_a_fit_without_it():
    tree = ptjax.PolyaTree(dist.Normal(0.0, 2.0), 2, concentration=0.05)
    data = ptjax.NormalData([-3, -2.5, -2, -1.8, -1.4, 4], 0.5)
    fit, without = (run(x, tree, sampler="gibbs") for x in (data, data.take(np.arange(5))))
    expected = without.log_predictive(data.take(5))[0]
    assert fit.loo()["log_predictive"][5] == pytest.approx(expected, abs=0.1)
    # Reweighting the draws of P would be far too high.
    assert fit._scorer().log_predictive()[5, 0] > expected + 0.5
