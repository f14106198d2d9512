import io
import subprocess
import sys
from pathlib import Path

import arviz
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ptjax
from ptjax.cli.main import main
from ptjax.cli.verbs.shrink import _write_results
from ptjax.results.printing import interval_line

LOTS = str(Path(__file__).parents[2] / "configs" / "welding_lots.csv")
BINOMIAL = ["--binomial", "defects", "inspected"]


def shrink(capsys, *arguments):
    status = main(["shrink", *map(str, arguments)])
    return status, *capsys.readouterr()


def test_the_result_is_the_functions_beside_the_input(capsys):
    status, out, err = shrink(capsys, LOTS, "--binomial", "Defects", 5, "--level", 0.8)
    expected = ptjax.shrink(ptjax.BinomialData([0, 1, 0, 0, 5, 0], 5)).summary(0.8)
    assert status == 0 and "converged" in err
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(out)), pd.read_csv(LOTS).join(expected))


@pytest.mark.slow
def test_the_papers_prior(capsys):
    out = shrink(
        capsys, LOTS, *BINOMIAL, "--base", "uniform", 0, 1, "--depth", 1, "--sampler", "gibbs"
    )[1]
    assert pd.read_csv(io.StringIO(out))["mean"][4] == pytest.approx(0.827559, abs=0.005)


def test_every_output_and_scoring_with_the_saved_fit(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = "--out a.parquet --plot a.png --save a.npz --draws a.nc --population p.csv"
    assert (
        shrink(capsys, LOTS, *BINOMIAL, "--above", 0.5, "--ranks", "--loo", *files.split())[0] == 0
    )
    table = pd.read_parquet("a.parquet")
    assert (
        table["probability"].idxmax()
        == table["rank_mean"].idxmax()
        == table["log_predictive"].idxmin()
        == 4
    )
    assert (
        Path("a.png").read_bytes()[1:4] == b"PNG"
        and pd.read_csv("p.csv")["cdf"].is_monotonic_increasing
    )
    for draws in (xr.load_dataset("a.nc"), arviz.from_netcdf("a.nc").posterior):
        np.testing.assert_array_equal(draws["masses"], ptjax.load("a.npz").masses)

    out = shrink(capsys, LOTS, *BINOMIAL, "--load", "a.npz")[1]
    expected = ptjax.load("a.npz").predict(ptjax.BinomialData([0, 1, 0, 0, 5, 0], 5))
    np.testing.assert_allclose(pd.read_csv(io.StringIO(out))["mean"], expected["mean"])


def test_groups_are_fitted_alone_and_rows_keep_their_order(capsys, tmp_path):
    path = tmp_path / "groups.csv"
    path.write_text("site;mean;sd\n../=a;1,5;1\n007;50;2\n../=a;-0,5;1\n007;;2\n007;58;2\n")
    status, out, err = shrink(
        capsys, path, "--normal", "mean", "sd", "--by", "site", "--save", tmp_path / "fit.npz"
    )
    table = pd.read_csv(io.StringIO(out), dtype={"site": str})
    assert status == 0 and "missing value: 1" in err and table["site"][1] == "007"
    alone = ptjax.shrink(ptjax.NormalData([1.5, -0.5], 1)).summary()["mean"]
    np.testing.assert_allclose(table["ptjax_mean"][[0, 2]], alone)
    names = ["fit-..%2F%3Da.npz", "fit-007.npz"]
    assert sorted(each.name for each in tmp_path.glob("*.npz")) == names


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--binomial defects 3", "row 6: successes is 5"),
        ("--binomial faults inspected", "no column named 'faults'"),
        ("--poisson defects --out x.txt", "must end in"),
        (f"--poisson defects --out {LOTS}", "input file"),
        ("--poisson defects --level 90", "between 0 and 1"),
        ("--poisson defects --depth 4", "give --base too"),
        ("--poisson defects --base gamma -1", "not a distribution"),
        ("--normal defects 1 --truncation 1 5", "only to --poisson"),
        ("--poisson defects --load a.npz --seed 0", "cannot go with --load"),
        ("--poisson defects --load a.npz --depth 4", "cannot go with --load"),
    ],
)
def test_bad_input_exits_2_with_one_message(capsys, arguments, message):
    status, out, err = shrink(
        capsys, LOTS, *arguments.split(maxsplit=3 if LOTS in arguments else -1)
    )
    assert (status, out) == (2, "") and message in err and err.count("\n") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("rat_tumours", "--binomial y n"),
        ("thumbtacks", "--binomial y n"),
        ("pumps", "--poisson y exposure"),
        ("eight_schools", "--normal estimate se"),
    ],
)
def test_real_files(capsys, data_dir, name, columns):
    status, out, err = shrink(capsys, data_dir / f"{name}.csv", *columns.split())
    table = pd.read_csv(io.StringIO(out))
    assert status == 0 and "chains converged" in err and table["mean"].std() < table["raw"].std()


def test_help_does_not_import_jax():
    program = "import sys; from ptjax.cli.main import build_parser as b; "
    program += "b().format_help(); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.slow
def test_decisions_are_the_same_from_a_fresh_fit_and_from_saved_groups(
    capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"lift": rng.normal(0, 3, 16), "se": rng.uniform(0.5, 1.5, 16)})
    frame = frame.assign(area=np.repeat(["North East", "São Paulo"], 8), test=[*"abcdefgh"] * 2)
    frame.assign(size=2).to_csv("tests.csv", index=False)
    common = "tests.csv --normal lift se --label test --by area --above 0 --top 3 --total size"
    common += " --beats c --forecast 2 --log-forecast lift 1 --population-summary numbers.csv"
    runs = [shrink(capsys, *common.split(), option, "fit.npz") for option in ("--save", "--load")]
    assert runs[0] == runs[1] and runs[0][0] == 0

    table, fit = pd.read_csv(io.StringIO(runs[0][1]))[8:], ptjax.load("fit-São Paulo.npz")
    expected = {
        "probability": fit.probability(above=0),
        "probability_above_0": fit.probability(above=0),
        "probability_top_3": fit.top(3)["probability"],
        "probability_beats_rival": fit.beats(None, "c"),
        "forecast_upper": fit.forecast(ptjax.NormalData(0, 2))["upper"],
        "log_forecast": fit.log_forecast(ptjax.NormalData(table["lift"].to_numpy(), 1)),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(table[name], values, atol=1e-9)
    total = fit.total(fit.top(3)["selected"], 2)
    assert interval_line("Total of 3 units", total, 0.9) in runs[0][2]
    numbers = pd.read_csv("numbers-São Paulo.csv", index_col="quantity")
    np.testing.assert_allclose(numbers[:4], fit.population_summary())
    assert list(numbers.index[4:]) == ["I2", "share above 0"]


def test_a_result_named_like_an_input_in_any_case_gets_a_prefix(capsys):
    _write_results(pd.DataFrame({"Sales_sd": [1.0]}), pd.DataFrame({"Sales_sd": [0.5]}), None)
    assert capsys.readouterr().out.split() == ["Sales_sd,ptjax_Sales_sd", "1,0.5"]
