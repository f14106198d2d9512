from itertools import product

import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.diagnostics import effective_sample_size
from scipy import stats
from scipy.special import betaln

import ptjax
from benchmarks.density_censoring import turnbull

LOWER = np.array([0.3, -np.inf, 0.1, 0.55, 0.25, 0.8])
UPPER = np.array([np.inf, 0.2, 0.7, 0.6, 1.0, 0.8])


def enumerate_cells(stop_probability, alphas):
    """E[masses] and E[masses²] at depth 3 on [0, 1], summed over every placement of the values."""
    edges = np.linspace(0, 1, 9)
    overlap = np.diff(np.clip(edges, LOWER[:, None], UPPER[:, None]))
    overlap[-1, 6] = 1  # The exact value.

    def evidence(counts, level=0):
        """The probability of a sequence of cells with these counts."""
        if level == 3:
            return 1.0
        left, right = np.split(counts, 2, axis=-1)
        alpha = alphas[level]
        split = np.exp(betaln(alpha + left.sum(-1), alpha + right.sum(-1)) - betaln(alpha, alpha))
        split = split * evidence(left, level + 1) * evidence(right, level + 1)
        stopped = float(counts.shape[-1]) ** -counts.sum(-1)
        return stop_probability * stopped + (1 - stop_probability) * split

    cells = np.array(list(product(*map(np.flatnonzero, overlap))))
    weights, counts = overlap[np.arange(6), cells].prod(axis=1), np.eye(8)[cells].sum(axis=1)
    total = weights @ evidence(counts)
    return [weights @ evidence(counts[:, None] + k * np.eye(8)) / total for k in (1, 2)]


@pytest.mark.parametrize(
    ("prior", "stop_probability", "alphas"),
    [(ptjax.PlainTree(0.3), 0, (0.3, 1.2, 2.7)), (ptjax.OptionalTree(0.3), 0.3, (0.5,) * 3)],
)
def test_matches_exact_enumeration(prior, stop_probability, alphas):
    options = {"base": dist.Uniform(0, 1), "depth": 3, "shift": False, "num_samples": 10_000}
    fit = ptjax.fit_density(ptjax.CensoredData(LOWER, UPPER), prior=prior, **options)
    for power, exact in enumerate(enumerate_cells(stop_probability, alphas), start=1):
        draws = fit.posterior.chains**power
        error = draws.std(axis=(0, 1)) / np.sqrt(effective_sample_size(draws))
        assert (abs(draws.mean(axis=(0, 1)) - exact) < 4 * error).all()
        assert error.max() < 0.002


@pytest.fixture(scope="module")
def lifetimes():
    """Two kinds of failure, which no simple base fits, in a study that stops at 3."""
    rng = np.random.default_rng(0)
    times = np.where(rng.random(6000) < 0.3, rng.gamma(20, 0.03, 6000), 3 * rng.weibull(3, 6000))
    ends = np.minimum(rng.exponential(12, 6000), 3)
    times, observed = np.minimum(times, ends), times <= ends
    data = ptjax.CensoredData.from_events(times, observed)
    return times, observed, ptjax.fit_density(data, support=(0, None))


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
    assert fit.log_evidence is None


def test_a_censored_fit_is_saved(lifetimes, tmp_path):
    lifetimes[-1].save(tmp_path / "fit.npz")
    loaded = ptjax.load(tmp_path / "fit.npz")
    assert repr(loaded) == repr(lifetimes[-1])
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
        (lambda: fit([1, 2], [2, 3], weights=[1, 1e9]), "limit is 1,000,000"),
        (lambda: fit([1, 2, 3], np.inf), "censored on the same side"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ptjax.InputError, match=message):
        make()


def fit(lower, upper, **options):
    return ptjax.fit_density(ptjax.CensoredData(lower, upper), **options)
