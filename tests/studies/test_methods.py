"""Each built-in method on one data set, against SciPy or the driver that it stands for."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import ptjax
from ptjax.numerics import variates
from ptjax.studies.methods import METHODS
from ptjax.studies.methods.base import Task
from ptjax.studies.populations import read_population
from ptjax.studies.scenarios import Estimand
from ptjax.studies.scores import Scorer

RNG = np.random.default_rng(0)
TRIALS = RNG.integers(5, 50, 30).astype(float)
SUCCESSES = RNG.binomial(TRIALS.astype(int), RNG.beta(2, 5, 30)).astype(float)
ERRORS = RNG.uniform(0.5, 1.5, 30)
ESTIMATES = RNG.normal(3, np.hypot(2, ERRORS))
SAMPLE = RNG.beta(1, 3, 30)
DATA = {
    "binomial": {"successes": SUCCESSES, "trials": TRIALS},
    "poisson": {"counts": SUCCESSES, "exposure": TRIALS},
    "normal": {"estimates": ESTIMATES, "std_errors": ERRORS},
    "sample": {"x": SAMPLE},
}
CDF = Estimand("cdf", (0.2, 0.5))
ENDS = np.array([[0.05], [0.95]])


def fit(name, kind, data=None, population=None, estimand=None, **settings):
    with jax.enable_x64(True):
        task = Task(kind, 0.9, estimand, population and read_population("population", population))
        function = jax.jit(METHODS[name](**settings).bind(task))
        found = function(jax.random.key(0), data or DATA[kind])
        return np.array([found[x] for x in ("mean", "lower", "upper") if x in found])


def from_grid(grid, weights):
    """The mean and interval of each row of weights."""
    weights = weights / weights.sum(axis=1, keepdims=True)
    ends = [grid[np.argmax(weights.cumsum(axis=1) >= p, axis=1)] for p in ENDS]
    return np.array([weights @ grid, *ends])


def test_populations_are_drawn_correctly(x64):
    cases = {
        "Beta(0.5, 5)": stats.beta(0.5, 5).cdf,
        "Gamma(2, 3)": stats.gamma(2, scale=1 / 3).cdf,
        "StudentT(3, 1, 1.5)": stats.t(3, 1, 1.5).cdf,
        "1/4 * Uniform(-1, 0) + 3/4 * Exponential(rate=2)": lambda x: (
            stats.uniform(-1).cdf(x) / 4 + stats.expon(scale=0.5).cdf(x) * 3 / 4
        ),
    }
    others = ["DiscreteUniform(5, 7)", "0.95 * Atom(0) + 0.05 * Atom(5)"]
    populations = [read_population("population", text) for text in [*cases, *others]]
    draw = jax.jit(
        lambda key: (
            [x.sample(key, 20_000, x is populations[-1]) for x in populations]
            + [variates.poisson(key, jnp.full(20_000, 1e8))]
        )
    )
    *draws, whole, spikes, counts = jax.device_get(draw(jax.random.key(0)))
    for values, cdf in zip(
        [*draws, counts], [*cases.values(), stats.poisson(1e8).cdf], strict=True
    ):
        assert stats.kstest(values, cdf).pvalue > 1e-3
    assert set(whole) == {5, 6, 7} and abs(whole.mean() - 6) < 0.03
    assert np.sum(spikes == 5) == 1000


def test_the_oracle_with_an_atom_and_with_very_precise_units():
    x, errors = np.array([0.1, 1.5, 3, -9, 1.2345]), np.array([1, 1, 1, 2, 1e-5])
    data = {"estimates": x, "std_errors": errors}
    found = fit("oracle", "normal", data, "0.8 * Atom(0) + 0.2 * Normal(1, 2)")
    grid = np.arange(-200_000, 200_001) / 1e4
    prior = 0.2e-4 * stats.norm(1, 2).pdf(grid) + 0.8 * (grid == 0)
    expected = from_grid(grid, prior * stats.norm(x[:4, None], errors[:4, None]).pdf(grid))
    np.testing.assert_allclose(found[:, :4], expected, atol=3e-3)
    assert found[1, 1] == 0
    np.testing.assert_allclose((found[:, 4] - x[4]) / 1e-5, [0, -1.645, 1.645], atol=0.01)


@pytest.mark.slow_except("normal")
@pytest.mark.parametrize("kind", ["normal", "binomial", "poisson"])
def test_parametric_fits_maximise_the_marginal_likelihood(kind):
    def normal(mean, sd):
        weight = sd**2 / (sd**2 + ERRORS**2)
        posterior = stats.norm(mean + weight * (ESTIMATES - mean), ERRORS * weight**0.5)
        return stats.norm(mean, np.hypot(sd, ERRORS)).logpdf(ESTIMATES), posterior

    def binomial(a, b):
        posterior = stats.beta(a + SUCCESSES, b + TRIALS - SUCCESSES)
        return stats.betabinom.logpmf(SUCCESSES, TRIALS, a, b), posterior

    def poisson(shape, rate):
        posterior = stats.gamma(shape + SUCCESSES, scale=1 / (rate + TRIALS))
        return stats.nbinom.logpmf(SUCCESSES, shape, rate / (rate + TRIALS)), posterior

    model = {"normal": normal, "binomial": binomial, "poisson": poisson}[kind]
    best = optimize.minimize(lambda x: -model(*np.exp(x))[0].sum(), [1, 1]).x
    posterior = model(*np.exp(best))[1]
    expected = [posterior.mean(), *posterior.ppf(ENDS)]
    np.testing.assert_allclose(fit("parametric", kind), expected, atol=2e-4)


def test_the_hierarchical_model_against_a_grid():
    mean = np.linspace(0, 6, 80)[:, None, None]
    sd = np.linspace(0.3, 5, 80)[None, :, None]
    log_weights = stats.norm(mean, np.hypot(sd, ERRORS)).logpdf(ESTIMATES).sum(-1, keepdims=True)
    weights, share = special.softmax(log_weights), sd**2 / (sd**2 + ERRORS**2)
    given = stats.norm(mean + share * (ESTIMATES - mean), ERRORS * share**0.5)
    found = fit("hierarchical", "normal")
    np.testing.assert_allclose(found[0], np.sum(weights * given.mean(), (0, 1)), atol=1e-4)
    for ends, probability in zip(found[1:], (0.05, 0.95), strict=True):
        np.testing.assert_allclose(
            np.sum(weights * given.cdf(ends), (0, 1)), probability, atol=2e-3
        )


def test_raw_estimates_have_textbook_intervals():
    wilson = stats.binomtest(int(SUCCESSES[0]), int(TRIALS[0])).proportion_ci(0.9, "wilson")
    np.testing.assert_allclose(fit("raw", "binomial")[1:, 0], wilson)
    expected = fit("raw", "poisson")[1:] * TRIALS
    np.testing.assert_allclose((SUCCESSES - expected) ** 2, 1.644854**2 * expected, atol=1e-4)
    np.testing.assert_allclose(
        fit("raw", "sample")[1:], stats.ttest_1samp(SAMPLE, 0).confidence_interval(0.9)
    )
    line = stats.linregress(SAMPLE, ESTIMATES)
    found = fit("raw", "regression", {"x": SAMPLE[:, None], "y": ESTIMATES})
    np.testing.assert_allclose(found[1:], stats.t(28, line.slope, line.stderr).ppf(ENDS))


def test_a_dirichlet_process_on_a_sample_has_beta_marginals():
    settings = {"base": "Uniform(0, 1)", "depth": 1, "concentration": 4.0}
    found = fit("dirichlet", "sample", estimand=Estimand("cdf", (0.5,)), **settings)
    exact = stats.beta(2 + np.sum(SAMPLE < 0.5), 2 + np.sum(SAMPLE >= 0.5))
    assert found[0] == pytest.approx(exact.mean())
    np.testing.assert_allclose(exact.cdf(found[1:]), ENDS, atol=4 * (0.05 / 1000) ** 0.5)


@pytest.mark.slow
def test_density_agrees_with_fit_density():
    found = fit("density", "sample", estimand=CDF, base="Uniform(0, 1)", depth=4)
    band = ptjax.fit_density(SAMPLE, base=dist.Uniform(0, 1), depth=4).band("cdf", CDF.at)
    np.testing.assert_allclose(found[0], band["estimate"], rtol=1e-6)
    np.testing.assert_allclose(found[1:].T, band[["lower", "upper"]], atol=0.03)


def test_bounds_average_over_the_draws_that_have_the_shape():
    settings = {"support": (0.0, 1.0), "splits": {"": (0.2, 1.0, 30.0)}, "shape": "nonincreasing"}
    found = fit("bounds", "sample", estimand=Estimand("cdf", (0.2,)), **settings)
    share = stats.beta(1 + np.sum(SAMPLE < 0.2), 30 + np.sum(SAMPLE >= 0.2))
    np.testing.assert_allclose(found, share.expect(lb=0.2, conditional=True), atol=0.004)


def test_a_batched_fit_is_rerun_for_longer_only_once():
    method = METHODS["tree"](base="Uniform(0, 1)")
    assert method.longer().num_draws > method.num_draws and method.longer().longer() is None


def test_a_study_runs_the_very_fit_that_shrink_does():
    found = METHODS["shrink"](null=0.0).bind(Task("normal", 0.8)).function(7, DATA["normal"])
    expected = ptjax.shrink(ptjax.NormalData(**DATA["normal"]), null=0.0, seed=7)
    np.testing.assert_array_equal(found["lower"], expected.summary(0.8)["lower"])
    assert found["max_r_hat"] == expected.diagnostics.max_r_hat and found["converged"]


SCORE = jax.jit(Scorer(0.1, (), ()))


@given(st.lists(st.sampled_from([0, 0.03, 0.13, 0.27, 0.9]), min_size=6, max_size=6))
def test_discoveries_are_those_with_small_q_values(lfdr):
    lfdr, truth = np.array(lfdr), np.array([0.0, 1, 0, 1, 1, 0])
    found = np.array([lfdr[lfdr <= each].mean() <= 0.1 for each in lfdr])
    with jax.enable_x64(True):
        row = jax.device_get(SCORE(truth, {"mean": truth, "null_probability": lfdr}))
    assert row["fdr"] == pytest.approx(np.sum(found & (truth == 0)) / max(found.sum(), 1))
    assert row["power"] == pytest.approx(np.sum(found & (truth == 1)) / 3)
