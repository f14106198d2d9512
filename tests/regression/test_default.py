"""The default model. Fits have 257 to 512 rows and three terms, so that they share their code."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import betaln

import ptjax
from benchmarks.regression_cases import ERRORS, simulate
from benchmarks.regression_numpy import log_posterior_of, points_of
from ptjax.regression import warmup
from ptjax.regression.mixture import StudentMixture
from ptjax.regression.trees import HalvedTree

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


def test_the_log_posterior_is_that_of_a_separate_implementation(fit):
    thin = fit.thinned(40)
    ours = thin.log_posterior(thin.coefficients, **thin.hyperparameters).ravel()
    assert np.ptp(ours - log_posterior_of(fit)(np.concatenate(points_of(thin)))) < 1e-6


def test_the_draws_agree_with_importance_sampling(fit):
    draws = np.concatenate(points_of(fit))
    proposal = stats.multivariate_t(draws.mean(axis=0), 1.3 * np.cov(draws.T), df=6, seed=0)
    points = proposal.rvs(8000)
    logs = log_posterior_of(fit)(points) - proposal.logpdf(points)
    weights = np.exp(logs - logs.max())
    weights /= weights.sum()
    error = np.sqrt(np.sum(weights**2) + 1 / fit.diagnostics.min_ess)
    standard = (points - draws.mean(axis=0)) / draws.std(axis=0)
    assert np.all(np.abs(weights @ standard) < 4 * error)
    assert np.all(np.abs(weights @ standard**2 - 1) < 4 * np.sqrt(2) * error)


@jax.jit
def _log_bayes_factors(concentration, counts):
    return jax.vmap(HalvedTree(None, concentration).log_bayes_factor)(counts)


@given(st.floats(-3, 9), st.integers(0, 10**4), st.integers(0, 99))
def test_the_default_trees_evidence_holds_in_float32(log_concentration, mean_count, seed):
    # A large batch, which XLA compiles in another way than a small one.
    counts = np.random.default_rng(seed).poisson(mean_count, (256, 64)).astype(float)
    concentration, exact = np.exp(log_concentration), 0
    for level in range(2, 7):
        left, right = np.moveaxis(counts.reshape(256, -1, 2, 2 ** (6 - level)).sum(axis=-1), -1, 0)
        alpha = concentration * 4**level
        splits = betaln(alpha + left, alpha + right) - betaln(alpha, alpha)
        exact += np.sum(splits + (left + right) * np.log(2), axis=1)
    np.testing.assert_allclose(_log_bayes_factors(concentration, counts), exact, atol=0.01)


@given(st.floats(-1e3, 1e3))
def test_the_base_is_a_mixture_of_student_distributions(x):
    base = StudentMixture(*np.array([[0.3, 0.7], [-1, 2], [0.5, 3]], np.float32))
    parts = stats.t(8, base.locations, base.scales)
    log_density, tails = _evaluate(base, x)
    assert float(log_density) == pytest.approx(np.log(base.weights @ parts.pdf(x)), abs=1e-4)
    np.testing.assert_allclose(tails, base.weights @ np.c_[parts.cdf(x), parts.sf(x)], rtol=1e-4)


@jax.jit
def _evaluate(base, x):
    return base.log_density(x), base.tails(x)


def test_the_errors_density_is_proper_with_median_zero(fit):
    thin, grid = fit.thinned(200), np.linspace(-2, 6, 6001)
    pdf, cdf = thin.error_pdf(grid), thin.error_cdf(grid)
    np.testing.assert_allclose(np.trapezoid(pdf, grid), cdf[..., -1] - cdf[..., 0], atol=2e-3)
    np.testing.assert_allclose(thin.error_cdf([-np.inf, 0, np.inf])[0, 0], [0, 0.5, 1], atol=1e-6)
    # The 1% point of Kolmogorov's distance is 1.63 / √n.
    assert np.abs(cdf.mean(axis=(0, 1)) - ERRORS["log-normal"].cdf(grid)).max() < 1.63 / 20


def test_the_band_holds_a_sharply_skewed_error_density(fit):
    truth = ERRORS["log-normal"]
    band = fit.thinned(400).error_density(truth.ppf(np.linspace(0.01, 0.99, 99)))
    density = truth.pdf(band["x"])
    assert np.mean((band["pdf_lower"] < density) & (density < band["pdf_upper"])) > 0.7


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


@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_the_answer_follows_the_responses_units(fit, factor, shift):
    compiled = warmup.advance._cache_size()
    summary = ptjax.regress("y ~ .", FRAME.assign(y=factor * FRAME["y"] + shift)).summary()
    summary.loc["Intercept", "mean"] -= shift
    assert_same_answer(summary / factor, fit.summary())
    assert warmup.advance._cache_size() == compiled


def test_a_wild_response_moves_nothing(fit):
    wild = FRAME.assign(y=FRAME["y"].mask(FRAME.index == 0, 1e9))
    assert_same_answer(ptjax.regress("y ~ .", wild).summary(), fit.summary(), sds=0.75)


def test_censored_responses_are_not_taken_at_face_value():
    limits = np.random.default_rng(1).normal(2, 1.5, 400)
    frame = FRAME.assign(y=np.minimum(FRAME["y"], limits), seen=FRAME["y"] < limits)
    fit = ptjax.regress("y ~ .", frame, event="seen")
    summary = fit.summary()
    assert f"Censored responses: {np.sum(~frame['seen'])}" in repr(fit)
    assert np.all(np.abs(summary["mean"] - BETA) < 3.5 * summary["sd"])
    assert summary["sd"].max() < 0.1


def test_rounded_responses_make_no_spikes():
    rng = np.random.default_rng(2)
    frame = FRAME.assign(y=np.rint(0.15 * FRAME["x0"] + rng.normal(size=400)))
    fit = ptjax.regress("y ~ .", frame)
    assert "rounded" in repr(fit)
    np.testing.assert_allclose(fit.summary()["sd"].iloc[1:], np.sqrt(13 / 12 / 400), rtol=0.25)
    grid = np.linspace(-2, 2, 41)
    assert np.abs(fit.error_density(grid)["pdf"] - stats.norm.pdf(grid)).max() < 0.1


def test_a_nonlinear_fit_finds_one_narrow_mode_among_many():
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 10, 200)
    y = 3 * np.sin(2.2 * x) + ERRORS["bimodal"].rvs(200, rng)
    prior = {"height": dist.HalfNormal(10.0), "pace": dist.Uniform(0.0, 10.0)}
    fit = ptjax.regress_nonlinear(lambda x, b: b["height"] * jnp.sin(b["pace"] * x), x, y, prior)
    summary = fit.summary()
    assert np.all(np.abs(summary["mean"] - [3, 2.2]) < 3.5 * summary["sd"])
    assert summary.loc["height", "sd"] < 0.05  # Least squares would give 0.10.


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
    frame = FRAME.assign(x1=np.where(FRAME["x1"] > 0, "=a", "b"), x0=FRAME["x0"] + 5)
    formula, path = "y ~ center(x0) + x1", tmp_path / "fit.npz"
    fit, new = ptjax.regress(formula, frame).thinned(200), frame.head(1)
    fit.save(path)
    assert ptjax.load(path, formula=formula).predict(new).equals(fit.predict(new))
    with pytest.raises(ptjax.InputError, match="not the one"):
        ptjax.load(path, formula="y ~ x0 + x1")
    with pytest.raises(ptjax.InputError, match=r"x1 is 'c' in row 0.*only '=a', 'b'"):
        fit.predict(new.assign(x1="c"))

    vars(fit)["formula"] = "y ~ {1 / 0}"
    fit.save(path)
    assert ptjax.load(path).error_density([0.5]).equals(fit.error_density([0.5]))
    with pytest.raises(ptjax.InputError, match="never run"):
        ptjax.load(path).predict(new)


def test_datasets_and_plots(fit):
    thin = fit.thinned(200)
    dataset = thin.to_dataset(log_likelihood=True)
    assert dataset["log_likelihood"].shape == (4, 50, 400)
    np.testing.assert_array_equal(dataset["coefficients"].sel(term="x1"), thin.coefficients[..., 2])
    assert [len(thin.plot(kind).axes) for kind in ("overview", "coefficients")] == [2, 3]
    plt.close("all")
