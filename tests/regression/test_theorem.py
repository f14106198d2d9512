"""Draws against Theorem 4 integrated on a grid, and against Diaconis and Freedman's formula."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import ptjax

DEPTH = 8
Y = np.array([-1.5, -1.5, -1.5, -1.5, -1.5, -0.25, 0.5, 1.0, 1.0, 2.25])


def log_sequential(cells, alphas):
    """Σᵢ log P(row i's cell | earlier rows), one row at a time, for `cells` (..., rows).

    alphas[m - 1] is the alpha of every branch at level m.
    """
    total, depth = 0, len(alphas)
    for i, level in itertools.product(range(cells.shape[-1]), range(1, depth + 1)):
        child = cells >> (depth - level)
        same, siblings = (np.sum(x[..., :i] == x[..., i, None], -1) for x in (child, child >> 1))
        total += np.log((alphas[level - 1] + same) / (2 * alphas[level - 1] + siblings))
    return total


def assert_draws_follow(draws, ess, grid, density):
    """The draws' CDF at nine deciles, within 4.5 Monte Carlo errors. `grid` holds midpoints."""
    cdf = np.cumsum(density) / np.sum(density)
    index = np.searchsorted(cdf, np.linspace(0.1, 0.9, 9))
    found = np.mean(draws.reshape(-1, 1) <= grid[index] + (grid[1] - grid[0]) / 2, axis=0)
    assert np.all(np.abs(found - cdf[index]) < 4.5 * np.sqrt(cdf[index] * (1 - cdf[index]) / ess))


def location_fit(tree):
    return ptjax.regress("y ~ 1", {"y": Y}, errors=tree, median_zero=False, num_samples=1500)


def log_location_prior(fit, theta):
    return stats.norm(Y.mean(), 1 / abs(fit.model.prior.whitening.item())).logpdf(theta)


def test_one_coefficient(tmp_path):
    tree = ptjax.PolyaTree(dist.Normal(0.0, 2.0), DEPTH, 0.5)
    fit, theta, base = location_fit(tree), np.linspace(-6, 6, 12_001) + 1e-4, stats.norm(0, 2)
    residuals = Y - theta[:, None]
    cells = (base.cdf(residuals) * 2**DEPTH).astype(int)
    exact = log_sequential(cells, 0.5 * np.arange(1, DEPTH + 1) ** 2)
    exact += base.logpdf(residuals).sum(axis=1) + log_location_prior(fit, theta)
    density = np.exp(exact - exact.max())
    assert_draws_follow(fit.coefficients, fit.diagnostics.min_ess, theta, density)

    fit.save(tmp_path / "fit.npz")
    difference = ptjax.load(tmp_path / "fit.npz").log_posterior(theta[::50, None]) - exact[::50]
    assert np.ptp(difference) < 1e-4


@pytest.mark.slow
def test_a_dirichlet_process_gives_the_product_over_distinct_values():
    cuts = np.linspace(-8, 8, 2**DEPTH - 1)
    tree = ptjax.PolyaTree(
        dist.Normal(0.0, 2.0), schedule=ptjax.DirichletProcess(), cut_points=cuts
    )
    fit, theta = location_fit(tree), np.linspace(-6, 6, 4001)

    def formula(values):
        logs = stats.norm(0, 2).logpdf(values - theta[:, None]).sum(axis=1)
        return np.exp(logs + log_location_prior(fit, theta))

    assert_draws_follow(fit.coefficients, fit.diagnostics.min_ess, theta, formula(np.unique(Y)))
    with pytest.raises(AssertionError):
        assert_draws_follow(fit.coefficients, fit.diagnostics.min_ess, theta, formula(Y))


def growth(x, beta):
    return jnp.exp(beta["rate"] * x)


def widening_tree(beta):
    cuts = beta["width"] * stats.logistic.ppf([0.25, 0.5, 0.75])
    return ptjax.PolyaTree(dist.Logistic(0.0, beta["width"]), concentration=0.1, cut_points=cuts)


@pytest.mark.slow
def test_two_coefficients_with_censoring_and_a_tree_that_depends_on_them(tmp_path):
    x = np.linspace(-1, 1, 9)
    lower = np.array([1.4, 0.1, 1.7, 1.8, 0.3, 2.1, 0.9, 1.2, 1.5])
    upper = np.r_[lower[:-2], 2.6, np.inf]
    prior = {"rate": dist.Normal(0.0, 0.7), "width": dist.Uniform(0.2, 1.5)}
    y = ptjax.CensoredData(lower, upper)
    fit = ptjax.regress_nonlinear(growth, x, y, prior, errors=widening_tree, num_samples=1500)

    rates, widths = (np.arange(240) + 0.5) / 40 - 3, 0.2 + 1.3 * (np.arange(120) + 0.5) / 120
    fitted, scale = np.exp(rates[:, None, None] * x), widths[None, :, None]
    start, stop = (stats.logistic.cdf((end - fitted) / scale) for end in (lower, upper))
    seen = stats.logistic.pdf(lower - fitted, scale=scale)[..., :-2].prod(axis=-1)
    cells, total = np.minimum(4 * start, 3).astype(int), 0
    for pair in itertools.product(range(4), repeat=2):
        cells[..., -2:] = pair
        inside = [np.clip(4 * end[..., -2:] - pair, 0, 1) for end in (start, stop)]
        # An endless alpha at the root is the median held at zero.
        total += np.exp(log_sequential(cells, [1e12, 0.4])) * (inside[1] - inside[0]).prod(axis=-1)
    density = total * seen * stats.norm(0, 0.7).pdf(rates)[:, None]
    ess = fit.diagnostics.ess
    assert_draws_follow(fit.coefficients[..., 0], ess["rate"], rates, density.sum(axis=1))
    assert_draws_follow(fit.coefficients[..., 1], ess["width"], widths, density.sum(axis=0))

    fit.save(tmp_path / "fit.npz")
    bare = ptjax.load(tmp_path / "fit.npz")
    assert bare.summary().equals(fit.summary())
    with pytest.raises(ptjax.InputError, match="function="):
        bare.fitted_values()
    whole = ptjax.load(tmp_path / "fit.npz", function=growth, errors=widening_tree, prior=prior)
    np.testing.assert_allclose(whole.thinned(200).error_cdf([0.0]), 0.5, atol=1e-6)
