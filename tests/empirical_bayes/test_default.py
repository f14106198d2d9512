"""The default population: against the manual's model written out in NumPyro, and against truth."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer import Predictive
from scipy import special, stats

import ptjax
from benchmarks import shrink_cases as cases
from benchmarks.baselines import numpyro_script
from tests.empirical_bayes.oracles import assert_within_error

pytestmark = pytest.mark.filterwarnings("error::ptjax.ConvergenceWarning")
Y, ERRORS = np.array([-1.5, 0.2, 0.4, 1.0, 3.0]), np.array([1.0, 0.6, 2.0, 1.0, 1.2])


def covered(table, truth):
    return ((table["lower"] <= truth) & (truth <= table["upper"])).to_numpy()


def rmse(estimates, truth):
    return np.sqrt(np.mean((estimates - truth) ** 2))


@pytest.fixture(scope="module")
def by_importance():
    """Each unit's mean, sd and P(θ < 0), from prior draws weighted by their likelihood."""
    prior = numpyro_script.prior_of(ptjax.shrink(ptjax.NormalData(Y, ERRORS), by_precision=False))
    draw = Predictive(
        numpyro_script.model, num_samples=200_000, return_sites=["kernels"], parallel=True
    )
    with jax.numpy_rank_promotion("allow"):
        kernels = jax.jit(draw)(jax.random.key(0), Y, ERRORS, np.ones(5), *prior)["kernels"]
    kernels = np.asarray(kernels, float)[np.isfinite(kernels).all(axis=(1, 2))]
    masses, means, sds = np.moveaxis(kernels, -1, 0)[..., None]
    joint = masses * stats.norm.pdf(Y, means, np.hypot(sds, ERRORS))
    marginal = joint.sum(axis=1, keepdims=True) + 1e-300
    chances = joint / marginal * marginal.prod(axis=2, keepdims=True) / marginal.prod(axis=2).sum()
    pull = sds**2 / (sds**2 + ERRORS**2)
    given, sd = means + pull * (Y - means), ERRORS * pull**0.5
    mean, square, below = (
        np.sum(chances * x, (0, 1)) for x in (given, given**2 + sd**2, special.ndtr(-given / sd))
    )
    return np.column_stack([mean, np.sqrt(square - mean**2), below])


@pytest.mark.slow_except("auto")
@pytest.mark.parametrize("sampler", ["auto", "gibbs", "collapsed"])
def test_every_sampler_has_the_documented_posterior(by_importance, sampler):
    data = ptjax.NormalData(Y, ERRORS)
    fit = ptjax.shrink(data, by_precision=False, sampler=sampler, num_chains=8, num_samples=1500)

    def figures(fit):
        return fit.summary()[["mean", "sd"]].assign(below=fit.probability(below=0))

    # The importance sampler has about 20,000 effective draws, of which P is half a unit's sd.
    assert_within_error(fit, figures, by_importance, rounding=3 * 0.5 / 20_000**0.5)


@pytest.fixture(scope="module", params=["normal", "binomial"])
def trend(request):
    case = cases.dependent(np.random.default_rng(0), request.param, -1.2, 0, size=500)
    return case, ptjax.shrink(case.data)


@pytest.mark.slow_except("normal")
def test_a_trend_with_precision_is_followed_and_said(trend):
    (data, truth, oracle), fit = trend
    table, noisiest = fit.summary(), np.argsort(data.family.log_precision(data.columns))[:100]
    assert rmse(table["mean"], truth) < 1.04 * rmse(oracle, truth)
    assert covered(table, truth)[noisiest].mean() > 0.78
    assert "have higher values than the least precise" in repr(fit)
    assert fit.coefficients().loc["log precision", "lower"] > 0


@pytest.mark.slow_except("normal")
def test_summaries_agree_with_joint_draws(trend):
    fit, rows = trend[1], np.arange(0, 500, 20)
    table, draws = fit.summary(rows=rows), np.concatenate(fit.sample_units(rows))
    assert np.all(
        np.abs(draws.mean(axis=0) - table["mean"]) < 4.5 * table["sd"] / len(draws) ** 0.5
    )
    for end, level in (("lower", 0.05), ("upper", 0.95)):
        share = np.mean(draws < table[end].to_numpy())
        assert share == pytest.approx(level, abs=4 * (0.05 / draws.size) ** 0.5 + 0.001)


@pytest.mark.slow
def test_the_population_is_the_tables_mixture_and_can_be_asked_about_one_kind_of_row(trend):
    (data, truth, _), fit = trend
    few, grid = fit.thinned(256), np.quantile(truth, [0.1, 0.5, 0.9])
    np.testing.assert_allclose(few.population_cdf(grid).mean((0, 1)), [0.1, 0.5, 0.9], atol=0.05)
    order = np.argsort(data.family.log_precision(data.columns))
    kinds = [few.for_rows_like(data.take(row)) for row in order[10::20]]
    each = np.array([kind.population_cdf(grid).mean((0, 1)) for kind in kinds])
    np.testing.assert_allclose(each.mean(axis=0), few.population_cdf(grid).mean((0, 1)), atol=0.01)
    assert each[0, 1] > 0.8 and each[-1, 1] < 0.2
    quantiles = few.new_unit_quantiles([0.05, 0.95])
    np.testing.assert_allclose(few.population_cdf(quantiles).mean((0, 1)), [0.05, 0.95], atol=0.004)
    values = few.sample_new_units(40)
    np.testing.assert_allclose([np.mean(values < x) for x in quantiles], [0.05, 0.95], atol=0.01)
    missing = few.predict(type(data)(np.nan, 1))
    np.testing.assert_allclose(missing.iloc[0][["lower", "upper"]], quantiles)


def test_a_fan_widens_the_noisy_units_intervals():
    data, truth, oracle = cases.dependent(np.random.default_rng(1), "normal", 0, 0.8, size=500)
    fit = ptjax.shrink(data)
    table = fit.summary()
    assert rmse(table["mean"], truth) < 1.04 * rmse(oracle, truth) and "vary less" in repr(fit)
    assert covered(table, truth)[np.argsort(data.columns[1])[-100:]].mean() > 0.75


def test_without_dependence_little_is_lost_and_none_is_claimed():
    data = cases.dependent(np.random.default_rng(2), "normal", 0, 0, size=500).data
    fit, plain = ptjax.shrink(data), ptjax.shrink(data, by_precision=False).summary()
    assert "No dependence on precision" in repr(fit)
    assert rmse(fit.summary()["mean"] / plain["sd"], plain["mean"] / plain["sd"]) < 0.1


@pytest.mark.parametrize("kind", ["proportions, equal trials", "rates"])
def test_errors_computed_from_the_estimates_are_not_taken_for_signal(kind):
    data, truth, _ = cases.wald(np.random.default_rng(3), kind, size=500)
    table, plain = (ptjax.shrink(data, by_precision=x).summary() for x in (True, False))
    assert covered(table, truth).mean() > 0.82
    assert rmse(table["mean"], truth) < 1.02 * rmse(plain["mean"], truth)


@pytest.mark.slow_except("20")
@pytest.mark.parametrize("gap", [20, 1e4])
def test_far_groups_are_fitted_as_if_alone(gap):
    data = cases.two_groups(np.random.default_rng(4), gap, 250).data
    both, alone = (
        ptjax.shrink(data).summary()[::2],
        ptjax.shrink(data.take(np.arange(0, 250, 2))).summary(),
    )
    gaps = np.abs(both.to_numpy() - alone.to_numpy()) / alone[["sd"]].to_numpy()
    assert gaps.mean() < 0.05 and gaps.max() < 0.5


@pytest.mark.slow
def test_rare_rates_leave_room_below():
    simulated = [cases.rare_rates(np.random.default_rng(seed)) for seed in range(6)]
    tables = [ptjax.shrink(case.data, by_precision=False).summary() for case in simulated]
    # A table's coverage has an sd of about 0.09.
    assert (
        np.mean([covered(x, case.truth) for x, case in zip(tables, simulated, strict=True)]) > 0.78
    )


def test_with_no_heterogeneity_the_population_may_be_as_narrow_as_under_a_flat_prior():
    y = 0.16 * stats.norm.ppf((np.arange(37) + 0.5) / 37)
    sds = np.linspace(1e-5, 0.5, 2000)
    log_weights = -36 * np.log(np.hypot(sds, 0.2)) - np.sum(y**2) / (2 * (sds**2 + 0.04))
    exact = np.interp([0.05, 0.5, 0.95], special.softmax(log_weights).cumsum(), sds)
    found = np.quantile(
        ptjax.shrink(ptjax.NormalData(y, 0.2)).hyperparameters["scale"], [0.05, 0.5, 0.95]
    )
    np.testing.assert_allclose(found, exact, rtol=0.3, atol=0.002)


@pytest.mark.slow
def test_a_smooth_population_is_drawn_smooth():
    rng = np.random.default_rng(5)
    fit = ptjax.shrink(ptjax.PoissonData(rng.poisson(rng.gamma(16, size=3000))))
    grid = np.linspace(*stats.gamma.ppf([0.02, 0.98], 16), 400)
    density = fit.population(grid)["pdf"]
    assert np.abs(np.diff(np.log(density))).max() < 0.05
    np.testing.assert_allclose(density, stats.gamma.pdf(grid, 16), rtol=0.25)


def test_leaving_out_a_lone_outlier_matches_a_fit_without_it():
    data = ptjax.NormalData([*stats.norm.ppf(np.linspace(0.02, 0.98, 30)), 40], 0.5)
    expected = ptjax.shrink(data.take(np.arange(30))).log_predictive(data.take(30))[0]
    assert expected < -15 and ptjax.shrink(data).loo()["log_predictive"][30] == pytest.approx(
        expected
    )


@pytest.mark.slow
def test_a_frequency_table_with_a_null_follows_precision_as_its_rows_do():
    y, errors, counts = np.array([0.1, -0.3, 4, 9.0]), np.array([0.5, 1, 1, 3]), [20, 9, 5, 3]
    table = ptjax.shrink(ptjax.NormalData(y, errors, frequencies=counts), null=0).summary()
    rows = ptjax.shrink(ptjax.NormalData(y.repeat(counts), errors.repeat(counts)), null=0).summary()
    np.testing.assert_allclose(table, rows.iloc[np.cumsum(counts) - 1], atol=1e-8)
    assert table["lfdr"][0] > 0.9 and table["lfdr"][2] < 0.05


@pytest.mark.slow
def test_ones_own_tree_follows_precision_only_if_asked():
    data, _, oracle = cases.dependent(np.random.default_rng(6), "normal", -1.2, 0, size=120)
    tree = ptjax.PolyaTree(dist.Normal(0.0, 1.0), depth=4)
    plain, asked = (ptjax.shrink(data, tree, by_precision=x) for x in (None, True))
    assert rmse(asked.summary()["mean"], oracle) < rmse(plain.summary()["mean"], oracle) / 2
    with pytest.raises(ptjax.InputError, match="no location"):
        plain.coefficients()


def test_the_index_of_pandas_input_is_kept(tmp_path):
    frame = pd.DataFrame({"y": Y, "se": 1.0}, pd.Index(list("edcba"), name="lot"))
    frame = frame[frame["y"] != 0.2]
    fit = ptjax.shrink(data := ptjax.NormalData(frame["y"], frame["se"]))
    fit.save(tmp_path / "fit.npz")
    for table in (
        fit.summary(),
        fit.ranks(),
        fit.loo(),
        fit.predict(data),
        ptjax.load(tmp_path / "fit.npz").summary(),
    ):
        pd.testing.assert_index_equal(table.index, frame.index)
    assert fit.summary(rows=[2]).index.tolist() == ["b"]


@pytest.mark.slow
def test_batters_with_few_at_bats_are_not_given_the_regulars_average(data_dir):
    batters = pd.read_csv(data_dir / "lahman_career.csv")[::10]
    estimates = ptjax.shrink(ptjax.BinomialData(batters["y"], batters["n"])).summary()["mean"]
    bands = (
        batters.assign(hits=estimates * batters["n"])
        .groupby(np.digitize(batters["n"], [6, 50, 500]))
        .sum()
    )
    assert (np.abs(bands["hits"] - bands["y"]) < 2 * np.sqrt(bands["y"])).all()
