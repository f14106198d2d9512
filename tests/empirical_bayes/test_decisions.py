"""Decisions, forecasts and the population's numbers, against draws, quadrature and REML."""

from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ptjax
from ptjax.empirical_bayes import decisions, plots, top
from ptjax.empirical_bayes.queries import Posterior

NAMES = [f"site ${k}$" for k in range(40)]


@pytest.fixture(scope="module")
def sites():
    rng = np.random.default_rng(0)
    errors = rng.uniform(0.5, 1.5, 40)
    estimates = pd.Series(rng.normal(rng.laplace(size=40), errors), NAMES)
    estimates.iloc[5], errors[6] = np.nan, 0
    return ptjax.NormalData(estimates, errors)


@pytest.fixture(scope="module")
def fit(sites):
    return ptjax.shrink(sites)


@pytest.fixture(scope="module")
def lots():
    data = ptjax.BinomialData([0, 1, 5, 2], trials=5, frequencies=[4, 1, 2, 1])
    return ptjax.shrink(data, ptjax.PolyaTree(dist.Uniform(0, 1), depth=8))


@pytest.fixture(scope="module")
def many():
    rng = np.random.default_rng(1)
    errors = rng.uniform(0.5, 1.5, 1200)
    values = rng.normal(1, 2, 1200) * (rng.random(1200) < 0.4)
    return ptjax.shrink(ptjax.NormalData(rng.normal(values, errors), errors), null=0.0)


def draws_of(fit, rows=None, seed=9):
    return np.concatenate(fit.sample_units(rows, seed))


@pytest.mark.parametrize("largest", [True, False])
def test_top_counts_the_places_in_joint_draws(fit, largest):
    sign, table = 1 if largest else -1, fit.top(5, largest)
    inside = stats.rankdata(-sign * draws_of(fit), axis=1) <= 5
    assert table["probability"].sum() == pytest.approx(5) and list(table.index) == NAMES
    np.testing.assert_allclose(table["probability"], inside.mean(0), atol=4 * (0.5 / 1000) ** 0.5)
    best = (sign * fit.summary()["mean"]).nlargest(5).index
    assert set(table.index[table["selected"]]) == set(best)


@pytest.mark.slow
def test_a_frequency_tables_rows_count_as_their_units(lots):
    assert lots.top(3)["probability"] @ [4, 1, 2, 1] == pytest.approx(3)
    assert lots.top(8)["probability"].tolist() == [1] * 4
    means, sds = lots.summary()["mean"], lots.summary()["sd"]
    assert lots.total()["mean"] == pytest.approx(means @ [4, 1, 2, 1])
    assert 1.8 * sds[0] < lots.total([0])["sd"] < 3 * sds[0]


@pytest.mark.slow_except("60-True")
@pytest.mark.parametrize(("k", "largest"), [(1, True), (60, True), (700, True), (10, False)])
def test_top_of_many_agrees_with_joint_draws(many, k, largest):
    found, draws = many.top(k, largest)["probability"], draws_of(many.thinned(2000))
    exact = top.from_draws(draws if largest else -draws, k)
    assert found.sum() == pytest.approx(k)
    # Four Monte Carlo errors, and the error of taking the units as independent.
    assert (abs(found - exact) < 4 * np.sqrt(found * (1 - found) / len(draws)) + 0.02).all()


@given(st.integers(0, 999), st.integers(1, 30), st.floats(-3, 1))
def test_independent_normal_units_get_their_chances(seed, k, log_sd):
    rng = np.random.default_rng(seed)
    means, sds = rng.standard_t(3, 200), rng.lognormal(log_sd, 0.5, 200)

    def posterior(thresholds):
        below = stats.norm.cdf(thresholds, means[:, None], sds[:, None])
        return Posterior(means, sds, None, below, 1 - below)

    start = top.first_thresholds(posterior(np.zeros(0)), np.ones(200), k)
    found = top.from_marginals(posterior, start, np.ones(200), k)[0]
    exact = top.from_draws(rng.normal(means, sds, (10_000, 200)), k)
    np.testing.assert_allclose(found, exact, atol=4 * 0.005 + 0.02)


def test_totals_take_labels_masks_and_weights(fit):
    draws, weights = draws_of(fit, [1, 5, 6]), np.array([2, -1, 0.5])
    found, sums = fit.total([NAMES[k] for k in (1, 5, 6)], weights), draws @ weights
    expected = [sums.mean(), sums.std(), *np.quantile(sums, [0.05, 0.95])]
    np.testing.assert_allclose(found, expected, atol=4 * 3 * sums.std() / len(sums) ** 0.5)
    whole = pd.Series(0.0, NAMES)
    whole.iloc[[1, 5, 6]] = weights
    for rows, own in ((whole != 0, whole), ([1, 5, 6], whole.to_numpy()), (None, whole[::-1])):
        pd.testing.assert_series_equal(fit.total(rows, own), found)
    assert fit.total(np.zeros(40, bool)).tolist() == [0] * 4


@pytest.mark.slow
@pytest.mark.parametrize("signs", [1, (-1) ** np.arange(1200)])
def test_the_total_of_many_keeps_the_doubt_that_they_share(many, signs, monkeypatch):
    monkeypatch.setattr(decisions, "UNITS_DRAWN_JOINTLY", 20)
    weights = signs * many.data.columns[1] ** 2
    sums = draws_of(many.thinned(2000)) @ weights
    assert many.total(weights=weights)["sd"] == pytest.approx(sums.std(), rel=4 * 0.028)


@pytest.mark.slow
def test_a_stated_trees_total_of_many_agrees_with_its_draws(lots, monkeypatch):
    exact = lots.total()
    monkeypatch.setattr(decisions, "UNITS_DRAWN_JOINTLY", 0)
    # With eight units, leaving each one's own share of the common doubt in adds a little.
    assert lots.total()["sd"] == pytest.approx(exact["sd"], rel=0.15)


def test_discoveries_hold_their_rate(many):
    table = many.discoveries(above=1, fdr=0.1)
    false = 1 - table["probability"].sort_values(ascending=False).to_numpy()
    count = table["selected"].sum()
    assert false[:count].mean() <= 0.1 < false[: count + 1].mean()


def test_one_unit_beats_another(fit, many):
    draws = draws_of(fit, [0, 1])
    assert fit.beats(NAMES[0], NAMES[1]) == pytest.approx(np.mean(np.diff(draws) < 0), abs=0.07)
    assert fit.beats(0, 1) + fit.beats(1, 0) == pytest.approx(1, abs=0.07) and not fit.beats(2, 2)
    np.testing.assert_allclose(many.beats(None, 3)[:99], many.beats(range(99), 3), atol=0.07)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.top(41), "k is 41"),
        (lambda fit: fit.top(0), "k is 0"),
        (lambda fit: fit.total(["Narnia"]), "'Narnia'"),
        (lambda fit: fit.total([0, 1], [1, 2, 3]), r"weights has shape \(3,\)"),
        (lambda fit: fit.total([0, 1], [1, np.nan]), "weights is nan"),
        (lambda fit: fit.beats(0, [1, 2]), "picks 2 rows"),
        (lambda fit: fit.discoveries(), "give above"),
        (lambda fit: fit.log_forecast(ptjax.NormalData([1, 2], 1)), "has 2 rows"),
        (lambda fit: fit.plot("covariate"), "no covariates"),
    ],
)
def test_bad_requests_are_named(fit, call, message):
    with pytest.raises(ptjax.InputError, match=message):
        call(fit)


def by_cells(fit, edges):
    """Each unit's posterior on a fine grid: the midpoints, and their masses (rows, points)."""
    return (edges[1:] + edges[:-1]) / 2, np.diff(fit.unit_cdf(edges), axis=1)


def test_forecasts_integrate_the_units_posteriors(fit):
    theta, masses = by_cells(fit, np.linspace(-15, 15, 1500))
    rng = np.random.default_rng(2)
    after, errors = rng.normal(fit.summary()["mean"], 1), rng.uniform(0.3, 2, 40)
    exact = np.log(np.sum(masses * stats.norm.pdf(after[:, None], theta, errors[:, None]), axis=1))
    found = fit.log_forecast(ptjax.NormalData(after, errors))
    # Row 5 has no data, and so no precision of its own. `unit_cdf` merges like draws.
    assert abs(found - exact)[5] < 0.2 and np.delete(abs(found - exact), 5).max() < 0.02
    table = fit.forecast(ptjax.NormalData(np.zeros(40), errors))
    below = np.sum(masses * stats.norm.cdf(table[["lower"]].values, theta, errors[:, None]), axis=1)
    np.testing.assert_allclose(below, 0.05, atol=4 * 0.22 / 1000**0.5)


@pytest.mark.slow
def test_forecasts_of_counts_sum_to_one(lots):
    theta, masses = by_cells(lots, np.linspace(0, 1, 1025))
    found = np.exp([lots.log_forecast(ptjax.BinomialData(y, 3)) for y in range(4)])
    exact = stats.binom.pmf(np.arange(4)[:, None], 3, theta) @ masses.T
    np.testing.assert_allclose(found, exact, atol=1e-4)
    assert lots.log_forecast(ptjax.BinomialData(0, [0, 3, 3, 3]))[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fit", "lots", "many"])
def test_the_populations_numbers_are_those_of_its_cdf(name, request):
    fit = request.getfixturevalue(name).thinned(400)
    edges = np.linspace(*((0, 1, 1025) if name == "lots" else (-40.02, 39.98, 2001)))
    x, masses = (edges[1:] + edges[:-1]) / 2, np.diff(np.concatenate(fit.population_cdf(edges)))
    means = masses @ x
    sds, table = np.sqrt(masses @ x**2 - means**2), fit.population_summary(0.8)
    for row, draws in (("mean", means), ("sd", sds)):
        expected = [draws.mean(), *np.quantile(draws, [0.1, 0.9])]
        np.testing.assert_allclose(table.loc[row].drop("sd"), expected, atol=0.01 * sds.mean())
    ends = table.loc["new unit", ["lower", "upper"]]
    np.testing.assert_allclose(fit.population_cdf(ends).mean((0, 1)), [0.1, 0.9], atol=0.003)
    share = fit.population_share(above=0.5)["mean"]
    assert share == pytest.approx(masses.mean(0) @ (x > 0.5), abs=0.005)


def test_a_share_leaves_out_an_atom_at_its_end(many):
    sides = many.population_share(above=0)["mean"] + many.population_share(below=0)["mean"]
    assert sides == pytest.approx(1 - many.hyperparameters["null_share"].mean(), abs=1e-5)


@pytest.mark.slow
def test_i_squared_compares_the_spread_with_the_typical_error(many):
    weights = many.data.columns[1] ** -2
    typical = 1199 * weights.sum() / (weights.sum() ** 2 - weights @ weights)
    variance = many.population_summary().loc["sd", "mean"] ** 2
    assert many.heterogeneity()["mean"] == pytest.approx(variance / (variance + typical), abs=0.002)


@pytest.mark.parametrize("name", ["writing_to_learn", "teacher_expectancy", "bcg"])
def test_the_pooled_effect_is_near_remls(data_dir, name):
    y, errors = pd.read_csv(data_dir / f"meta_{name}.csv")[["estimate", "se"]].to_numpy().T
    weights = 1 / (errors**2 + np.linspace(0, 1, 2001)[:, None] ** 2)
    means = weights @ y / weights.sum(1)
    squares = np.sum(weights * (y - means[:, None]) ** 2, axis=1)
    best = np.argmax(np.log(weights).sum(1) - np.log(weights.sum(1)) - squares)
    found = ptjax.shrink(ptjax.NormalData(y, errors)).population_summary().loc["pooled", "mean"]
    assert abs(found - means[best]) < 0.5 * weights[best].sum() ** -0.5


@pytest.mark.slow
def test_groups_get_their_own_fits_and_keep_the_rows_order(sites):
    data, by = sites, pd.Series(["b", "a", None, "a"] * 10, NAMES)
    fits = ptjax.shrink_groups(data, by[::-1], seed=3)
    alone = ptjax.shrink(data.take(by == "a"), seed=3).summary()
    assert list(fits) == ["b", "a", None] and list(fits.summary().index) == NAMES
    pd.testing.assert_frame_equal(fits.summary().loc[alone.index], alone)
    assert fits.by_row(lambda fit: fit.top(2))["selected"].sum() == 6
    assert fits.population_summary().loc["a"].equals(fits["a"].population_summary())
    with pytest.raises(ptjax.InputError, match="no group 'c'"):
        fits.for_new_units(ptjax.NormalData([1, 2], 1), ["a", "c"])


def texts(figure):
    figure.canvas.draw()
    return [x.get_text() for x in figure.findobj(plt.Text) if x.get_visible() and x.get_text()]


@pytest.mark.slow
def test_plots_name_their_rows_and_say_when_they_leave_some_out(fit, many):
    found = texts(fit.plot("forest"))
    assert {r"site \$39\$", "Pooled effect", "New unit", "40 units"} <= set(found)
    assert "60 of 1,200 units" in texts(many.plot("forest"))
    assert "1,200 units" in texts(many.plot("caterpillar"))
    assert "39 of 40 units" in texts(fit.plot("funnel"))
    assert "dose" in texts(fit.plot("covariate", against=pd.Series(range(40), name="dose")))
    plt.close("all")


def test_the_check_by_precision_exposes_a_fit_that_ignores_it():
    rng = np.random.default_rng(3)
    errors = rng.lognormal(0, 0.5, 600)
    data, outside = ptjax.NormalData(rng.normal(2 * np.log(errors), errors + 0.3), errors), []
    for by_precision in (False, True):
        ax = ptjax.shrink(data, by_precision=by_precision).plot("precision_check", 0.99).axes[0]
        ends, seen = np.array(ax.collections[0].get_segments())[..., 1], ax.lines[0].get_ydata()
        outside.append(np.sum((seen < ends[:, 0]) | (seen > ends[:, 1])))
    plt.close("all")
    assert outside[0] >= 5 and outside[1] <= 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", [x for x in plots.KINDS if x != "covariate"])
def test_tick_labels_of_tiny_values_do_not_collide(tiny, kind):
    figure = tiny.plot(kind)
    figure.canvas.draw()
    for ax in figure.axes:
        low, high = sorted(ax.get_xlim())
        labels = [x for x in ax.get_xticklabels() if low <= x.get_position()[0] <= high]
        boxes = [x.get_window_extent() for x in labels if x.get_text() and ax.get_visible()]
        assert all(left.x1 < right.x0 for left, right in pairwise(boxes))
    plt.close(figure)


@pytest.fixture(scope="module")
def tiny():
    errors = np.linspace(1e-6, 3e-6, 4)
    return ptjax.shrink(ptjax.NormalData([1e-5, 1.4e-5, 2.1e-5, 0.8e-5], errors)).thinned(200)
