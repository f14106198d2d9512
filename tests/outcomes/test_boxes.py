"""Two outcomes, against an oracle that knows their normal population."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ptjax
from ptjax.cli.main import main

pytestmark = pytest.mark.filterwarnings("error::ptjax.ConvergenceWarning")
RNG, SIZE, NAMES = np.random.default_rng(0), 350, ["sales", "speed"]
X, ERRORS = RNG.normal(size=SIZE), np.array([1.0, 40.0])
COVARIANCE, MEANS = np.array([[1, 40], [40, 2500.0]]), np.column_stack([2 * X, 1000 + 0 * X])
RHO = RNG.uniform(-0.6, 0.2, SIZE)
NOISE = np.outer(ERRORS, ERRORS) * np.where(np.eye(2), 1, RHO[:, None, None])
TRUTH = MEANS + RNG.multivariate_normal([0, 0], COVARIANCE, SIZE)
Y = TRUTH + (np.linalg.cholesky(NOISE) @ RNG.normal(size=(SIZE, 2, 1)))[..., 0]
Y[:20, 0], Y[15:40, 1] = np.nan, np.nan
TABLE = pd.DataFrame(Y, [f"test {k}" for k in range(SIZE)], NAMES).assign(x=X, rho=RHO)
DATA = ptjax.MultivariateNormalData(TABLE[NAMES], ERRORS, RHO)


@pytest.fixture(scope="module")
def fit():
    return ptjax.shrink(DATA, covariates="x", table=TABLE)


@pytest.fixture(scope="module")
def summary(fit):
    return fit.summary()


def oracle():
    """Each unit's posterior mean and covariance."""
    gains = COVARIANCE @ np.linalg.inv(COVARIANCE + NOISE + 1e14 * np.isnan(Y)[:, None] * np.eye(2))
    return MEANS + (gains @ np.nan_to_num(Y - MEANS)[..., None])[
        ..., 0
    ], COVARIANCE - gains @ COVARIANCE


def test_units_match_the_oracle_with_missing_outcomes_and_correlated_errors(summary):
    means, covariances = oracle()
    sds = np.sqrt(np.einsum("rjj->rj", covariances)).ravel()
    assert summary.index[:3].tolist() == [
        ("test 0", "sales"),
        ("test 0", "speed"),
        ("test 1", "sales"),
    ]
    assert np.sqrt(np.mean(((summary["mean"] - means.ravel()) / sds) ** 2)) < 0.25
    assert np.abs(np.log(summary["sd"] / sds)).mean() < 0.1
    np.testing.assert_allclose(summary["upper"] - summary["lower"], 3.29 * summary["sd"], rtol=0.08)


def test_the_population_has_the_true_correlation_and_coefficients(fit):
    found = fit.correlations(0.99).loc[("sales", "speed")]
    assert found["lower"] < 0.8 < found["upper"] and found["sd"] < 0.1
    slopes = fit.coefficients().xs("x", level="term")
    assert (np.abs(slopes["mean"] - [2, 0]) < 3 * slopes["sd"]).all()
    np.testing.assert_allclose(slopes["sd"], np.sqrt([2 / 330, 4100 / 325]), rtol=0.25)
    assert fit.population_summary().at[("speed", "sd"), "mean"] == pytest.approx(50, rel=0.15)
    assert "Correlation of sales and speed" in repr(fit)
    assert fit.to_dataset()["correlation"].mean() == pytest.approx(found["mean"])


@pytest.mark.slow
def test_joint_draws_and_probabilities_agree_with_the_summary_and_the_oracle(fit, summary):
    draws = np.concatenate(fit.sample_units(np.arange(10, 42))).reshape(-1, 64)
    own = summary[20:84]
    assert np.abs((draws.mean(axis=0) - own["mean"]) / own["sd"]).max() < 5 / len(draws) ** 0.5
    np.testing.assert_allclose(draws.std(axis=0), own["sd"], rtol=0.12)
    exact = [
        stats.multivariate_normal(-m, c).cdf([0, -1000]) for m, c in zip(*oracle(), strict=True)
    ]
    assert np.abs(fit.probability(above={"sales": 0, "speed": 1000}) - exact).mean() < 0.03


@pytest.mark.slow
def test_decisions_on_one_outcome_use_the_other(fit, summary):
    means = summary["mean"].unstack(sort=False)
    best = fit.top(10)
    assert best.index.equals(summary.index)
    assert set(best.xs("speed", level="outcome").query("selected").index) == set(
        means["speed"].nlargest(10).index
    )
    total = fit.total(np.arange(40), outcome="speed")
    assert total["mean"] == pytest.approx(means["speed"][:40].sum())
    assert total["sd"] == pytest.approx(np.sqrt(oracle()[1][:40, 1, 1].sum()), rel=0.25)


@pytest.mark.slow
def test_a_saved_fit_gives_the_same_answers_from_the_command_line(fit, summary, tmp_path, capsys):
    fit.save(saved := tmp_path / "fit.npz")
    pd.testing.assert_frame_equal(ptjax.load(saved).summary(), summary)
    TABLE.to_csv(table := tmp_path / "tests.csv", index=False)
    columns = ["--normal", "sales", "1", "--normal", "speed", "40", "--correlation", "rho"]
    more = ["--joint-above", "0", "nan", "--above", "0", "--correlations", str(tmp_path / "r.csv")]
    assert main(["shrink", str(table), *columns, "--load", str(saved), *more]) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    np.testing.assert_allclose(found[["sales_mean", "speed_mean"]].stack(), summary["mean"], 1e-5)
    np.testing.assert_allclose(found["joint_probability"], found["sales_probability"], atol=0.03)
    assert pd.read_csv(tmp_path / "r.csv").at[0, "second"] == "speed"


def test_new_units_that_are_far_or_exact_keep_their_estimates(fit):
    new = ptjax.MultivariateNormalData([[300, 1000], [1.5, np.nan]], [[1, 40], [0, 1]])
    found = fit.predict(new, table={"x": [0, 0]})
    assert found["mean"].iloc[0] == pytest.approx(300, abs=1)
    assert found[["mean", "sd", "lower"]].iloc[2].tolist() == [1.5, 0, 1.5]
    assert found["mean"].iloc[3] == pytest.approx(1060, abs=15)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("joint", {}), ("correlations", {}), ("caterpillar", {"outcome": "speed"})],
)
def test_plots_name_their_outcomes(fit, kind, options):
    figure = fit.plot(kind, **options)
    assert any("speed" in text.get_text() for text in figure.findobj(plt.Text))
    plt.close(figure)


NOT_DEFINITE = np.array([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones(5), 1), "2 to 50 outcomes"),
        ((np.ones((5, 51)), 1), "2 to 50 outcomes"),
        ((np.ones((5, 2)), np.ones((5, 3))), "must match"),
        ((np.ones((2, 2)), [[1, 1], [1, -1]]), "std_errors of outcome 1 is -1 in row 1"),
        ((np.ones((5, 3)), 1, NOT_DEFINITE), "not positive definite"),
        ((np.ones((2, 3)), 1, [np.eye(3), NOT_DEFINITE]), "row 1.*not positive definite"),
        ((np.ones((5, 2)), 1, np.eye(3)), r"must be \(2, 2\)"),
        ((np.ones((5, 2)), 1, 2 * np.eye(2)), "ones on its diagonal"),
        ((np.ones((5, 2)), 1, [[1, 0.5], [0, 1]]), "not symmetric"),
        (([[1, np.nan], [2, np.nan]], 1), "outcome 1 is missing in every row"),
    ],
)
def test_bad_data_are_refused(arguments, message):
    with pytest.raises(ptjax.InputError, match=message):
        ptjax.shrink(ptjax.MultivariateNormalData(*arguments))


@pytest.mark.parametrize("option", [{"null": 0}, {"support": (0, None)}, {"sampler": "gibbs"}])
def test_options_for_one_outcome_are_refused(option):
    with pytest.raises(ptjax.InputError, match="for data of one outcome"):
        ptjax.shrink(DATA, **option)
