import json

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import integrate, stats

import ptjax
from ptjax.empirical_bayes import gibbs, ranks
from ptjax.empirical_bayes.plots import KINDS

RNG = np.random.default_rng(5)
DATA = ptjax.NormalData(RNG.normal(0, 2, 100), RNG.uniform(0.5, 1.5, 100))


@pytest.fixture(scope="module")
def fit():
    return ptjax.shrink(DATA)


def test_the_same_seed_gives_the_same_fit_and_compiles_nothing(fit, caplog):
    fit.summary()
    with jax.log_compiles():
        again, other = ptjax.shrink(DATA), ptjax.shrink(DATA.take(np.arange(90)), seed=1)
        other.summary()
    assert "Compiling" not in caplog.text
    np.testing.assert_array_equal(again.masses, fit.masses)


def test_the_population_density_integrates_to_its_cdf(fit):
    grid, few = np.sinh(np.linspace(-5, 5, 2001)), fit.thinned(8)
    integral = integrate.cumulative_simpson(few.population_pdf(grid), x=grid)
    integral += few.population_cdf(grid[:1])
    np.testing.assert_allclose(integral, few.population_cdf(grid[1:]), atol=1e-5)
    np.testing.assert_allclose(
        few.population_cdf([-np.inf, np.inf]).mean(axis=(0, 1)), [0, 1], atol=1e-5
    )


@pytest.mark.slow
def test_the_population_under_a_users_tree_is_the_trees_own_measure():
    tree = ptjax.PolyaTree(dist.Normal(0.0, 2.0), 2)
    fit, grid = (
        ptjax.shrink(DATA.take([0, 1, 2]), tree, sampler="gibbs", num_chains=16),
        np.linspace(-9, 9, 20),
    )
    measure = ptjax.RandomMeasure(tree.partition, jnp.log(fit.masses[0, 0]))
    np.testing.assert_allclose(fit.population_cdf(grid)[0, 0], measure.cdf(grid), atol=1e-5)
    np.testing.assert_allclose(
        fit.population_pdf(grid)[0, 0], np.exp(measure.log_prob(grid)), rtol=1e-4
    )


def test_new_units_and_observations_follow_the_predictive(fit):
    values = fit.sample_new_units().ravel()
    assert (
        stats.kstest(values, lambda x: fit.thinned(400).population_cdf(x).mean(axis=(0, 1))).pvalue
        > 1e-3
    )
    grid = np.linspace(-25, 25, 1001)
    cdf = integrate.cumulative_trapezoid(
        np.exp(fit.log_predictive(ptjax.NormalData(grid, 2))), grid, initial=0
    )
    observations = fit.sample_new_observations(ptjax.NormalData(0, 2)).ravel()
    assert stats.kstest(observations, lambda x: np.interp(x, grid, cdf)).pvalue > 1e-3


def test_probabilities_agree_with_intervals(fit):
    row = fit.summary(0.8).iloc[7]
    found = [
        fit.probability(row["lower"], row["upper"]),
        fit.probability(above=row["upper"]),
        fit.probability(below=row["lower"]),
    ]
    np.testing.assert_allclose(np.array(found)[:, 7], [0.8, 0.1, 0.1], atol=1e-6)


def test_both_ways_of_ranking_agree(fit, monkeypatch):
    joint = fit.ranks()
    assert joint["mean"].sum() == pytest.approx(100 * 101 / 2)
    monkeypatch.setattr(ranks, "UNITS_RANKED_JOINTLY", 0)
    # The stated approximation, plus four Monte Carlo errors of a 5% point from 1,000 joint draws.
    sd = (joint["upper"] - joint["lower"]) / 3.29
    limit = np.sqrt(100) / 2 + 4 * sd * np.sqrt(0.05 * 0.95 / 1000) / stats.norm.pdf(1.645)
    assert np.abs(fit.ranks() - joint).le(limit, axis=0).all(axis=None)


def test_a_saved_fit_loads_whole(fit, tmp_path):
    fit.save(tmp_path / "fit.npz")
    loaded = ptjax.load(tmp_path / "fit.npz")
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    pd.testing.assert_frame_equal(loaded.loo(), fit.loo())
    assert loaded.to_dataset().equals(fit.to_dataset()) and repr(loaded) == repr(fit)
    with pytest.raises(ptjax.InputError, match="does not need base"):
        ptjax.load(tmp_path / "fit.npz", base=dist.Normal())


@pytest.mark.slow
def test_a_built_in_base_loads_as_data_and_users_code_is_asked_for(tmp_path):
    def log_likelihood(theta, x):
        return -((x - theta) ** 2) / 2

    data = ptjax.CustomData(log_likelihood, [[0.0, 2.0]], estimates=[0, 2], std_errors=1)
    fit = ptjax.shrink(
        data, ptjax.PolyaTree(dist.Normal(0.0, 2.0), 2), sampler="gibbs", num_chains=16
    )
    fit.save(tmp_path / "fit")
    loaded = ptjax.load(tmp_path / "fit")
    np.testing.assert_array_equal(loaded.population_cdf([0.3]), fit.population_cdf([0.3]))
    with pytest.raises(ptjax.InputError, match="log_likelihood="):
        loaded.summary()
    pd.testing.assert_frame_equal(
        ptjax.load(tmp_path / "fit", log_likelihood=log_likelihood).summary(), fit.summary()
    )


def test_damaged_and_newer_files_are_refused(tmp_path):
    (tmp_path / "text").write_text("y,n")
    np.savez(tmp_path / "newer.npz", header=json.dumps({"format_version": 99, "kind": "shrink"}))
    for name, message in (("text", "not a fit"), ("newer.npz", "newer ptjax")):
        with pytest.raises(ptjax.InputError, match=message):
            ptjax.load(tmp_path / name)


def test_arviz_reads_the_dataset_and_agrees_on_the_diagnostics(fit):
    arviz = pytest.importorskip("arviz")
    dataset = fit.to_dataset(units=[0, 5])
    assert dataset["theta"].dims == ("chain", "draw", "unit")
    assert float(arviz.ess(dataset)["scale"]) == pytest.approx(
        fit.diagnostics.ess["scale"], rel=0.05
    )
    assert float(arviz.rhat(dataset)["scale"]) == pytest.approx(
        fit.diagnostics.r_hat["scale"], abs=1e-3
    )


def test_poor_diagnostics_are_said_plainly():
    with pytest.warns(ptjax.ConvergenceWarning, match="NOT converged"):
        assert "NOT converged" in repr(ptjax.shrink(DATA, num_samples=10))


@pytest.mark.parametrize("kind", KINDS)
def test_plots_draw_and_keep_dollar_signs_as_text(fit, kind):
    text = r"$\nonsense$"
    options = {"rows": [0, 1], "names": [text, "b"]} if kind == "pairs" else {"label": text}
    options |= {"against": fit.data.columns[1]} if kind == "covariate" else {}
    figure = fit.plot(kind, **options)
    figure.canvas.draw()
    assert r"\$\nonsense\$" in figure.axes[0].get_xlabel() + figure.axes[0].get_ylabel()
    plt.close(figure)


@pytest.mark.slow
def test_the_gibbs_kernel_maps_over_chains_and_data_sets():
    tree = ptjax.PolyaTree(dist.Uniform(0.0, 1.0), 2)
    tables = ([0, 0, 1], [4, 5, 5])
    models = jax.tree.map(
        lambda *x: jnp.stack(x), *(ptjax.make_model(ptjax.BinomialData(y, 5), tree) for y in tables)
    )

    def chain(key, model):
        first, *rest = jax.random.split(key, 4)
        return jax.lax.scan(
            lambda s, k: gibbs.step(k, s, model), gibbs.init(first, model), jnp.stack(rest)
        )[1][-1]

    counts = jax.jit(jax.vmap(jax.vmap(chain, (0, None))))(
        jax.random.split(jax.random.key(0), (2, 50)), models
    )
    assert (counts.sum(axis=-1) == 3).all()
    assert counts[0, :, :2].mean() > 1.4 and counts[1, :, 2:].mean() > 1.4


@pytest.mark.slow
def test_the_gibbs_kernel_reports_an_impossible_unit_as_nan():
    model = ptjax.make_model(
        ptjax.BinomialData([0, 5], 5), ptjax.PolyaTree(dist.Uniform(0.0, 1.0), 2)
    )
    model = model._replace(likelihood=model.likelihood.at[:, 1].set(0))
    state = gibbs.State(jnp.zeros(3))
    assert np.isnan(jax.jit(gibbs.step)(jax.random.key(0), state, model)[0].logits).all()
