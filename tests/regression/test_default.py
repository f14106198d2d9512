"""The default model. Fits have 257 to 512 rows and three terms, so that they share their code."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy import integrate, stats
from scipy.special import betaln

import ptjax
from benchmarks.regression_cases import AWKWARD, ERRORS, simulate
from benchmarks.regression_numpy import log_posterior_of, points_of
from ptjax.regression.row_bases import RowBases
from ptjax.sampling import chains
from ptjax.tree.error_trees import HalvedTree
from ptjax.tree.student_mixture import StudentMixture

pytestmark = pytest.mark.filterwarnings("error::ptjax.ConvergenceWarning")

FRAME, DESIGN, BETA = simulate(np.random.default_rng(0), "log-normal", 400)


@pytest.fixture(scope="module")
def fit():
    return ptjax.regress("y ~ x0 + x1", FRAME)


def assert_same_answer(summary, expected, sds=0.25):
    assert np.all(np.abs(summary["mean"] - expected["mean"]) < sds * expected["sd"])
    np.testing.assert_allclose(summary["sd"], expected["sd"], rtol=0.25)


def test_it_finds_the_truth_more_tightly_than_least_squares(fit):
    summary = fit.summary()
    assert fit.diagnostics.converged
    assert summary.index.tolist() == ["Intercept", "x0", "x1"]
    assert np.all(np.abs(summary["mean"] - BETA) < 3.5 * summary["sd"])
    assert np.all(summary["sd"].iloc[1:] < 0.4 * np.std(FRAME["y"] - DESIGN @ BETA) / 20)


@pytest.fixture(scope="module")
def unlike():
    """A fit in which one group's errors are three times as spread."""
    frame = FRAME.assign(x1=1.0 * (FRAME["x1"] > 0))
    errors = (FRAME["y"] - DESIGN @ BETA) * (1 + 2 * frame["x1"])
    return ptjax.regress("y ~ .", frame.assign(y=frame["x0"] + errors))


def test_the_log_posterior_is_that_of_a_separate_implementation(unlike):
    thin = unlike.thinned(40)
    ours = thin.log_posterior(
        thin.coefficients, given=thin.other_hyperparameters, **thin.hyperparameters
    )
    theirs = log_posterior_of(unlike, thin.hyperparameters["location"].ravel())(
        np.concatenate(points_of(thin))
    )
    assert np.ptp(ours.ravel() - theirs) < 1e-6


def test_the_draws_agree_with_importance_sampling(fit):
    draws = np.concatenate(points_of(ptjax.regress("y ~ .", FRAME, num_samples=1500)))
    proposal = stats.multivariate_t(draws.mean(axis=0), np.cov(draws.T), df=30, seed=0)
    points = proposal.rvs(8000)
    logs = log_posterior_of(fit)(points) - proposal.logpdf(points)
    weights = np.exp(logs - logs.max())
    weights /= weights.sum()
    error = np.sqrt(np.sum(weights**2) + 1 / 1000)
    standard = (points - draws.mean(axis=0)) / draws.std(axis=0)
    assert error < 0.08
    assert np.all(np.abs(weights @ standard) < 4 * error)
    assert np.all(np.abs(weights @ standard**2 - 1) < 4 * np.sqrt(2) * error)


@pytest.mark.slow
@pytest.mark.parametrize("case", AWKWARD[:-1])  # The last is often too slight to detect.
def test_awkward_tables_give_the_medians_slope(case):
    x, y, slope = case(np.random.default_rng(0), 400)
    mean, sd, *_ = (
        ptjax.regress(
            "y ~ x + z",
            {"x": x, "z": FRAME["x0"].to_numpy().take(range(len(x)), mode="wrap"), "y": y},
        )
        .summary()
        .loc["x"]
    )
    assert abs(mean - slope) < 3 * sd < 1


def test_predictions_follow_each_rows_spread(unlike, tmp_path):
    new = {"x0": [0.0, 0.0], "x1": [0, 1]}
    unlike.thinned(256).save(tmp_path / "fit.npz")
    loaded = ptjax.load(tmp_path / "fit.npz", formula="y ~ .")
    quartiles = loaded.predictive_quantiles(new, [0.25, 0.75])
    found = ERRORS["log-normal"].cdf(quartiles / [[1], [3]])
    np.testing.assert_allclose(found, [[0.25, 0.75]] * 2, atol=3 * np.sqrt(0.25 * 0.75 / 200))
    np.testing.assert_allclose(loaded.predictive_cdf(new, quartiles[1])[1], [0.25, 0.75], atol=1e-4)
    spread = loaded.spread(new)
    assert spread["upper"][0] < 1 < spread["lower"][1] and "times as spread" in repr(loaded)


@pytest.mark.slow_except("10")
@pytest.mark.parametrize("value", [0, 10, 99])
def test_a_pile_is_predicted_as_a_pile(value):
    rng = np.random.default_rng(5)
    piled = rng.uniform(size=400) < 0.2
    frame = FRAME.assign(y=np.where(piled, value, 10 + FRAME["x0"] + rng.normal(size=400)))
    fit = ptjax.regress("y ~ .", frame)
    mean, sd, *_ = fit.summary().loc["x0"]
    assert abs(mean - 1) < 3 * sd < 0.25 and str(value) in repr(fit).splitlines()[-1]
    fit, row = fit.thinned(256), {"x0": [0.0], "x1": [0.0]}
    below, through = fit.predictive_cdf(row, [value - 1e-9, value])[0]
    assert through - below == pytest.approx(piled.mean(), abs=0.03)
    assert np.exp(fit.log_predictive(row, [value])) == pytest.approx(through - below, rel=1e-5)
    levels = [(below + through) / 2, 0.3, 0.7]
    quantiles = fit.predictive_quantiles(row, levels)[0]
    assert quantiles[0] == value
    assert np.all(np.diff(fit.predictive_quantiles(row, np.arange(1, 1000) / 1000)) >= 0)
    np.testing.assert_allclose(fit.predictive_cdf(row, quantiles[1:])[0], levels[1:], atol=1e-4)
    assert np.isfinite(fit.loo()).all(axis=None)


@jax.jit
def _log_bayes_factors(concentration, counts):
    return jax.vmap(HalvedTree(None, concentration).log_bayes_factor)(counts)


@given(st.floats(6, 18), st.integers(0, 2000), st.integers(0, 99))
def test_the_default_trees_evidence_holds_in_float32(log_concentration, mean_count, seed):
    # A large batch, which XLA compiles in another way than a small one.
    counts = np.random.default_rng(seed).poisson(mean_count, (256, 1024)).astype(float)
    concentration, exact = np.exp(log_concentration), 0
    for level in range(2, 11):
        left, right = np.moveaxis(counts.reshape(256, -1, 2, 2 ** (10 - level)).sum(axis=-1), -1, 0)
        alpha = concentration / 2**level
        splits = betaln(alpha + left, alpha + right) - betaln(alpha, alpha)
        exact += np.sum(splits + (left + right) * np.log(2), axis=1)
    np.testing.assert_allclose(_log_bayes_factors(concentration, counts), exact, atol=0.01)


@given(st.floats(-1e3, 1e3))
def test_the_base_is_a_mixture_of_student_distributions(x):
    base = StudentMixture(*np.array([[0.3, 0.7], [-1, 2], [0.5, 3]], np.float32))
    parts = stats.t(8, base.locations, base.scales)
    density, *tails = np.ravel(jax.jit(base.curves)(np.array([x], np.float32)))
    assert density == pytest.approx(base.weights @ parts.pdf(x), rel=1e-4)
    np.testing.assert_allclose(tails, base.weights @ np.c_[parts.cdf(x), parts.sf(x)], rtol=1e-4)


def test_the_bases_gradient_is_that_of_differences(x64):
    base = StudentMixture(*np.array([[0.3, 0.7], [-1, 2], [0.5, 3]]))
    check_grads(jax.jit(StudentMixture.curves), (base, np.linspace(-3, 5, 7)), 1, ["rev"], eps=1e-6)


@jax.jit
def _row_curves(log_scale, shift, x):
    base = StudentMixture(*jnp.array([[0.3, 0.7], [-1, 0.5], [0.5, 1]]))
    base = base._replace(locations=base.locations - base.median(2.0))
    return RowBases(base, log_scale + 0 * x, shift + 0 * x).curves(x)


@given(st.floats(-1, 1), st.floats(-0.5, 0.5))
def test_each_rows_base_is_a_density_with_median_zero(log_scale, shift):
    x = np.linspace(-8, 8, 4001, dtype=np.float32)
    log_density, below, above = map(np.asarray, _row_curves(log_scale, shift, x))
    integral = integrate.cumulative_trapezoid(np.exp(log_density), x, initial=0)
    np.testing.assert_allclose([integral + below[0], 1 - above], [below] * 2, atol=1e-4)
    assert below[2000] == pytest.approx(0.5, abs=1e-5)


def test_the_errors_density_is_proper_with_median_zero(fit):
    thin, grid = fit.thinned(40), np.linspace(-2, 6, 30_001)  # Finer than the cells.
    pdf, cdf = thin.error_pdf(grid), thin.error_cdf(grid)
    np.testing.assert_allclose(np.trapezoid(pdf, grid), cdf[..., -1] - cdf[..., 0], atol=2e-3)
    np.testing.assert_allclose(thin.error_cdf([-np.inf, 0, np.inf])[0, 0], [0, 0.5, 1], atol=1e-6)
    # The 1% point of Kolmogorov's distance is 1.63 / √n.
    assert np.abs(cdf.mean(axis=(0, 1)) - ERRORS["log-normal"].cdf(grid)).max() < 1.63 / 20


@pytest.mark.slow
def test_bands_hold_a_sharply_skewed_error_density_as_often_as_they_should():
    truth, shares = ERRORS["log-normal"], []
    for seed in range(10):
        fit = ptjax.regress("y ~ .", simulate(np.random.default_rng(seed), "log-normal", 400)[0])
        band = fit.thinned(256).error_density(truth.ppf(np.linspace(0.01, 0.99, 99)))
        density = truth.pdf(band["x"])
        shares.append(np.mean((band["pdf_lower"] < density) & (density < band["pdf_upper"])))
    assert np.mean(shares) == pytest.approx(0.9, abs=min(3 * stats.sem(shares), 0.08))


def test_predictions_agree_with_one_another_and_with_the_truth(fit):
    thin, new = fit.thinned(200), FRAME.iloc[[7, 3]]
    table = thin.predict(new, level=0.8)
    assert table.index.tolist() == [7, 3]
    ends = table[["lower", "upper"]].to_numpy()
    np.testing.assert_allclose(thin.predictive_cdf(new, ends[0])[0], [0.1, 0.9], atol=1e-5)
    truth = ERRORS["log-normal"].cdf(ends - (DESIGN[[7, 3]] @ BETA)[:, None])
    np.testing.assert_allclose(truth, [[0.1, 0.9]] * 2, atol=0.06)
    np.testing.assert_allclose(
        np.exp(thin.log_predictive(new, ptjax.CensoredData(*ends.T))), 0.8, 1e-4
    )

    pointwise = np.exp(thin.log_likelihood())
    np.testing.assert_allclose(thin.predictive_pdf(new, new["y"])[0, 0], pointwise[..., 7].mean())
    np.testing.assert_allclose(
        thin.loo()["log_predictive"], -np.log(np.mean(1 / pointwise, (0, 1)))
    )


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_the_answer_follows_the_responses_units(fit, factor, shift):
    compiled = len(chains._advance._ready)
    summary = ptjax.regress("y ~ .", FRAME.assign(y=factor * FRAME["y"] + shift)).summary()
    summary.loc["Intercept", "mean"] -= shift
    assert_same_answer(summary / factor, fit.summary())
    assert len(chains._advance._ready) == compiled


def test_a_wild_response_moves_nothing(fit):
    wild = FRAME.assign(y=FRAME["y"].mask(FRAME.index == 0, 1e9))
    assert_same_answer(ptjax.regress("y ~ .", wild).summary(), fit.summary(), sds=0.5)


@pytest.mark.slow
def test_censored_responses_are_not_taken_at_face_value():
    limits = np.random.default_rng(1).normal(2, 1.5, 400)
    frame = FRAME.assign(y=np.minimum(FRAME["y"], limits), seen=FRAME["y"] < limits)
    fit = ptjax.regress("y ~ .", frame, event="seen")
    summary = fit.summary()
    assert f"Censored responses: {np.sum(~frame['seen'])}" in repr(fit)
    assert np.all(np.abs(summary["mean"] - BETA) < 3.5 * summary["sd"])
    assert summary["sd"].max() < 0.1


@pytest.mark.slow
def test_rounded_responses_make_no_spikes():
    rng = np.random.default_rng(2)
    frame = FRAME.assign(y=np.rint(0.15 * FRAME["x0"] + rng.normal(size=400)))
    fit = ptjax.regress("y ~ .", frame)
    assert "rounded" in repr(fit)
    np.testing.assert_allclose(fit.summary()["sd"].iloc[1:], np.sqrt(13 / 12 / 400), rtol=0.25)
    grid = np.linspace(-2, 2, 41)
    assert np.abs(fit.error_density(grid)["pdf"] - stats.norm.pdf(grid)).max() < 0.1


@pytest.mark.slow
def test_a_nonlinear_fit_finds_one_narrow_mode_among_many():
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 10, 200)
    y = 3 * np.sin(2.2 * x) + ERRORS["bimodal"].rvs(200, rng)
    prior = {"height": dist.HalfNormal(10.0), "pace": dist.Uniform(0.0, 10.0)}
    fit = ptjax.regress_nonlinear(lambda x, b: b["height"] * jnp.sin(b["pace"] * x), x, y, prior)
    summary = fit.summary()
    assert np.all(np.abs(summary["mean"] - [3, 2.2]) < 3.5 * summary["sd"])
    assert summary.loc["height", "sd"] < 0.05  # Least squares would give 0.10.


@pytest.mark.slow
def test_the_kernel_maps_over_data_sets_and_returns_trouble_as_data(fit):
    responses = np.stack([FRAME["y"], FRAME["y"].mask(FRAME.index == 0)])
    keys = jax.random.split(jax.random.key(0))
    draws = jax.vmap(ptjax.regression_kernel, (0, None, 0))(keys, DESIGN, responses)
    assert draws.ok.tolist() == [True, False]
    flat = np.concatenate(np.asarray(draws.coefficients)[0])
    assert_same_answer({"mean": flat.mean(axis=0), "sd": flat.std(axis=0)}, fit.summary())


def test_a_seed_fixes_the_draws_and_a_short_run_warns():
    with pytest.warns(ptjax.ConvergenceWarning):
        first, again, other = (
            ptjax.regress("y ~ .", FRAME, num_samples=8, seed=s) for s in (1, 1, 2)
        )
    np.testing.assert_array_equal(first.coefficients, again.coefficients)
    assert not np.array_equal(first.coefficients, other.coefficients)


def test_a_loaded_fit_runs_only_the_callers_formula(tmp_path):
    frame = FRAME.assign(x1=np.where(FRAME["x1"] > 0, "=a", "b"), x0=FRAME["x0"] + 5).rename(str)
    formula, path = "y ~ center(x0) + x1", tmp_path / "fit.npz"
    fit, new = ptjax.regress(formula, frame).thinned(200), frame.head(1)
    fit.save(path)
    assert ptjax.load(path, formula=formula).predict(new).equals(fit.predict(new))
    assert ptjax.load(path).loo().index.equals(frame.index)
    with pytest.raises(ptjax.InputError, match="not the one"):
        ptjax.load(path, formula="y ~ x0 + x1")
    with pytest.raises(ptjax.InputError, match=r"x1 is 'c' in row 0.*only '=a', 'b'"):
        fit.predict(new.assign(x1="c"))

    vars(fit)["formula"] = "y ~ {1 / 0}"
    fit.save(path)
    assert ptjax.load(path).error_density([0.5]).equals(fit.error_density([0.5]))
    with pytest.raises(ptjax.InputError, match="never run"):
        ptjax.load(path).predict(new)


def test_a_term_that_depends_on_other_rows_is_not_used_on_new_ones():
    fit = ptjax.regress("y ~ I(x0 - np.mean(x0)) + x1", FRAME)
    with pytest.raises(ptjax.InputError, match=r"use center\(\)"):
        fit.predict(FRAME.head(3))


def test_datasets_and_plots(fit):
    thin = fit.thinned(200)
    dataset = thin.to_dataset(log_likelihood=True)
    assert dataset["log_likelihood"].shape == (4, 50, 400)
    np.testing.assert_array_equal(dataset["coefficients"].sel(term="x1"), thin.coefficients[..., 2])
    assert [len(thin.plot(kind).axes) for kind in ("overview", "coefficients")] == [2, 3]
    plt.close("all")


@pytest.mark.slow
def test_many_terms_converge_in_float32():
    rng = np.random.default_rng(5)
    x = rng.normal(size=(1000, 30))
    frame = {f"x{k}": column for k, column in enumerate(x.T)}
    y = x.sum(axis=1) + np.exp(0.3 * x[:, 0]) * rng.standard_t(3, len(x))
    slopes = ptjax.regress("y ~ .", frame | {"y": y}).summary()[1:]
    assert np.all(np.abs(slopes["mean"] - 1) < 4 * slopes["sd"])
