import jax
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from scipy import integrate, special, stats

import ptjax
from ptjax.numpyro import GridMixture, SummedOut, polya_tree

SPLITS = np.array([0.8, -1.0, 0.4], np.float32)


def population(tree):
    return handlers.substitute(polya_tree, {"P": SPLITS})("P", tree)


def test_normal_units_match_quadrature_in_value_and_slope():
    y, errors = np.array([0.3, -9, 2, np.nan, 1]), np.array([0.01, 1, 5, 1, np.inf])
    data = ptjax.NormalData(y, errors, frequencies=[1, 1, 3, 1, 1])

    def ours(point):
        measure = population(ptjax.PolyaTree(dist.Normal(0.5, point[0]), depth=2))
        log_prob = SummedOut(measure, data, shift=point[1]).log_prob(y)
        return log_prob.sum(), (log_prob, measure.masses)

    point = np.array([2, 0.25], np.float32)
    gradient, (log_prob, masses) = jax.jit(jax.grad(ours, has_aux=True))(point)

    def exact(point):
        base, logs = stats.norm(0.5, point[0]), np.zeros(5)
        edges = base.ppf(np.linspace(0, 1, 5))
        for row in range(3):
            noise = stats.norm(y[row] - point[1], errors[row])
            ends = edges.clip(*(noise.mean() + 10 * errors[row] * np.array([-1, 1])))
            grid = np.linspace(ends[:-1], ends[1:], 2001)
            logs[row] = np.log(
                4 * integrate.simpson(base.pdf(grid) * noise.pdf(grid), x=grid, axis=0) @ masses_64
            )
        return logs * data.frequencies

    masses_64 = np.asarray(masses, float)
    np.testing.assert_allclose(log_prob, exact(point), rtol=1e-5)
    slopes = [(exact(point + step) - exact(point - step)).sum() / 2e-4 for step in 1e-4 * np.eye(2)]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-4)


def test_binomial_units_have_the_exact_distribution_over_outcomes():
    measure = population(ptjax.PolyaTree(dist.Uniform(0.0, 1.0), depth=2))
    units = SummedOut(measure, ptjax.BinomialData([1, 0, np.nan], [5, 2, 4]))
    outcomes = np.array([0, 1, 2, 3, 4, 5, -1, 0.5])[:, None]
    found = np.exp(units.log_prob(outcomes))
    for row, trials in enumerate((5, 2)):
        k = np.arange(trials + 1)[:, None]
        cells = np.diff(special.betainc(k + 1, trials - k + 1, np.linspace(0, 1, 5)))
        pmf = 4 * cells @ np.asarray(measure.masses) / (trials + 1)
        np.testing.assert_allclose(found[:, row], np.pad(pmf, (0, 7 - trials)), rtol=1e-5)
    np.testing.assert_allclose(found[:, 2], 1, rtol=1e-6)

    traced = jax.jit(lambda units, value: units.log_prob(value))(units, np.array([1, 1, 0]))
    np.testing.assert_allclose(np.exp(traced), [found[1, 0], np.nan, 1], rtol=1e-6)


def test_a_grid_mixture_approaches_the_integral_and_draws_from_its_own_probabilities():
    measure = population(ptjax.PolyaTree(dist.Normal(0.0, 1.0), depth=2))
    outcomes, x = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0.0, 1.0], np.float32)

    @jax.jit
    def evaluate(key):
        groups = GridMixture(measure, lambda a: dist.Bernoulli(logits=2 * a + x).to_event(1), 32)
        means = groups.effect_probabilities(outcomes) @ groups.points
        return groups.log_prob(outcomes), means, groups.sample(key, (4000,))

    with jax.numpy_rank_promotion("allow"):
        log_prob, means, draws = jax.device_get(evaluate(jax.random.key(0)))
    effects = special.ndtri((np.arange(40_000) + 0.5) / 40_000)
    joint = stats.bernoulli.pmf(outcomes[:, None], special.expit(2 * effects[:, None] + x)).prod(2)
    joint *= np.repeat(np.asarray(measure.masses) / 10_000, 10_000)
    np.testing.assert_allclose(np.exp(log_prob), joint.sum(axis=1), atol=1e-4)
    np.testing.assert_allclose(means, joint @ effects / joint.sum(axis=1), atol=5e-3)
    counts = np.bincount(draws @ [2, 1])
    assert stats.chisquare(counts, 4000 * np.exp(log_prob), sum_check=False).pvalue > 1e-3
