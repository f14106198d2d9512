from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ptjax
from ptjax.empirical_bayes import interpolation
from ptjax.empirical_bayes.coresets import coreset
from ptjax.empirical_bayes.reduction import TOLERANCE, Reduction
from ptjax.empirical_bayes.tables import informative_rows
from ptjax.likelihoods.compression import Rows, compress
from ptjax.populations.by_draw import likelihoods_by_draw
from ptjax.populations.default import observe
from tests.empirical_bayes.real_data import read_units

RNG = np.random.default_rng(2)
THETA, ERRORS = RNG.normal(0, 2, 40_000), RNG.uniform(0.7, 1.3, 40_000)
DATA = ptjax.NormalData(RNG.normal(THETA, ERRORS), ERRORS)


@pytest.fixture(scope="module")
def fit():
    return ptjax.shrink(DATA)


@given(st.integers(0, 2**32), st.sampled_from([0.3, 1.0]))
def test_compression_keeps_the_count_mean_and_covariance(seed, size):
    rng = np.random.default_rng(seed)
    rows = Rows(
        (rng.normal(-50, 2, 3000), rng.uniform(1, 2, 3000)), rng.integers(1, 4, 3000).astype(float)
    )
    few = compress(DATA.family, rows, size)
    assert len(few.weights) < 1500 and few.weights.sum() == rows.weights.sum()
    assert (few.weights == np.rint(few.weights)).all()
    for moment in (
        lambda r: np.array(r.columns) @ r.weights,
        lambda r: np.cov(r.columns, fweights=r.weights),
    ):
        np.testing.assert_allclose(moment(few), moment(rows), rtol=1e-9, atol=1e-8)


def test_many_units_get_the_oracles_answers(fit):
    shrinkage = 4 / (4 + ERRORS**2)
    table = fit.summary()
    assert fit.diagnostics.converged and 0 < fit.compression_error <= TOLERANCE
    assert np.sqrt(np.mean((table["mean"] - shrinkage * table["raw"]) ** 2)) < 0.03
    assert np.mean((table["lower"] < THETA) & (table["upper"] > THETA)) == pytest.approx(
        0.9, abs=0.006
    )


@pytest.mark.slow
def test_a_spike_and_its_slab_each_get_a_part_of_the_base():
    theta = np.where(np.arange(THETA.size) % 5, 0, THETA)
    fit = ptjax.shrink(ptjax.NormalData(np.random.default_rng(3).normal(theta, ERRORS), ERRORS))
    assert fit.diagnostics.converged
    within = np.diff(fit.population_cdf([-0.4, 0.4])).mean()
    assert within == pytest.approx(np.mean(np.abs(theta) < 0.4), abs=0.03)
    assert len(fit.prior.shape.anchors) == 2


@pytest.mark.slow
def test_compression_is_within_tolerance_of_every_row(fit):
    def log_likelihoods(first):
        draws = (np.concatenate(x[first::2]) for x in (fit.masses, fit.hyper))
        population, draws = fit.prior, [x[:512].astype(float) for x in draws]
        seen = partial(observe, population.frame, DATA.family, fit.cells.predictors)
        return lambda columns: np.log(likelihoods_by_draw(population, *draws, seen(columns)))

    reduction = Reduction(
        DATA.family,
        informative_rows(DATA),
        partial(fit.cells.predictors.axes, DATA.family),
        exact=False,
    )
    with jax.enable_x64(True):
        reduction.improve(log_likelihoods(0))
        exact, few = map(log_likelihoods(1), (DATA.columns, reduction.rows.columns))
    assert len(few) <= 384
    assert np.std(exact.sum(axis=0) - reduction.rows.weights @ few) < TOLERANCE


def test_interpolated_summaries_match_exact_ones(fit):
    rows = np.arange(0, 40_000, 40)
    exact, interpolated = fit.summary(rows=rows), fit.summary().iloc[rows]
    gaps = (exact - interpolated).abs().div(exact["sd"], axis=0)
    assert 0 < gaps.max(axis=None) < 0.005


def test_a_bin_with_a_jump_is_not_interpolated():
    def jumps(columns):
        values = (columns[0] + 5 * (columns[0] > 0.123))[:, None]
        return values, np.full_like(values, 1e-6)

    found = interpolation.evaluate_rows(jumps, DATA.family, DATA.columns)
    np.testing.assert_allclose(found, jumps(DATA.columns)[0], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rat_tumours", "pumps", "eight_schools"])
def test_real_tables_converge(name, data_dir):
    assert ptjax.shrink(read_units(data_dir / f"{name}.csv")).diagnostics.converged


@pytest.mark.slow
def test_surgical_nodes_agree_with_efrons_fit(data_dir):
    fit = ptjax.shrink(read_units(data_dir / "surgical_nodes.csv"))
    cdf = fit.population_cdf([0.05, 0.2, 0.5]).mean(axis=(0, 1))
    np.testing.assert_array_less(
        np.abs(cdf - [0.400, 0.591, 0.824]), 2.5 * np.array([0.019, 0.018, 0.016])
    )


def test_rows_that_vary_in_too_many_ways_for_one_coreset_are_taken_in_halves():
    rng, x = np.random.default_rng(0), np.arange(2000.0)
    # Each half varies in 250 ways of its own, which is more in all than a coreset has rows.
    values = np.vstack([rng.normal(size=(1000, 250)) @ rng.normal(size=(250, 512)) for _ in "ab"])
    rows, error = coreset(Rows((x,), np.ones(2000)), values, 0.01)
    totals = rows.weights @ values[rows.columns[0].astype(int)]
    assert len(rows.weights) <= 512 and error < 0.01
    np.testing.assert_allclose(totals, values.sum(axis=0), atol=0.01)
