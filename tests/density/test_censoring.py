from dataclasses import dataclass
from itertools import product

import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats
from scipy.special import betaln, softmax

import ptjax
from benchmarks.density_censoring import turnbull
from ptjax.density.model import read_model
from ptjax.density.runs import _as_chains
from ptjax.sampling.diagnostics import diagnose

# Right, left and interval censoring, an interval inside one cell, one that says nothing, and
# exact values that some shifts fit far better than others.
LOWER = np.array([0.6, -np.inf, 0.1, 0.1, 0.58, -np.inf, *[0.52] * 6, 0.8])
UPPER = np.array([np.inf, 0.2, 0.7, 0.7, 0.6, np.inf, *[0.52] * 6, 0.8])
STOP, ALPHAS = 0.3, np.array([0.3, 0.5, 1.2, 0.4])


@dataclass(frozen=True)
class SmallPrior(ptjax.OptionalTree):
    """Both hidden states and alphas that vary by level, so that one program tests both."""

    def states(self, depth):
        states = ptjax.OptionalTree(STOP).states(depth)
        states.concentration[:, 0, 0] = 2 * ALPHAS
        return states


def fit_small(lower, upper, scale=1.0, **options):
    data = ptjax.CensoredData(scale * lower, scale * upper)
    options = {"prior": SmallPrior(), "depth": 4, "rounding": 0, **options}
    return ptjax.fit_density(data, base=dist.Uniform(0, scale), **options)


def probability(counts, base, level=0):
    """The probability of a sequence of cells with these counts, from the prior's definition."""
    if base.size == 1 or not base.any():
        return 1.0
    halves = list(zip(np.split(counts, 2, axis=-1), np.split(base, 2), strict=True))
    split = probability(*halves[0], level + 1) * probability(*halves[1], level + 1)
    alpha = np.array([2 * ALPHAS[level] * g.sum() / base.sum() for _, g in halves])
    if alpha.all():
        n = [each.sum(axis=-1) for each, _ in halves]
        split = split * np.exp(betaln(alpha[0] + n[0], alpha[1] + n[1]) - betaln(*alpha))
    return STOP * float(np.count_nonzero(base)) ** -counts.sum(axis=-1) + (1 - STOP) * split


def enumerate_cells(num_cells, shift, lower=LOWER, upper=UPPER):
    """One tree's evidence, E[masses] and E[masses²], summed over every placement of the values."""
    edges, exact = np.linspace(0, 1, num_cells + 1), lower == upper
    hidden = ~exact & (np.isfinite(lower) | np.isfinite(upper))
    overlap = num_cells * np.diff(np.clip(edges, lower[hidden, None], upper[hidden, None]))
    cells = np.array(list(product(*map(np.flatnonzero, overlap))))
    weights = overlap[np.arange(len(overlap)), cells].prod(axis=1) * num_cells ** exact.sum()
    counts = np.eye(16)[cells].sum(axis=1) + np.bincount(
        (num_cells * lower[exact]).astype(int), None, 16
    )
    counts, which = np.unique(counts, axis=0, return_inverse=True)
    weights, base = np.bincount(which.ravel(), weights), np.arange(16) < num_cells

    def total(counts):
        return weights @ probability(np.roll(counts, -shift, axis=-1), np.roll(base, -shift))

    more = np.eye(16)[:num_cells]
    return total(counts), *(total(counts[:, None] + k * more) / total(counts) for k in (1, 2))


@pytest.mark.parametrize(("num_cells", "num_shifts"), [(16, 1), (14, 16)])
def test_posterior_and_evidence_match_exact_enumeration(num_cells, num_shifts):
    fit = fit_small(LOWER, UPPER, shift=num_shifts > 1, num_samples=8000)
    trees = [enumerate_cells(num_cells, shift) for shift in range(num_shifts)]
    evidences, *moments = map(np.array, zip(*trees, strict=True))
    assert abs(fit.log_evidence - np.log(evidences.mean())) < 3 * fit.log_evidence_se < 0.15
    for power, exact in enumerate(moments, start=1):
        runs = (fit.posterior.chains**power).reshape(4, 16, -1, num_cells).mean(axis=2)
        error = np.sqrt(runs.var(axis=0, ddof=1).mean(axis=0) / 64)
        assert (abs(runs.mean(axis=(0, 1)) - exact.mean(axis=0)) < 4 * error).all()
        assert error.max() < 0.002
        if num_shifts > 1:  # The test can tell equal weights on the shifts from posterior ones.
            assert (abs((softmax(np.log(evidences)) - 1 / 16) @ exact) > 10 * error).any()
    assert fit.diagnostics.converged


def test_an_atom_on_the_edge_matches_exact_enumeration():
    # One interval may be on the atom at 0, and one holds everything but the atom.
    lower, upper = np.array([0.1, 0.8, -np.inf]), np.array([0.7, 0.8, 0.2])
    ends = np.r_[lower, 0, np.zeros(12)], np.r_[upper, np.inf, np.zeros(12)]
    fit = fit_small(*ends, shift=False, rounding=None, num_samples=4000)
    terms = np.array(
        [
            enumerate_cells(16, 0, lower[: 3 - k], upper[: 3 - k])[0]
            * np.exp(betaln(12.5 + k, 4.5 - k) - betaln(0.5, 0.5))
            for k in (0, 1)
        ]
    )
    assert abs(fit.log_evidence - np.log(terms.sum())) < 3 * fit.log_evidence_se < 0.15
    error = fit.draws().cdf(0).std() / np.sqrt(fit.diagnostics.ess["atom at 0"])
    assert fit.cdf(0) == pytest.approx(terms @ [12.5, 13.5] / 17 / terms.sum(), abs=4 * error)
    assert fit.draws().survival(-1) == pytest.approx(1)


def test_times_tied_with_an_intervals_end_agree_with_turnbull():
    ends = np.repeat([[4, 6, 2], [4, 6, 6]], [10, 50, 50], axis=1)
    fit = ptjax.fit_density(ptjax.CensoredData(*ends), prior=SmallPrior(), depth=4)
    assert fit.survival(4) == pytest.approx(5 / 6, abs=0.02)
    assert fit.survival(6) < 1 / 111  # Laplace's rule of succession.


@pytest.mark.slow
def test_the_stated_error_of_the_evidence_is_its_spread_over_seeds():
    fits = [fit_small(LOWER, UPPER, shift=False, seed=seed) for seed in range(12)]
    exact = np.log(enumerate_cells(16, 0)[0])
    chi_squared = sum(((each.log_evidence - exact) / each.log_evidence_se) ** 2 for each in fits)
    assert stats.chi2.ppf(0.002, 12) < chi_squared < stats.chi2.isf(0.002, 12)


@pytest.mark.parametrize("width", [1e-3, 1e-14])
def test_a_narrow_interval_has_the_evidence_of_a_value_times_its_width(width):
    x = np.array([0.3, 0.31, 0.9])
    upper = x + np.array([width, 0, 0])
    expected = fit_small(x, x).log_evidence + np.log(upper[0] - x[0])
    assert fit_small(x, upper).log_evidence == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("side", ["right", "left"])
def test_censoring_that_ties_with_rounded_values_agrees_with_kaplan_meier(side):
    rng, ends = np.random.default_rng(0), np.arange(1, 9) / 16
    times, limits = (rng.integers(0, 16, 3000) + 0.5) / 16, rng.choice([3.5, 7.5], 3000) / 16
    times, observed = np.minimum(times, limits), times <= limits
    estimate = stats.ecdf(stats.CensoredData.right_censored(times, ~observed)).sf.evaluate(ends)
    lower, upper = times, np.where(observed, times, np.inf)
    if side == "left":
        lower, upper, ends, estimate = 1 - upper, 1 - lower, 1 - ends, 1 - estimate
    fit = fit_small(lower, upper, rounding=None, shift=False)
    np.testing.assert_allclose(fit.survival(ends), estimate, atol=0.02)
    assert fit.diagnostics.converged


def test_diagnostics_see_slow_and_drifting_runs_but_not_the_gaps_between_trees():
    rng, gaps = np.random.default_rng(0), np.tile(10.0 * np.arange(16), 4)[:, None]
    noise = rng.normal(size=(64, 400))
    slow = signal.lfilter([1], [1, -0.8], noise)[:, 100:]
    cases = {"free": noise, "slow": slow, "drifting": noise + np.linspace(0, 1, 400)}
    cases["mostly tied"] = np.where(abs(noise) > 2, noise, 0)
    found = diagnose({name: _as_chains(gaps + each[:, :300]) for name, each in cases.items()})
    assert found.ess["free"] == pytest.approx(64 * 300, rel=0.1)
    assert found.ess["mostly tied"] == pytest.approx(64 * 300, rel=0.1)
    assert found.ess["slow"] == pytest.approx(64 * 300 * 0.2 / 1.8, rel=0.2)
    assert found.r_hat["drifting"] > 1.01 > found.r_hat["slow"]


def test_chains_that_have_not_converged_say_so():
    with pytest.warns(ptjax.ConvergenceWarning, match="NOT converged"):
        fit = fit_small(LOWER, UPPER, num_samples=20)
    assert fit.draws().masses.shape == (4 * 32, 14)
    assert "NOT converged" in repr(fit)


@pytest.mark.slow
@settings(max_examples=3)
@given(st.permutations(range(LOWER.size)), st.integers(1, LOWER.size - 1), st.integers(-30, 30))
def test_order_batches_and_units_do_not_matter(order, cut, power):
    whole, scale = fit_small(LOWER, UPPER), 2.0**power
    first, second = np.split(order, [cut])
    other = fit_small(LOWER[first], UPPER[first], scale).update(
        ptjax.CensoredData(scale * LOWER[second], scale * UPPER[second])
    )
    assert whole.masses.sum() == pytest.approx(1)
    np.testing.assert_allclose(other.masses, whole.masses)
    assert other.log_evidence + 7 * np.log(scale) == pytest.approx(whole.log_evidence)


@pytest.fixture(scope="module")
def lifetimes():
    """Two kinds of failure, which no simple base fits, in a study that stops at 3."""
    rng = np.random.default_rng(0)
    times = np.where(rng.random(6000) < 0.3, rng.gamma(20, 0.03, 6000), 3 * rng.weibull(3, 6000))
    ends = np.minimum(rng.exponential(12, 6000), 3)
    times, observed = np.minimum(times, ends), times <= ends
    events = ptjax.fit_density(times[observed], support=(0, None))
    return times, observed, events.update(ptjax.CensoredData(times[~observed], np.inf))


def test_approaches_kaplan_meier(lifetimes):
    times, observed, fit = lifetimes
    grid = np.linspace(0.05, 2.99, 60)
    estimate = stats.ecdf(stats.CensoredData.right_censored(times, ~observed)).sf.evaluate(grid)
    assert fit.diagnostics.converged
    assert abs(fit.survival(grid) - estimate).max() < 0.007  # One standard error.
    assert fit.draws().survival(1.5).std() == pytest.approx(np.sqrt(0.62 * 0.38 / 5600), rel=0.2)


def test_nothing_is_claimed_past_the_last_censoring_time(lifetimes):
    fit = lifetimes[-1]
    upper = fit.summary()["upper"]
    assert fit.observed_range == pytest.approx((0, 3), abs=1e-4)
    assert np.isinf(upper[["mean", "sd", "95% quantile"]]).all()
    assert upper["50% quantile"] < 3


def test_a_later_censored_batch_lowers_the_default_depth_as_a_first_one_would(lifetimes):
    assert lifetimes[-1].model.depth == 8
    for prior in (ptjax.AdaptiveTree(), ptjax.OptionalTree(), ptjax.PlainTree()):
        stated, default = (read_model(prior, dist.Uniform(0, 2), d, None) for d in (8, None))
        lowered = default.for_censored_data()
        np.testing.assert_equal(lowered.states, stated.states)
        np.testing.assert_allclose(lowered.cells.edges, stated.cells.edges)
        np.testing.assert_allclose(lowered.base_masses, stated.base_masses)


def test_a_censored_fit_is_saved(lifetimes, tmp_path):
    lifetimes[-1].save(tmp_path / "fit.npz")
    loaded = ptjax.load(tmp_path / "fit.npz")
    assert repr(loaded) == repr(lifetimes[-1])
    assert "standard error" in repr(loaded)
    assert loaded.diagnostics == lifetimes[-1].diagnostics
    assert loaded.summary().equals(lifetimes[-1].summary())


def test_turnbull_baseline_matches_a_case_solved_by_hand():
    # Innermost intervals (0, 1] and (2, 3] hold one value and two; the last row covers both.
    ends, survival = turnbull(np.array([0, 2, 2, 0]), np.array([1, 3, 3, 3]))
    np.testing.assert_allclose(np.interp([1, 2, 3], ends, survival), [2 / 3, 2 / 3, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ptjax.CensoredData([1, 3], [2, 2]), "upper is 2 in row 1"),
        (lambda: ptjax.CensoredData([1, np.nan], 2), "lower is nan in row 1"),
        (lambda: ptjax.CensoredData([1, 2], [3, 4, 5]), "lower has shape"),
        (lambda: ptjax.CensoredData.from_events([1, 2], [1, 2]), "observed is 2 in row 1"),
        (lambda: fit([1, -3], [2, -1], support=(0, 5)), "upper is -1 in row 1"),
        (lambda: fit([1, 2], [2, 3], weights=[1, 0.5]), "weights is 0.5 in row 1"),
        (lambda: fit([1, 2], [2, 3], weights=[1, 1e9]), "limit is 100,000"),
        (lambda: fit([1, 2, 3], np.inf), "censored on the same side"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ptjax.InputError, match=message):
        make()


def fit(lower, upper, **options):
    return ptjax.fit_density(ptjax.CensoredData(lower, upper), **options)
