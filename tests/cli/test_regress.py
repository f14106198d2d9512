import io
from pathlib import Path

import arviz
import numpy as np
import pandas as pd
import pytest

import ptjax
from ptjax.cli.main import main

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"Dose": RNG.normal(size=300).round(4), "site": RNG.choice(["01", "02"], 300)})
FRAME["days"] = (FRAME["Dose"] + (FRAME["site"] == "02") + RNG.lognormal(size=300)).round(6)
FORMULA = "days ~ dose + C(site)"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(options="", frame=FRAME, formula=FORMULA, **dialect):
        frame.to_csv("in.csv", index=False, **dialect)
        status = main(["regress", "in.csv", "--formula", formula, *options.split()])
        return status, *capsys.readouterr()

    return run


def test_it_writes_what_the_function_gives_and_predicts_from_a_saved_fit(run):
    options = "--coefficients c.csv --errors e.csv --plot p.png --save f.npz --draws d.nc"
    status, out, _ = run(options, sep=";", decimal=",")
    fit = ptjax.regress(FORMULA, FRAME.rename(columns={"Dose": "dose"}))
    assert status == 0
    assert "C(site)[T.02]" in out
    np.testing.assert_allclose(pd.read_csv("c.csv", index_col="term"), fit.summary())
    assert all(Path(name).stat().st_size for name in ("e.csv", "p.png"))
    smoothed = arviz.loo(arviz.from_netcdf("d.nc"))
    assert smoothed.elpd == pytest.approx(fit.loo()["log_predictive"].sum(), abs=1)

    new = pd.DataFrame({"dose": [0.5], "site": ["02"]})
    table = pd.read_csv(io.StringIO(run("--load f.npz", new)[1]), dtype={"site": str})
    pd.testing.assert_frame_equal(table, new.join(fit.predict(new)))
    status, _, err = run("--load f.npz", new.assign(site="03"))
    assert status == 2
    assert "in.csv, row 2: site is '03': the fit has not seen" in err


def spoil(column, value):
    return FRAME.assign(**{column: FRAME[column].astype(object).mask(FRAME.index == 4, value)})


@pytest.mark.parametrize(
    ("options", "frame", "formula", "message"),
    [
        ("", FRAME, "days ~ age", "'age', which is neither a function nor a column"),
        ("", spoil("Dose", ""), FORMULA, "row 6: dose is missing"),
        ("", spoil("Dose", "1.2x"), FORMULA, "row 6: Dose is '1.2x'"),
        ("", spoil("site", ""), FORMULA, "row 6: site is missing"),
        ("--event dose", FRAME, "days ~ .", "row 2: dose is"),
        ("--load f.npz --seed 1", FRAME, FORMULA, "--seed needs a new fit"),
        ("--plot-kind errors", FRAME, FORMULA, "give --plot too"),
        ("--out a.csv --errors a.csv", FRAME, FORMULA, "same file name"),
    ],
)
def test_bad_input_exits_with_one_message(run, options, frame, formula, message):
    status, out, err = run(options, frame, formula)
    assert (status, out) == (2, "")
    assert message in err
