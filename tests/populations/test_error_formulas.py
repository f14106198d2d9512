import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ptjax.populations.error_formulas import UNKNOWN, find_formula

seeds = given(st.integers(0, 2**32))


def counts(seed, sizes=(100, 1001)):
    rng = np.random.default_rng(seed)
    trials = rng.integers(*sizes, 1000)
    return np.unique([rng.binomial(trials, rng.beta(12, 88, 1000)).clip(1), trials], axis=1)


@pytest.mark.parametrize("sizes", [(100, 1001), (200, 201)])
@seeds
def test_textbook_errors_are_recognised(sizes, seed):
    k, n = counts(seed, sizes)
    wald = np.sqrt(k * (n - k) / n**3)
    assert find_formula(k / n, wald) == "proportions"
    assert find_formula(np.round(100 * k / n, 3), np.round(100 * wald, 4)) == "percentages"
    assert find_formula(k / n, np.sqrt(k) / n) == "rates"
    assert find_formula(np.log(k / (n - k)), np.sqrt(1 / k + 1 / (n - k))) == "log odds"


@seeds
def test_errors_that_are_some_function_of_the_estimates_are_not_trusted(seed):
    k, n = counts(seed, (200, 201))
    assert find_formula(k / n - 0.12, np.sqrt(k * (n - k) / n**3)) == UNKNOWN


@given(st.integers(0, 2**32), st.sampled_from([-1.2, 0, 1.2]))
def test_a_real_trend_is_not_explained_away(seed, slope):
    rng = np.random.default_rng(seed)
    log_errors = rng.uniform(-1.2, 1.1, 1000)
    y = rng.normal(slope * log_errors + rng.normal(0, 0.7, 1000), np.exp(log_errors))
    assert find_formula(0.4 + 0.02 * y, 0.02 * np.exp(log_errors)) is None


def test_round_numbers_are_not_taken_for_counts():
    rng = np.random.default_rng(0)
    errors = rng.choice([0.5, 1.0], 300)
    assert find_formula(np.rint(rng.normal(40, 8, 300)), errors) is None
