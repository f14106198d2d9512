import io

import numpy as np
import pandas as pd
import pytest

import ptjax
from ptjax.cli.main import main

pytestmark = pytest.mark.filterwarnings("error::ptjax.ConvergenceWarning")
RNG = np.random.default_rng(3)
SIZE, FORMULA = 240, "np.log(dose) + arm + C(site)"
TABLE = pd.DataFrame(
    {
        "dose": RNG.lognormal(3, 1, SIZE),
        "arm": RNG.choice(["a", "b"], SIZE),
        "site": np.arange(SIZE) % 12,
        "se": 0.5,
    },
    index=np.arange(SIZE) * 2,
)
SITES = RNG.normal(0, 1, 12)
MEANS = 1 + 0.8 * np.log(TABLE["dose"]) - 2 * (TABLE["arm"] == "b") + SITES[TABLE["site"]]
TRUTH = RNG.normal(MEANS, np.where(TABLE["arm"] == "b", 1.5, 0.4))
TABLE["y"] = RNG.normal(TRUTH, 0.5)
DATA = ptjax.NormalData(TABLE["y"], 0.5)


@pytest.fixture(scope="module")
def fit():
    return ptjax.shrink(DATA, covariates=FORMULA, table=TABLE)


def test_coefficients_agree_with_generalised_least_squares(fit):
    design = np.column_stack([np.ones(SIZE), np.log(TABLE["dose"]), TABLE["arm"] == "b"])
    sites = np.eye(12)[TABLE["site"]]
    covariance = (
        np.diag(0.25 + np.where(TABLE["arm"] == "b", 1.5, 0.4) ** 2) + SITES.var() * sites @ sites.T
    )
    information = design.T @ np.linalg.solve(covariance, design)
    exact = np.linalg.solve(information, design.T @ np.linalg.solve(covariance, TABLE["y"]))
    errors, found = np.diag(np.linalg.inv(information)) ** 0.5, fit.coefficients()
    assert found.index[:4].tolist() == ["Intercept", "np.log(dose)", "arm[T.b]", "C(site)[0]"]
    assert (np.abs(found["mean"][:3] - exact) < 0.6 * errors).all()
    np.testing.assert_allclose(found["sd"][:3], errors, rtol=0.3)
    assert np.corrcoef(found["mean"][3:], SITES)[0, 1] > 0.95
    scale = fit.coefficients(0.99, of="scale").loc["arm[T.b]"]
    assert scale["lower"] < np.log(1.5 / 0.4) < scale["upper"]


def test_the_printed_fit_says_what_it_found(fit):
    for words in (
        "rise with np.log(dose), fall with arm[T.b]",
        "Spreads rise with arm[T.b]",
        "12 levels",
    ):
        assert words in repr(fit)


def test_new_rows_are_scored_by_their_covariates(fit):
    new = pd.DataFrame({"dose": [20, 20, 200], "arm": ["a", "b", "a"], "site": 4})
    table = fit.predict(ptjax.NormalData([np.nan] * 3, 1), table=new)
    np.testing.assert_allclose(
        table["mean"], 1 + 0.8 * np.log(new["dose"]) - [0, 2, 0] + SITES[4], atol=0.5
    )
    assert table["sd"][1] > 2 * table["sd"][0]
    kind = fit.for_rows_like(table=new[1:2])
    np.testing.assert_allclose(
        kind.new_unit_quantiles([0.05, 0.95]), table.loc[1, ["lower", "upper"]]
    )
    simulated = fit.sample_new_observations(ptjax.NormalData([0] * 3, 0.5), table=new)
    np.testing.assert_allclose(simulated.mean((0, 1)), table["mean"], atol=0.15)
    np.testing.assert_allclose(simulated.std((0, 1)), np.hypot(table["sd"], 0.5), rtol=0.1)


def test_the_population_and_leaving_out_know_of_the_covariates(fit):
    cdf = fit.population_cdf(np.quantile(TRUTH, [0.1, 0.5, 0.9])).mean((0, 1))
    np.testing.assert_allclose(cdf, [0.1, 0.5, 0.9], atol=0.05)
    left_out, inside = fit._scorer().log_predictive()[:, 0], fit.log_predictive(DATA, TABLE)
    assert (left_out <= inside).all() and left_out.mean() > ptjax.shrink(DATA).log_predictive(
        DATA
    ).mean() + 0.3


def test_a_saved_fit_predicts_but_runs_no_code_from_the_file(fit, tmp_path):
    fit.save(path := tmp_path / "fit.npz")
    loaded = ptjax.load(path)
    pd.testing.assert_frame_equal(loaded.predict(DATA, table=TABLE), fit.predict(DATA, table=TABLE))
    pd.testing.assert_frame_equal(loaded.coefficients(), fit.coefficients())
    assert repr(loaded) == repr(fit)

    formula = "np.log(dose.abs()) + arm + C(site)"
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {"header": str(arrays["header"]).replace(FORMULA, formula)})
    pd.testing.assert_frame_equal(ptjax.load(path).summary(), fit.summary())
    with pytest.raises(ptjax.InputError, match=r"covariates='np\.log"):
        ptjax.load(path).predict(DATA, table=TABLE)
    trusted = ptjax.load(path, covariates=formula).predict(DATA, table=TABLE)
    pd.testing.assert_frame_equal(trusted, fit.predict(DATA, table=TABLE))


@pytest.mark.parametrize(
    ("formula", "table", "message"),
    [
        ("weight", TABLE, "'weight'"),
        (
            "dose",
            TABLE.assign(dose=TABLE["dose"].where(TABLE.index != 6)),
            "dose is missing in row 3",
        ),
        ("dose + double", TABLE.assign(double=2 * TABLE["dose"]), "double is collinear with dose"),
        ("se", TABLE, "se is collinear with the intercept"),
        ("dose", TABLE[:9], "table has 9 rows but the data have 240"),
        ("dose", TABLE[::-1], "another order"),
        ("dose", None, "give table="),
        (None, TABLE, "give covariates"),
        ("y ~ dose", TABLE, "must be text like"),
        ("dose - 1", TABLE, "intercept"),
        ("I(dose - dose.mean())", TABLE, "depends on the other rows"),
    ],
)
def test_bad_covariates_are_named(formula, table, message):
    with pytest.raises(ptjax.InputError, match=message):
        ptjax.shrink(DATA, covariates=formula, table=table)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.assign(site=99), "site is 99 in row 0.*not seen"),
        (TABLE.assign(arm="c"), "arm is 'c' in row 0.*not seen"),
        (TABLE.drop(columns="site"), "no column named 'site'"),
        (None, "give table="),
    ],
)
def test_bad_new_rows_are_named(fit, table, message):
    with pytest.raises(ptjax.InputError, match=message):
        fit.predict(DATA, table=table)


def test_the_command_line(fit, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv", index=False)
    command = ["shrink", "t.csv", "--normal", "y", "se"]
    assert (
        main([*command, "--covariates", FORMULA, "--coefficients", "c.csv", "--save", "f.npz"]) == 0
    )
    capsys.readouterr()
    pd.testing.assert_frame_equal(
        pd.read_csv("c.csv", index_col="term"), fit.coefficients(), atol=0.1
    )
    assert main([*command, "--load", "f.npz"]) == 0
    expected = ptjax.load("f.npz").predict(DATA, table=TABLE)["mean"]
    np.testing.assert_allclose(pd.read_csv(io.StringIO(capsys.readouterr().out))["mean"], expected)


@pytest.mark.slow
def test_a_meta_regression_agrees_with_reml(data_dir):
    table = pd.read_csv(data_dir / "meta_bcg.csv")
    data = ptjax.NormalData(table["estimate"], table["se"])
    found = ptjax.shrink(
        data, covariates="latitude", table=table, by_precision=False
    ).coefficients()
    assert (np.abs(found["mean"] - [0.25146, -0.029102]) < np.array([0.2491, 0.007196]) / 2).all()
