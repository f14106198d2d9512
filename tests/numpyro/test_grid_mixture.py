"""Summed-out effects against brute-force quadrature in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from scipy import special, stats

import ptjax
from ptjax.numpyro import GridMixture, polya_tree
from ptjax.numpyro.groups import each_at_its_own

TREE = ptjax.PolyaTree(dist.Normal(0.0, 1.0), depth=2)
ARMS = np.array([0, 1], np.float32)


@pytest.fixture(autouse=True)
def numpyros_broadcasting():
    with jax.numpy_rank_promotion("allow"):
        yield


@pytest.fixture(scope="module")
def measure():
    return handlers.substitute(polya_tree, {"P": np.array([0.8, -1, 0.4], np.float32)})("P", TREE)


def brute_force(measure, log_likelihood, centres):
    """Points that close in on each group's centre, and their log terms, (points, groups)."""
    steps = np.sinh(np.linspace(-14, 14, 6001))[:, None] * 1e-4 + centres
    cuts = special.ndtri([0.25, 0.5, 0.75])
    edges = np.sort(np.vstack([steps, np.tile(cuts[:, None], len(centres))]), axis=0)
    points = (edges[1:] + edges[:-1]) / 2
    heights = 4 * np.asarray(measure.masses, float)[np.searchsorted(cuts, points)]
    log_prior = np.log(heights * np.diff(edges, axis=0)) - points**2 / 2 - np.log(2 * np.pi) / 2
    return points, log_likelihood(points[..., None]).sum(axis=-1) + log_prior


@jax.jit
def clinics(slope, measure, trials, cured):
    def total(slope):
        def outcomes(effect):
            return dist.Binomial(trials, logits=2 * effect + slope * ARMS).to_event(1)

        return GridMixture(measure, outcomes).log_prob(cured).sum()

    return jax.value_and_grad(total)(slope)


@pytest.mark.parametrize(("log_odds", "trials"), [(0, 10), (-6, 10_000), (0, 100_000), (-13, 1e6)])
def test_the_mixed_models_slope_has_the_right_likelihood(measure, log_odds, trials):
    rng = np.random.default_rng(0)
    intercepts = rng.normal(log_odds, 0.5, 20)
    cured = rng.binomial(int(trials), special.expit(intercepts[:, None] + 0.2 * ARMS))

    def exact(slope):
        def log_likelihood(effects):
            logits = 2 * effects + slope * ARMS.astype(float)
            return cured * logits - trials * np.logaddexp(0, logits)

        log_terms = brute_force(measure, log_likelihood, intercepts / 2)[1]
        return special.logsumexp(log_terms, axis=0).sum()

    # The peak and width of a parabola through the slope's log likelihood.
    step = np.sqrt(2 / np.minimum(cured, trials - cured).sum() * 2)
    low, middle, high = (exact(0.2 + way * step) for way in (-1, 0, 1))
    sd = step / np.sqrt(2 * middle - low - high)
    peak = 0.2 + (high - low) / (2 * step) * sd**2
    values, gradients = np.transpose(
        [clinics(0.2 + way * step, measure, float(trials), cured) for way in (-1, 0, 1)]
    )
    found_sd = np.sqrt(2 * step / (gradients[0] - gradients[2]))
    assert found_sd == pytest.approx(sd, rel=0.01)
    assert abs(0.2 + gradients.dot([1, 4, 1]) / 6 * found_sd**2 - peak) < 0.02 * sd
    # NumPyro's own float32 terms are as large as the trials, and there are 40 of them.
    rounding = 4 * np.sqrt(40) * trials * np.log(trials) * np.finfo(np.float32).eps
    assert values[2] - values[0] == pytest.approx(high - low, abs=0.01 + rounding)


def test_each_group_is_found_whatever_its_place_width_and_shape(measure):
    centres = np.array([0.3, 0.6745, -2, 40, -9, 1.1, 0.2], np.float32)
    scales = np.array([2, 1e-3, 1e-4, 0.01, 0.3, 0.01, 1e-9], np.float32)[:, None]
    df = np.array([1, 1, 3, 1000, 30, 1000, 1000], np.float32)[:, None]
    y = centres[:, None] + scales * np.array([-1, 0, 9], np.float32)

    @jax.jit
    def evaluate(y):
        groups = GridMixture(
            measure, lambda a: dist.StudentT(df, a, scales).expand((7, 3)).to_event(1)
        )
        points, probabilities = groups.effect_posterior(y)
        means = jnp.sum(points * probabilities, axis=1)
        sds = jnp.sqrt(jnp.sum((points - means[:, None]) ** 2 * probabilities, axis=1))
        return groups.log_prob(y), means, sds, groups.effect_probabilities(y) @ groups.points

    log_prob, means, sds, on_grid = jax.device_get(evaluate(y))
    points, log_terms = brute_force(measure, lambda a: stats.t.logpdf(y, df, a, scales), centres)
    weights = special.softmax(log_terms, axis=0)
    mean = np.sum(weights * points, axis=0)
    sd = np.sqrt(np.sum(weights * (points - mean) ** 2, axis=0))
    np.testing.assert_allclose(log_prob[:6], special.logsumexp(log_terms, axis=0)[:6], atol=5e-3)
    assert np.all((np.abs([means, on_grid] - mean) < 0.02 * sd)[:, :6])
    np.testing.assert_allclose(sds[:6], sd[:6], rtol=0.02)
    # The last is narrower than float32's steps.
    assert np.isnan(log_prob[6])


def test_draws_follow_the_probabilities(measure):
    outcomes = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    x = np.array([[0, 1], [-3, 2]], np.float32)
    groups = GridMixture(measure, lambda a: dist.Bernoulli(logits=2 * a + x).to_event(1))
    draws = np.asarray(jax.jit(lambda key: groups.sample(key, (40_000,)))(jax.random.key(0)))
    for group in range(2):
        log_terms = brute_force(
            measure,
            lambda a, g=group: stats.bernoulli.logpmf(outcomes, special.expit(2 * a + x[g])),
            np.zeros(4),
        )[1]
        expected = 40_000 * np.exp(special.logsumexp(log_terms, axis=0))
        counts = np.bincount(draws[:, group] @ [2, 1])
        assert stats.chisquare(counts, expected, sum_check=False).pvalue > 1e-3


X = np.arange(9, dtype=np.float32).reshape(3, 3)


@pytest.mark.parametrize(
    "mean",
    [
        lambda a: a + X,
        lambda a: (a + X[:, 0])[..., None] * X[0],
        lambda a: (a + X[:, 0])[:, None] * X[0],
        lambda a: jnp.cumsum(a * X, axis=1),
        lambda a: jnp.zeros((3, 3)).at[:, 0].add(a),
    ],
)
def test_a_likelihood_written_for_one_effect_gives_each_group_its_own(mean):
    def likelihood(effect):
        return dist.Normal(mean(effect), 1.0, validate_args=False).to_event(1)

    effects = np.array([1, -2, 5], np.float32)
    function = each_at_its_own(likelihood, likelihood(effects[0]), (3,), lambda d: d.mean)
    expected = [mean(effect)[group] for group, effect in enumerate(effects)]
    np.testing.assert_array_equal(jax.jit(function)(effects), expected)
