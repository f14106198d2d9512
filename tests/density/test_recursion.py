from itertools import product

import jax
import mpmath
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import betaln, logsumexp

import ptjax
from ptjax.tree.gamma_ratios import log_split_factor
from tests.density.oracles import log_marginal

UNIFORM = dist.Uniform(0, 1)
POINTS = np.r_[np.linspace(0.05, 0.45, 24), np.linspace(0.6, 0.95, 16)]


def test_optional_tree_matches_the_r_package_ptt():
    fit = ptjax.fit_density(POINTS, prior=ptjax.OptionalTree(), base=UNIFORM, depth=4, shift=False)
    assert fit.log_evidence == pytest.approx(-0.615273788963, abs=1e-9)
    assert np.log(fit.root_states[-1]) == pytest.approx(-0.077873391597, abs=1e-9)
    assert fit.pdf(0.1) == pytest.approx(1.014646707470, abs=1e-9)


def test_evidence_is_the_product_of_sequential_predictive_densities():
    x = np.random.default_rng(0).beta(2, 8, 25)
    fit = ptjax.fit_density(x[:1], base=UNIFORM, shift=False)
    total = 0.0  # The first point's density is the base's.
    for point in x[1:]:
        total, fit = total + fit.log_pdf(point), fit.update(point)
    assert fit.log_evidence == pytest.approx(total, abs=1e-9)
    assert abs(total) > 5


def enumerate_states(states, base, counts):
    """The log Bayes factor and mean masses of a depth-2 tree, by summing over all states."""
    pairs = [(base.reshape(2, 2).sum(1), counts.reshape(2, 2).sum(1))]
    pairs += zip(base.reshape(2, 2), counts.reshape(2, 2), strict=True)
    terms, means = [], []
    for chosen in product(range(states.transition.shape[1]), repeat=3):
        weight = (
            states.transition[0, 0, chosen[0]] * states.transition[1, chosen[0], chosen[1:]].prod()
        )
        if weight == 0:
            continue
        term, mean = np.log(weight), []
        for level, state, (mass, n) in zip((0, 1, 1), chosen, pairs, strict=True):
            nu, share = states.concentration[level, state, 0], mass / mass.sum()
            if np.isfinite(nu):
                term += betaln(*(nu * share + n)) - betaln(*(nu * share)) - n @ np.log(share)
                share = (nu * share + n) / (nu + n.sum())
            mean.append(share)
        terms.append(term)
        means.append((mean[0][:, None] * mean[1:]).ravel())
    return logsumexp(terms), np.exp(terms - logsumexp(terms)) @ means


@pytest.mark.parametrize(
    ("prior", "scale"),
    [(ptjax.AdaptiveTree(free_levels=0), 1), (ptjax.AdaptiveTree(free_levels=1), 1e4)],
)
def test_all_shifts_match_enumeration(prior, scale, precision):
    states, base = prior.states(2), np.array([0.1, 0.4, 0.3, 0.2])
    counts, weights = scale * np.array([7.0, 0, 2.5, 4]), np.array([0.4, 0.3, 0.2, 0.1])
    result = ptjax.shifted_posterior(states, base, counts, weights)
    exact = [enumerate_states(states, np.roll(base, -s), np.roll(counts, -s)) for s in range(4)]
    masses = sum(
        w * np.roll(each[1], s) for s, (w, each) in enumerate(zip(weights, exact, strict=True))
    )
    tolerance = 1e-9 if precision == "float64" else 1e-3
    assert result.masses.dtype == precision
    np.testing.assert_allclose(result.log_bayes_factors, [e[0] for e in exact], rtol=tolerance)
    np.testing.assert_allclose(result.masses, masses, atol=tolerance)


def test_a_learned_concentration_survives_subtrees_that_disagree(x64):
    # Each c but the smallest underflows in the left subtree, and the root favours the largest.
    states, base = ptjax.PlainTree().states(2), np.full(4, 0.25)
    # Ten of the 13, as many as an adaptive tree has, so that its compiled program serves.
    kept = np.r_[0:4, 7:13]
    states = type(states)(states.concentration[:, kept], states.transition[:, kept][..., kept])
    counts = np.array([1e6, 0, 5e5, 5e5])
    result = ptjax.shifted_posterior(states, base, counts, np.eye(4)[0])
    log_bayes_factor, masses = enumerate_states(states, base, counts)
    assert np.asarray(result.log_bayes_factors)[0] == pytest.approx(log_bayes_factor, rel=1e-10)
    np.testing.assert_allclose(result.masses, masses, atol=1e-9)


@given(st.floats(-6, 12), st.floats(1e-9, 0.999), st.integers(0, 10**6), st.integers(0, 50))
def test_split_factor_matches_high_precision(log_nu, share, left, right):
    with mpmath.workdps(60), jax.enable_x64(True):
        nu, g = mpmath.mpf(10**log_nu), mpmath.mpf(share)
        exact = mpmath.log(
            mpmath.beta(nu * g + left, nu * (1 - g) + right)
            / mpmath.beta(nu * g, nu * (1 - g))
            / (g**left * (1 - g) ** right)
        )
        value = jax.jit(log_split_factor)(np.array(10**log_nu), (share, 1 - share), (left, right))
    assert float(value) == pytest.approx(float(exact), abs=1e-10 + 3e-14 * left, rel=1e-12)


def test_a_polya_tree_as_prior_gives_its_conjugate_posterior():
    cuts = np.linspace(0, 0.7, 17)[1:-1].round(2)
    x = np.r_[0, cuts[::2], 0.31, 0.7]  # On cut points and on both ends, which float32 moves.
    fit = ptjax.fit_density(x, prior=ptjax.PolyaTree(dist.Uniform(0, 0.7), cut_points=cuts))
    edges = np.r_[0, cuts, 0.7]
    counts, widths = np.histogram(x, edges)[0], np.diff(edges)
    np.testing.assert_array_equal(fit.posterior.counts, counts)
    log_cells = log_marginal(counts, widths)
    masses = [np.exp(log_marginal(counts + one, widths) - log_cells) for one in np.eye(16)]
    np.testing.assert_allclose(fit.masses, masses, rtol=1e-5)
    assert fit.log_evidence == pytest.approx(log_cells - counts @ np.log(widths), abs=1e-4)
