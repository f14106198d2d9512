"""Scenarios with noisy errors, covariates, filters and several outcomes."""

import numpy as np
import pytest
from scipy import special, stats

import ptjax

SIZE = 20_000


def simulate(**scenario):
    config = {"replicates": 1, "scenarios": {"own": {"size": SIZE, **scenario}}}
    return ptjax.simulate_replicate(config, "own", 0)


def test_errors_and_the_null_share_have_their_stated_distributions():
    population = "0.7 * Atom(0) + 0.3 * Normal(5, 1)"
    truth, data = simulate(data="reported", population=population, std_errors=2, df=3, null_slope=1)
    assert stats.kstest(3 * data["std_errors"] ** 2 / 4, stats.chi2(3).cdf).pvalue > 0.001
    x = data["covariates"]["x"]
    surprises = (truth == 0) - special.expit(special.logit(0.7) + x)
    assert max(abs(surprises.mean()), abs(surprises @ x / SIZE)) < 4 * 0.45 / SIZE**0.5


def test_a_filter_thins_the_results_that_are_not_significant():
    data = simulate(data="reported", population="Atom(1)", selection=[1.96], chances=[0.1, 1])[1]
    passing = stats.norm.sf(0.96)
    expected = passing / (passing + 0.1 * (1 - passing))
    assert np.mean(data["estimates"] > 1.96) == pytest.approx(expected, abs=4 * 0.5 / SIZE**0.5)


def test_outcomes_have_the_stated_correlation():
    truth = simulate(data="outcomes", population="Laplace(0, 1)", outcomes=3, shared=0.6)[0]
    np.testing.assert_allclose(np.corrcoef(truth.T), 0.6 + 0.4 * np.eye(3), atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "method"),
    [
        ({"data": "reported", "df": 4, "slope": 2.0}, {"covariates": "x"}),
        ({"data": "reported", "selection": [1.96], "chances": [0.1, 1]}, {"selection": [1.96]}),
        ({"data": "reported"}, {"support": [0, np.inf]}),
        ({"data": "outcomes"}, {}),
        ({"data": "negative_binomial", "exposure": 5, "dispersion": 0.3}, {}),
    ],
)
def test_shrink_covers_in_each(scenario, method):
    own = {"population": "Gamma(2, 1)", "size": 150, **scenario}
    config = {"replicates": 2, "scenarios": {"own": own}, "methods": {"shrink": method}}
    rows = ptjax.run_study(config).rows
    assert (rows["status"] == "ok").all() and 0.8 < rows["coverage"].mean() < 0.97
