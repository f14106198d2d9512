"""Selected results, and values with a stated support."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import ptjax
from ptjax.cli.main import main
from ptjax.likelihoods.bounded import within

pytestmark = pytest.mark.filterwarnings("error::ptjax.ConvergenceWarning")
RNG = np.random.default_rng(0)
ERRORS = RNG.uniform(0.05, 0.35, 1500)
ESTIMATES = RNG.normal(RNG.normal(0.2, 0.2, 1500), ERRORS)
KEPT = (ESTIMATES / ERRORS > 1.96) | (RNG.random(1500) < 0.1)
Y, SE = ESTIMATES[KEPT][:300], ERRORS[KEPT][:300]
DATA = ptjax.NormalData(Y, SE)


@pytest.fixture(scope="module")
def fit():
    return ptjax.shrink(DATA, selection=ptjax.SignificanceFilter(z=[1.96]), by_precision=False)


def hedges(free):
    """Each study's log density under a normal population and one step."""
    studies, chance = stats.norm(free[0], np.hypot(free[1], SE)), np.exp(free[2])
    passing = chance + (1 - chance) * studies.sf(1.96 * SE)
    return studies.logpdf(Y) + free[2] * (Y / SE < 1.96) - np.log(passing)


def test_a_normal_population_agrees_with_the_parametric_selection_model(fit):
    best = optimize.minimize(lambda x: -hedges(x).sum(), [0.2, 0.2, -1])
    errors, steps = np.sqrt(np.diag(best.hess_inv)), fit.selection_steps()
    mean = fit.population_summary().loc["mean"]
    assert mean["mean"] == pytest.approx(best.x[0], abs=0.7 * errors[0])
    assert 0.8 * errors[0] < mean["sd"] < 1.6 * errors[0]
    assert np.log(steps.at["z < 1.96", "mean"]) == pytest.approx(best.x[2], abs=errors[2])
    assert steps["units"].tolist() == [np.sum(Y / SE < 1.96), np.sum(Y / SE > 1.96)]
    assert np.mean(np.abs(fit.log_predictive(DATA) - hedges(best.x))) < 0.06


def test_simulated_tables_have_passed_the_filter(fit):
    replicates = fit.thinned(40).sample_new_observations()
    assert np.mean(replicates / SE > 1.96) == pytest.approx(np.mean(Y / SE > 1.96), abs=0.03)


def test_the_command_gives_the_same_fit_and_saves_the_filter(fit, tmp_path, capsys):
    pd.DataFrame({"y": Y, "se": SE}).to_csv(table := tmp_path / "studies.csv", index=False)
    options = ["--selection", "1.96", "--chances", "nan", "1", "--no-by-precision"]
    saved = tmp_path / "fit.npz"
    assert main(["shrink", str(table), "--normal", "y", "se", *options, "--save", str(saved)]) == 0
    assert "Relative chance of z < 1.96" in capsys.readouterr().err
    np.testing.assert_allclose(ptjax.load(saved).selection_steps(), fit.selection_steps(), rtol=0.1)


@pytest.mark.slow
def test_a_table_of_significant_results_alone_gives_the_population_of_all():
    rng = np.random.default_rng(1)
    errors = rng.uniform(0.05, 0.4, 1500)
    estimates = rng.normal(rng.normal(0.15, 0.3, 1500), errors)
    kept = np.abs(estimates / errors) > 1.96
    selection = ptjax.SignificanceFilter(1.96, two_sided=True, chances=[0, 1])
    fit = ptjax.shrink(ptjax.NormalData(estimates[kept], errors[kept]), selection=selection)
    found = fit.population_summary(0.99)
    assert found.at["mean", "lower"] < 0.15 < found.at["mean", "upper"] < estimates[kept].mean()
    assert found.at["sd", "lower"] < 0.3 < found.at["sd", "upper"] < estimates[kept].std()


@given(st.lists(st.integers(-30, 30), min_size=1, max_size=4, unique=True), st.booleans())
def test_the_jumps_add_up_to_each_steps_chance(tenths, two_sided):
    z = np.unique(np.abs(tenths) + 1 if two_sided else tenths) / 10
    selection, chances = ptjax.SignificanceFilter(z, two_sided), 1 + np.arange(len(z) + 1) ** 2
    points = np.linspace(-4, 4, 81)[:, None] + 0.013
    beyond = np.where(selection.cuts < 0, points < selection.cuts, points > selection.cuts)
    jumps = chances @ selection.to_jumps
    expected = chances[np.searchsorted(z, np.abs(points) if two_sided else points)][:, 0]
    np.testing.assert_allclose(jumps[0] + beyond @ jumps[1:], expected)


@pytest.mark.slow
def test_a_stated_support_matches_the_oracle_and_is_saved(tmp_path):
    rng = np.random.default_rng(2)
    y = rng.normal(3 - rng.exponential(size=150))
    fit = ptjax.shrink(ptjax.NormalData(np.append(y, np.nan), 1), support=(None, 3))
    table, gap = fit.summary()[:-1], 3 - y - 1
    exact = 3 - gap - stats.norm.pdf(gap) / special.ndtr(gap)
    assert np.sqrt(np.mean((table["mean"] - exact) ** 2)) < 0.2
    assert fit.summary()["upper"].max() < 3 and fit.population_cdf([3.0]).min() > 1 - 1e-6
    fit.save(tmp_path / "fit.npz")
    assert 2.9 < ptjax.load(tmp_path / "fit.npz").predict(ptjax.NormalData(30, 1)).at[0, "mean"] < 3


@pytest.mark.parametrize(
    ("data", "support"),
    [
        (ptjax.NormalData([-40, -1, 0.2, 30], [1, 2, 0.01, 1]), (0, None)),
        (ptjax.StudentTData([-9, 0.5, 7], 1, df=4), (-1, 2)),
        (ptjax.BinomialData([0, 3, 20], 20), (0.25, None)),
        (ptjax.PoissonData([0, 4, 90]), (None, 10)),
    ],
)
def test_the_rough_place_of_a_bounded_likelihood_holds_its_mass(data, support, x64):
    bounded, x = within(data, support), np.linspace(-25, 25, 20_001)
    family = bounded.family
    slopes = family.support.to_link(family.support.from_link(x))[1]
    logs = jax.vmap(lambda row: family.log_prob_at_link(x, row))(bounded.columns)
    masses = special.softmax(np.asarray(logs) - np.log(slopes), axis=1)
    assert not np.isnan(
        jax.vmap(lambda row: family.log_prob_at_link(9 * x, row))(bounded.columns)
    ).any()
    centres, widths = family.approximate(bounded.columns)
    sds = np.sqrt(masses @ x**2 - (masses @ x) ** 2)
    assert (np.abs(masses @ x - centres) < 4 * widths).all()
    assert (np.abs(np.log(sds / widths)) < np.log(3)).all()


ONLY_SIGNIFICANT = ptjax.SignificanceFilter(chances=[0, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: ptjax.shrink(ptjax.NormalData([3, 1.96, 1], 1), selection=ONLY_SIGNIFICANT),
            "row 2",
        ),
        (
            lambda: ptjax.shrink(ptjax.PoissonData([3, 1]), selection=ONLY_SIGNIFICANT),
            "standard err",
        ),
        (lambda: ptjax.shrink(DATA, selection=[1.96]), "SignificanceFilter"),
        (lambda: ptjax.shrink(DATA, selection=ONLY_SIGNIFICANT, support=(0, 9)), "with support"),
        (lambda: ptjax.SignificanceFilter([2, 1]), "rising"),
        (lambda: ptjax.SignificanceFilter([-2], two_sided=True), "positive"),
        (lambda: ptjax.SignificanceFilter(chances=[None, 0]), "stated above 0"),
        (lambda: ptjax.SignificanceFilter(chances=[1]), "give 2"),
        (lambda: ptjax.shrink(ptjax.BinomialData([1], 3), support=(2, 3)), "values lie in"),
        (lambda: ptjax.shrink(ptjax.NormalData([1, -1], [1, 0]), support=(0, 9)), "row 1"),
        (lambda: ptjax.shrink(DATA, support=(1, None), null=0), "null is 0"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ptjax.InputError, match=message):
        call()
