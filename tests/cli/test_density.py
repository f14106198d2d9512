import numpy as np
import pandas as pd
import pytest

import ptjax
from ptjax.cli.main import main

RNG = np.random.default_rng(0)
DAYS = np.r_[RNG.gamma(3, 10, 60), RNG.gamma(3, 20, 60)]
FRAME = pd.DataFrame({"days": DAYS, "arm": np.repeat(["$a$", "b"], 60), "died": 1, "n": 2})


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command, frame=FRAME):
        frame.to_csv("in.csv", index=False)
        verb, *options = command.split()
        return main([verb, "in.csv", *options]), *capsys.readouterr()

    return run


def test_density_writes_what_the_function_gives(run, tmp_path):
    status, out, _ = run("density days --at-least 0 --out o.csv --plot p.png --save f.npz")
    fit, curves = ptjax.fit_density(DAYS, support=(0, None)), pd.read_csv("o.csv")
    assert status == 0
    assert "50% quantile" in out
    assert "Density of 120 values" in out
    np.testing.assert_allclose(curves["pdf"], fit.pdf(curves["x"]), rtol=1e-5)
    assert (curves["cdf_lower"] < curves["cdf_upper"]).all()
    assert ptjax.load("f.npz").log_evidence == pytest.approx(fit.log_evidence)
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture(scope="module")
def fit():
    return ptjax.fit_density(DAYS, support=(0, None))


@pytest.mark.parametrize("option", ["--event died", "--upper end"])
def test_censoring_reaches_the_fit(run, fit, monkeypatch, option):
    seen = []
    # The sampler has its own tests, and compiles slowly.
    monkeypatch.setattr(ptjax, "fit_density", lambda x, **_: seen.append(x) or fit)
    died = DAYS < 90
    frame = FRAME.assign(died=died * 1, days=DAYS.clip(max=90), end=np.where(died, DAYS, np.nan))
    assert run(f"density days {option}", frame)[0] == 0
    np.testing.assert_allclose(seen[0].lower, DAYS.clip(max=90))
    np.testing.assert_allclose(seen[0].upper, np.where(died, DAYS, np.inf))


def test_compare_groups_columns_and_a_family(run, tmp_path):
    expected = f"log Bayes factor {ptjax.two_sample(DAYS[:60], DAYS[60:]).log_bayes_factor:.2f}"
    out = run("compare days --by arm --plot p.svg --out o.csv --differences d.csv --sensitivity")[1]
    assert f"$a$ against b: {expected}" in out
    assert "b less $a$ with 90% intervals" in out
    assert "concentration" in out
    median = pd.read_csv("d.csv", index_col="probability").loc[0.5]
    assert median["lower"] < np.median(DAYS[60:]) - np.median(DAYS[:60]) < median["upper"]
    assert "$a$" in (tmp_path / "p.svg").read_text()
    assert pd.read_csv("o.csv")["log_bayes_factor"].is_monotonic_decreasing

    wide = pd.DataFrame({"a": pd.Series(DAYS[:50]), "b": pd.Series(DAYS[60:])})
    _, out, err = run("compare a --against b", wide)
    assert f"{ptjax.two_sample(DAYS[:50], DAYS[60:]).log_bayes_factor:.2f}" in out
    assert "Skipped 10 empty cells of a" in err

    expected = ptjax.goodness_of_fit(DAYS, "exponential", weights=2).log_bayes_factor
    assert f"{expected:.2f}" in run("compare days --family exponential --weights n")[1]


def test_several_columns_are_points(run, tmp_path, monkeypatch):
    monkeypatch.setattr("ptjax.boxes.driver.DEPTH", 8)
    frame = FRAME.assign(age=np.random.default_rng(1).normal(50, 9, 120))
    out = run("density days age --out o.csv --plot p.svg --save f.npz", frame)[1]
    assert "correlation of days and age" in out
    grid = pd.read_csv("o.csv")[::97]
    np.testing.assert_allclose(grid["estimate"], ptjax.load("f.npz").pdf(grid))
    assert "age" in (tmp_path / "p.svg").read_text()

    points = frame[["days", "age"]]
    expected = ptjax.two_sample(points[:60], points[60:]).log_bayes_factor
    out = run("compare days age --by arm --out r.csv --plot c.svg", frame)[1]
    assert f"$a$ against b: log Bayes factor {expected:.2f}" in out
    assert "age_lower" in pd.read_csv("r.csv")
    assert "$a$" in (tmp_path / "c.svg").read_text()


@pytest.mark.parametrize(
    ("command", "change", "message"),
    [
        ("density", {}, "name one after the file"),
        ("density days", {"days": np.nan}, "row 5: days is nan"),
        ("density days --at-least 0", {"days": -1}, "row 5: days is -1"),
        ("density days --event died", {"died": 2}, "row 5: died is 2"),
        ("density days --plot-kind cdf", {}, "give --plot too"),
        ("density days --out in.csv", {}, "it is an input file"),
        ("density n days", {"days": np.nan}, "row 5: days is nan"),
        ("density days n", {}, "n is constant"),
        ("density days n --at-least 0", {}, "--at-least is for one column"),
        ("compare days n --against died", {}, "--against is for one column"),
        ("compare n days --by arm", {"days": np.nan}, "row 5: days is nan"),
        ("compare days --by arm", {"arm": "c"}, "needs exactly two"),
        ("compare days --by arm", {"arm": ""}, "row 5: arm is empty"),
        ("compare days --by arm --weights n", {"n": -1}, "row 5: n is -1"),
        ("compare days --family weibull", {"days": -1}, "row 5: days is -1"),
        ("compare days --by arm --rounding 1", {}, "closer than that"),
        ("compare days --family normal --differences d.csv", {}, "needs two samples"),
        ("compare days --family normal --rounding 1", {}, "closer than that"),
        ("compare days --by arm --out a.csv --differences a.csv", {}, "same file name"),
        ("compare days --family gauss", {}, "one of normal"),
    ],
)
def test_bad_input_exits_with_one_message(run, command, change, message):
    frame = FRAME.copy()
    for column, value in change.items():
        frame.loc[3, column] = value
    status, out, err = run(command, frame)
    assert (status, out) == (2, "")
    assert message in err
