"""Unknown variances, a null share that follows a covariate, and an empirical null."""

import io

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import ptjax
from ptjax.cli.main import main
from ptjax.likelihoods.empirical_null import with_empirical_null
from ptjax.likelihoods.moderated import Moderated
from ptjax.numerics.quadrature import gauss_rule

pytestmark = pytest.mark.filterwarnings("error::ptjax.ConvergenceWarning")
RNG, SIZE, PRIOR_DF = np.random.default_rng(0), 2000, 8
X, DF = RNG.normal(size=SIZE), RNG.choice([2.0, 5.0], SIZE)
SDS = np.sqrt(np.exp(-X) * PRIOR_DF / RNG.chisquare(PRIOR_DF, SIZE))
SHARES = np.where(X > 0.5, 0.5, 0.03)
TRUTH = (RNG.random(SIZE) < SHARES) * RNG.normal(0, 4, SIZE)
GENES = pd.DataFrame(
    {"y": RNG.normal(TRUTH, SDS), "se": SDS * np.sqrt(RNG.chisquare(DF) / DF), "df": DF, "x": X}
)
GENES.loc[0, "se"], GENES.loc[1, "y"] = 0, np.nan
DATA = ptjax.NormalData(GENES["y"], GENES["se"], df=GENES["df"])


@pytest.fixture(scope="module")
def fit():
    return ptjax.shrink(DATA, null=0, covariates="x", table=GENES, by_precision=False)


@pytest.fixture(scope="module")
def summary(fit):
    return fit.summary()


def true_gammas():
    """Each gene's precision given its sample variance, under the true population."""
    return (PRIOR_DF + DF) / 2, (PRIOR_DF * np.exp(-X) + DF * GENES["se"].to_numpy() ** 2) / 2


def test_shrunken_errors_are_those_of_the_true_population(summary):
    shapes, rates = true_gammas()
    ratios = (summary["shrunken_se"] / np.sqrt(rates / shapes)).drop(1)
    assert np.abs(np.log(ratios)).mean() < 0.04
    assert summary.at[0, "shrunken_se"] > 0.3 * SDS[0] and summary.at[0, "sd"] > 0


def test_discoveries_keep_their_rate_under_the_oracles_posterior(summary):
    shapes, rates = true_gammas()
    variances = rates[:, None] / stats.gamma(shapes[:, None]).ppf((np.arange(200) + 0.5) / 200)
    null, effect = (
        stats.norm.pdf(GENES[["y"]], 0, np.sqrt(variances + x)).mean(axis=1) for x in (0, 16)
    )
    lfdr = (1 - SHARES) * null / ((1 - SHARES) * null + SHARES * effect)
    found = summary["q_value"] <= 0.1
    assert lfdr[found].mean() == pytest.approx(0.1, abs=0.04)
    assert np.nanmean(np.abs(summary["lfdr"] - lfdr)) < 0.04
    assert np.mean((summary["lower"] <= TRUTH) & (summary["upper"] >= TRUTH)) > 0.88
    surest = summary.nsmallest(300, "lfsr")
    assert surest["s_value"].iloc[-1] == pytest.approx(surest["lfsr"].mean())


@pytest.mark.slow
def test_the_null_share_follows_the_covariate_everywhere_it_is_used(fit, summary):
    assert fit.coefficients(of="null").at["x", "upper"] < 0
    assert fit.hyperparameters["null_share"].mean() == pytest.approx(1 - SHARES.mean(), abs=0.04)
    for x, share in ((-1.0, 0.97), (1.3, 0.5)):
        own = fit.for_rows_like(table={"x": [x]})
        assert np.diff(own.population_cdf([-1e-9, 0])).mean() == pytest.approx(share, abs=0.1)
    draws = fit.sample_units(np.arange(32))
    np.testing.assert_allclose(np.mean(draws == 0, axis=(0, 1)), summary["lfdr"][:32], atol=0.06)
    assert "The odds of being null fall with x" in repr(fit)


def test_a_saved_fit_scores_new_genes_from_the_command_line(fit, tmp_path, capsys):
    fit.save(saved := tmp_path / "fit.npz")
    GENES[:20].to_csv(table := tmp_path / "genes.csv", index=False)
    assert (
        main(["shrink", str(table), "--normal", "y", "se", "--df", "df", "--load", str(saved)]) == 0
    )
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    expected = fit.predict(DATA.take(np.arange(20)), table=GENES[:20])
    np.testing.assert_allclose(found[expected.columns], expected, rtol=1e-5, atol=1e-9)


def test_the_moderated_likelihood_is_the_integral_over_the_variance(x64):
    weights, offsets, variances = np.array([[0.3, 0.7], [-1.5, 1.0], [0.05, 0.4]])
    family = Moderated(weights, offsets, variances, np.float64(0.2), np.zeros((1, 2, 0)), 0)
    rows, thetas = (np.array([0.5]), np.array([1.1]), np.array([3.0])), np.array([0.5, 2.0, -4.0])
    precisions = np.exp(np.linspace(-12, 6, 4001))[:, None]
    gammas = stats.gamma(1 / variances + 0.5, scale=np.exp(0.2 + offsets) * variances)
    masses = (
        gammas.pdf(precisions) * precisions**2 * stats.chi2(3).pdf(3 * 1.1**2 * precisions)
    ) @ weights
    exact = masses @ stats.norm(thetas, precisions**-0.5).pdf(0.5) / masses.sum()
    np.testing.assert_allclose(
        np.exp(jax.jit(Moderated.log_prob)(family, thetas, [x[0] for x in rows])), exact, rtol=1e-4
    )
    heights = family.curves(rows, 1.0)[0].log_height(jax.numpy.asarray(thetas[:, None] - 0.5))
    np.testing.assert_allclose(np.exp(heights[:, 0]), exact, rtol=0.03)


@given(st.integers(0, 1000), st.integers(1, 5))
def test_a_gauss_rule_keeps_twice_as_many_moments_as_it_has_nodes(seed, size):
    rng = np.random.default_rng(seed)
    points, masses = rng.normal(size=(30, 3)), rng.dirichlet(np.ones(30), 3).T
    nodes, weights = gauss_rule(points, masses, size)
    for power in range(2 * size):
        exact = np.sum(masses * points**power, axis=0)
        np.testing.assert_allclose(np.sum(weights * nodes**power, axis=1), exact, atol=1e-8)


@pytest.mark.parametrize(("centre", "width"), [(0, 1), (-0.4, 1.5), (0.2, 0.8)])
def test_an_empirical_null_finds_the_nulls_among_effects(centre, width):
    rng = np.random.default_rng(1)
    effects = (rng.random(20_000) < 0.1) * rng.normal(3, 3, 20_000)
    errors = rng.uniform(0.5, 2, effects.size)
    data = ptjax.NormalData(5 + errors * rng.normal(centre + width * effects, width), errors)
    family = with_empirical_null(data, 5).family
    assert family.centre == pytest.approx(centre, abs=0.05 * width)
    assert family.width == pytest.approx(width, rel=0.03)


@pytest.mark.slow
def test_overdispersed_nulls_are_not_discoveries():
    z = 1.5 * special.ndtri((np.arange(1000) + 0.5) / 1000) + 0.3
    data = ptjax.NormalData(np.append(z, np.linspace(7, 12, 20)), 1)
    fit = ptjax.shrink(data, null=0, empirical_null=True)
    assert 20 <= np.sum(fit.summary()["q_value"] <= 0.1) <= 24
    assert fit.predict(ptjax.NormalData(3.0, 1)).at[0, "lfdr"] > 0.9
    assert "z-values have mean 0." in repr(fit)


@pytest.mark.slow
def test_an_rna_seq_table_has_more_discoveries_than_ihw(data_dir):
    genes = pd.read_csv(data_dir / "airway_deseq2.csv")
    data = ptjax.NormalData(genes["estimate"], genes["se"])
    fit = ptjax.shrink(data, null=0, covariates="np.log(base_mean)", table=genes)
    assert np.sum(fit.summary()["q_value"] <= 0.1) > 4890


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ptjax.NormalData([1, 2], 1, df=[3, 0]), "df is 0 in row 1"),
        (lambda: ptjax.NormalData([1, 2], 1, df=3, exact=True), "no unit is exact"),
        (lambda: ptjax.shrink(ptjax.NormalData([1, 2], 0, df=3)), "every standard error is 0"),
        (lambda: ptjax.shrink(ptjax.NormalData(X, 1), empirical_null=True), "needs a null"),
        (lambda: ptjax.shrink(ptjax.NormalData(X[:50], 1), null=0, empirical_null=True), "200"),
        (
            lambda: ptjax.shrink(
                ptjax.NormalData(X, 1), null=0, covariates="x", table=GENES, sampler="gibbs"
            ),
            "no Gibbs step",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ptjax.InputError, match=message):
        call()
