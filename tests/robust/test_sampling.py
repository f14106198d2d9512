"""The sampler of the constrained tree, against rejection, exact laws and its own errors."""

import numpy as np
import pytest
from scipy.special import gammaln

import ptjax
from benchmarks.robust_accuracy import SET, figures
from benchmarks.robust_bounds import ALPHA, EDGES, comb

OPEN = [-np.inf, 0.5, 1, 2, np.inf]


@pytest.mark.parametrize(
    ("edges", "alpha", "shape", "mode"),
    [
        (EDGES, ALPHA, "nonincreasing", None),
        ([0, 1, 2, 3, 4], ALPHA, "nondecreasing", None),
        (EDGES, ALPHA / 4, "unimodal", 0.5),
        (OPEN, ALPHA / 4, "unimodal", 0.1),
        (EDGES, ALPHA / 40, "unimodal", None),  # Small alphas, which need annealing.
    ],
)
def test_importance_sampling_agrees_with_rejection(edges, alpha, shape, mode):
    first, second = (
        np.array(
            figures(
                ptjax.robust_bounds(
                    comb(edges, alpha), SET, shape, mode=mode, sampler=sampler, num_samples=count
                )
            )
        )
        for sampler, count in (("rejection", 100_000), ("importance", 10_000))
    )
    assert np.all(np.abs(first[0] - second[0]) < 4 * np.hypot(first[1], second[1]) + 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["rejection", "importance"])
def test_errors_match_the_spread_over_seeds(example, sampler):
    options, seeds = {"sampler": sampler, "num_samples": 1000}, range(60)
    runs = [ptjax.robust_bounds(example, SET, "nonincreasing", seed=i, **options) for i in seeds]
    values, errors = np.array([figures(run) for run in runs]).swapaxes(0, 1)
    ratios = values.std(axis=0, ddof=1) / np.sqrt(np.mean(errors**2, axis=0))
    np.testing.assert_allclose(ratios, 1, atol=3.5 / np.sqrt(2 * len(seeds)))


@pytest.fixture(scope="module")
def exchangeable():
    """A comb of 64 equal cells whose masses are uniform on the simplex."""
    return comb(np.arange(65), [(1, 63 - i) for i in range(63)])


# Sorted uniform spacings have these means (Rényi).
SORTED_MEANS = np.cumsum(1 / np.arange(64, 0, -1))[::-1] / 64


@pytest.mark.slow
def test_64_monotone_cells(exchangeable):
    bounds = ptjax.robust_bounds(exchangeable, ptjax.Mean(), "nonincreasing", num_samples=5000)
    assert bounds.sampler == "importance"
    error = bounds.log_shape_probability_se
    assert error < 0.01
    assert bounds.log_shape_probability == pytest.approx(-gammaln(65), abs=4 * error)
    exact = SORTED_MEANS @ (np.arange(64) + 0.5)
    assert bounds.upper == pytest.approx(exact, abs=4 * bounds.upper_se)
    assert exact - 0.1 < bounds.lower < bounds.upper
    assert "exp(-205.1" in str(bounds)


def test_sampled_masses_have_the_shape_and_the_law(exchangeable):
    masses = ptjax.sample_masses(exchangeable, "nonincreasing", num_samples=2000)
    assert np.all(np.diff(masses) <= 0)
    np.testing.assert_allclose(masses.sum(axis=1), 1)
    errors = masses.std(axis=0) / np.sqrt(len(masses))
    assert np.all(np.abs(masses.mean(axis=0) - SORTED_MEANS) < 4.5 * errors)
