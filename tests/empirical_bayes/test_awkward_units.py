"""Tables that break other tools, under default settings. Most share one compiled shape."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ptjax

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(11)
THETA = RNG.normal(0, 1, 100)
X = THETA + RNG.normal(0, 1, 100)
VALUES = ["mean", "sd", "lower", "upper"]


@pytest.fixture(scope="module")
def clean():
    return ptjax.shrink(ptjax.NormalData(X, 1))


def with_row(estimate, error):
    return ptjax.shrink(ptjax.NormalData([*X, estimate], [*np.ones(100), error]))


def test_a_standard_error_of_zero_is_an_exact_observation(clean):
    fit = with_row(6.0, 0)
    np.testing.assert_allclose(fit.summary().iloc[-1][VALUES], [6, 0, 6, 6], atol=1e-12)
    assert 1 - fit.population_cdf([5.0]).mean() > 3 * (1 - clean.population_cdf([5.0]).mean())


@pytest.mark.parametrize(
    ("estimate", "error"), [(3.0, np.inf), (np.nan, 1), (3.0, np.nan), (None, 1)]
)
def test_a_row_that_says_nothing_gets_the_predictive_and_moves_nobody(clean, estimate, error):
    fit = with_row(estimate, error)
    table = fit.summary()
    pd.testing.assert_frame_equal(table[:100], clean.summary())
    ends = clean.population_cdf(table.iloc[-1][["lower", "upper"]]).mean(axis=(0, 1))
    np.testing.assert_allclose(ends, [0.05, 0.95], atol=1e-4)
    assert ("missing value: 1" in repr(fit)) == (error != np.inf)


@pytest.mark.slow
@pytest.mark.parametrize("make", [ptjax.BinomialData, ptjax.PoissonData])
def test_counts_that_say_nothing(make):
    table = ptjax.shrink(
        make(pd.Series([2, 5, 9, 0, None], dtype="Int64"), [10, 10, 10, 0, 10])
    ).summary()
    pd.testing.assert_frame_equal(table[:3], ptjax.shrink(make([2, 5, 9], 10)).summary())
    np.testing.assert_allclose(table.iloc[3], table.iloc[4], rtol=1e-12)
    assert table["sd"][3] > table["sd"][:3].max()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ptjax.BinomialData([1, -1], 5), "successes is -1 in row 1"),
        (lambda: ptjax.PoissonData([1.5, 2.5]), "counts is 1.5 in row 0"),
        (lambda: ptjax.BinomialData([1, 6], 5), "successes is 6 in row 1"),
        (lambda: ptjax.NormalData([1, 2], [1, -0.5]), "std_errors is -0.5 in row 1"),
        (lambda: ptjax.NormalData([1, np.inf], 1), "estimates is inf in row 1"),
        (lambda: ptjax.PoissonData([0, 2], 0), "counts is 2 in row 1"),
        (lambda: ptjax.PoissonData([0, 2], truncation=(1, 100)), "counts is 0 in row 0"),
        (lambda: ptjax.StudentTData([1], 1, 0), "df is 0 in row 0"),
        (lambda: ptjax.NormalData([1, 2], [1, 2, 3]), "2 rows but std_errors has 3"),
        (lambda: ptjax.NormalData([], 1), "no rows"),
        (lambda: ptjax.NormalData(["a"], 1), "must hold numbers"),
        (lambda: ptjax.NormalData([1], 1, frequencies=0.5), "frequencies is 0.5"),
        (lambda: ptjax.shrink([1, 2]), "wrap it"),
        (lambda: ptjax.shrink(ptjax.NormalData([np.nan], 1)), "no row says anything"),
        (lambda: ptjax.shrink(ptjax.NormalData(X, 1), sampler="nuts"), "one of auto"),
        (lambda: ptjax.shrink(ptjax.NormalData(X, 1), num_samples=10**8), "limit is"),
        (lambda: ptjax.shrink(ptjax.BinomialData(1, 2), null=2), "null is 2"),
        (
            lambda: ptjax.shrink(ptjax.PoissonData(1, frequencies=1e9), sampler="gibbs"),
            "use sampler='hmc'",
        ),
        (
            lambda: ptjax.shrink(
                ptjax.BinomialData(1, 2), ptjax.PolyaTree(dist.Normal(0.0, 1.0), 2)
            ),
            "choose a base",
        ),
        (
            lambda: ptjax.shrink(
                ptjax.NormalData([0.5, 3], [1, 0]), ptjax.PolyaTree(dist.Uniform(0.0, 1.0), 2)
            ),
            "3 in row 1.*impossible",
        ),
    ],
)
def test_impossible_input_is_named(make, message):
    with pytest.raises(ptjax.InputError, match=message):
        make()


@pytest.mark.slow_except("one", "identical")
@pytest.mark.parametrize(
    "data",
    [
        ptjax.NormalData([3.0], 1),
        ptjax.NormalData([0.0, 5.0], [0.01, 3]),
        ptjax.NormalData(np.full(50, 2.0), 1),
        ptjax.PoissonData(np.zeros(40)),
        ptjax.BinomialData(np.zeros(40), 10),
        ptjax.BinomialData(np.full(40, 10), 10),
    ],
    ids=["one", "two", "identical", "no events", "no successes", "all successes"],
)
def test_degenerate_tables_give_finite_intervals_of_some_width(data):
    table = ptjax.shrink(data).summary()
    assert np.isfinite(table).all(axis=None) and (table["upper"] - table["lower"] > 1e-3).all()
    assert (np.abs(table["mean"] - table["raw"]) < 2 * table["sd"]).all()


@pytest.mark.slow
def test_eight_schools_get_intervals_as_wide_as_a_hierarchical_models():
    # Rubin (1981). The normal hierarchical model's posterior sds are from 6.2 to 8.3.
    data = ptjax.NormalData([28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18])
    error = 1 / np.sqrt(2 * 400)  # Relative, of an sd from 400 effective draws.
    assert ptjax.shrink(data).summary()["sd"].between(6.2 * (1 - 2 * error), 10).all()


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9), (8e-5, 0.015)])
def test_results_follow_a_change_of_units(clean, scale, shift):
    table = ptjax.shrink(ptjax.NormalData(shift + scale * X, scale)).summary()[VALUES]
    restored = (table - shift * np.array([1, 0, 1, 1])) / scale
    # Four standard errors of a difference, for the part of a unit's sd that comes from P.
    np.testing.assert_allclose(restored, clean.summary()[VALUES], atol=4 * np.sqrt(2 / 400) * 0.3)


def test_shifted_estimates_give_the_same_chains(clean):
    means = ptjax.shrink(ptjax.NormalData(X + 100, 1)).summary()["mean"]
    np.testing.assert_allclose(means - 100, clean.summary()["mean"], rtol=0, atol=1e-4)


@pytest.mark.slow_except("20", "1000.0")
@pytest.mark.parametrize("distance", [20, 1e3, -1e6])
def test_an_outlier_stays_put_and_moves_nobody(clean, distance):
    table, before = with_row(distance, 1).summary(), clean.summary()
    assert abs(table["mean"][100] - distance) < 0.5 and 0.8 < table["sd"][100] < 1.2
    assert (np.abs(table["mean"][:100] - before["mean"]) < before["sd"] / 4).all()


def test_a_new_unit_beyond_the_fitted_range_stays_near_its_estimate(clean):
    table = clean.predict(ptjax.NormalData([50, -1e4], 1))
    np.testing.assert_allclose(table["mean"], [50, -1e4], atol=1)


def test_precise_units_keep_their_precision_among_vague_ones():
    errors = np.geomspace(1e-3, 1e3, 100)
    table = ptjax.shrink(ptjax.NormalData(THETA + errors * (X - THETA), errors)).summary()
    np.testing.assert_allclose(table["sd"][:20], errors[:20], rtol=0.1)
    assert table["sd"][80:].between(0.7, 1.5).all()


def covered(table, truth):
    return np.mean((table["lower"] <= truth) & (truth <= table["upper"]))


def test_rare_events_in_a_billion_trials():
    rates = 1e-6 * np.exp(0.05 * THETA)
    table = ptjax.shrink(
        ptjax.BinomialData(np.random.default_rng(0).binomial(10**9, rates), 1e9)
    ).summary()
    assert covered(table, rates) > 0.78
    assert np.mean((table["mean"] - rates) ** 2) < np.mean((table["raw"] - rates) ** 2)


@pytest.mark.slow
def test_counts_from_zero_to_ten_million():
    rates = np.geomspace(0.1, 1e7, 100)
    table = ptjax.shrink(ptjax.PoissonData(np.random.default_rng(0).poisson(rates))).summary()
    assert covered(table, rates) > 0.78
    np.testing.assert_allclose(table["sd"][50:], np.sqrt(rates[50:]), rtol=0.1)


def test_heavy_tails_are_not_crushed():
    rng = np.random.default_rng(3)
    table = ptjax.shrink(
        ptjax.NormalData(2 * rng.standard_t(3, 120) + rng.normal(size=120), 1)
    ).summary()
    largest = table.loc[table["raw"].abs().nlargest(3).index]
    assert np.isfinite(table).all(axis=None) and (largest["mean"] / largest["raw"] > 0.85).all()


def test_a_frequency_table_equals_its_rows_in_any_order():
    table = ptjax.shrink(ptjax.BinomialData([0, 1, 5, 3], 5, frequencies=[4, 1, 1, 0])).summary()
    written_out = ptjax.shrink(ptjax.BinomialData([5, 0, 0, 1, 0, 0], 5))
    np.testing.assert_allclose(table[:3], written_out.summary().iloc[[1, 3, 0]], rtol=1e-12)
    np.testing.assert_allclose(table[3:], written_out.predict(ptjax.BinomialData(3, 5)), rtol=1e-12)


@given(st.permutations(range(100)), st.floats(-9, 9), st.floats(-1e3, 1e3))
@pytest.mark.slow
def test_the_sampled_model_ignores_row_order_and_units(order, log_factor, shift):
    errors, factor = np.linspace(0.3, 2, 100), 10**log_factor
    expected = ptjax.make_model(ptjax.NormalData(X, errors))
    found = ptjax.make_model(ptjax.NormalData(factor * (X[order] + shift), factor * errors[order]))
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
