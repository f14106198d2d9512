"""Confidence limits, p-values and ratios."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ptjax
from ptjax import NormalData
from ptjax.cli.main import main


@given(st.integers(0, 2**32), st.booleans(), st.sampled_from([0.9, 0.95]), st.integers(2, 6))
def test_rounded_limits_and_p_values_give_back_the_errors(seed, log, level, decimals):
    rng = np.random.default_rng(seed)
    x, errors = rng.uniform(-1, 1, 50), rng.uniform(0.2, 0.5, 50)
    values = np.array([x, *stats.norm(x, errors).interval(level)])
    values = np.exp(values) if log else values
    found = NormalData.from_intervals(*values.round(decimals), level, log)
    np.testing.assert_allclose(found.columns[1], errors, atol=1.2 * 10.0**-decimals)
    found = NormalData.from_p_values(values[0], 2 * stats.norm.sf(abs(x) / errors), log)
    np.testing.assert_allclose(found.columns[1], errors, rtol=1e-6)


@pytest.mark.parametrize("z", [30, 38.3, 200])
def test_tiny_p_values_keep_their_precision(z):
    p = mpmath.nstr(mpmath.erfc(z / mpmath.sqrt(2)), 12)
    assert NormalData.from_p_values([z], [p]).columns[1] == pytest.approx(1, rel=1e-10)


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        ("intervals", (2.05, 1.03, 4.08), "not symmetric.*ratios: pass log=True"),
        ("intervals", (2.05, 1.05, 3.05, 0.95, True), "log scale.*leave out log=True"),
        ("intervals", (0.11, 0.095, 0.45), "asymmetric=True"),
        ("intervals", (1, 2, 3), "lower is 2.*above the estimate"),
        ("intervals", (1, 1, 1), "fixes no standard error"),
        ("intervals", (0.1, 0, 3, 0.95, True), "above 0"),
        ("intervals", (2, 1, 3, 95), "level is 95"),
        ("p_values", ([1, 2], [0.5, 0]), "is 0 in row 1.*fixes no standard error"),
        ("p_values", (1, 1), "is 1 in row 0.*fixes no standard error"),
        ("p_values", (0, 0.5), "estimates is 0"),
        ("p_values", (1, 7.3), "from 0 to 1"),
    ],
)
def test_reports_that_fix_no_error_are_named(make, arguments, message):
    with pytest.raises(ptjax.InputError, match=message):
        getattr(NormalData, f"from_{make}")(*arguments)


def test_lopsided_limits_can_be_accepted():
    data = NormalData.from_intervals(0.11, 0.095, 0.45, asymmetric=True)
    assert data.columns[1] == pytest.approx(0.355 / 3.92, rel=1e-4)


@pytest.mark.slow
def test_ratios_are_fitted_as_logs_and_reported_as_ratios_with_their_labels(tmp_path):
    rng = np.random.default_rng(0)
    errors = rng.uniform(0.15, 0.4, 20)
    logs = rng.normal(rng.normal(-0.4, 0.4, 20), errors)
    ratios = np.exp([logs, *stats.norm(logs, errors).interval(0.95)]).round(4)
    frame = pd.DataFrame(
        ratios.T,
        pd.Index([f"${k}" for k in "abcdefghijklmnopqrst"], name="trial"),
        ["or", "low", "high"],
    )
    frame.to_csv(tmp_path / "in.csv")
    command = f"shrink {tmp_path}/in.csv --intervals or low high --ratios --label trial --below 1"
    assert main([*command.split(), f"--out={tmp_path}/out.csv", f"--save={tmp_path}/fit.npz"]) == 0
    found, on_logs = pd.read_csv(tmp_path / "out.csv"), ptjax.shrink(NormalData(logs, errors))
    expected = on_logs.summary()
    gaps = np.log(found[["lower", "upper"]]) - expected[["lower", "upper"]]
    assert (gaps.abs().max(axis=1) < 0.25 * expected["sd"]).all()
    error = 0.25 * np.sqrt(2 / on_logs.diagnostics.min_ess)
    np.testing.assert_allclose(found["probability"], on_logs.probability(below=0), atol=4 * error)
    np.testing.assert_allclose(found["raw"], frame["or"])
    loaded = ptjax.load(tmp_path / "fit.npz")
    assert loaded.summary().index.equals(frame.index)
    assert loaded.plot("units", rows=[1]).axes[0].get_legend_handles_labels()[1] == [r"\$b"]
