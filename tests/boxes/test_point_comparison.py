import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import ptjax
from ptjax.boxes.differences import sum_over_differences, table_factors
from ptjax.boxes.partitions import tree_tables


def test_the_sum_over_differences_matches_enumeration():
    factors, terms, chances = np.random.default_rng(0).normal(0, 2, 7), [], []
    for differs in list(itertools.product((0, 1), repeat=7))[1:]:
        chance = 1
        for node, own in enumerate(differs):
            level = (node + 1).bit_length() - 1
            p = 0.3 if node and differs[(node - 1) // 2] else 0.5**level / 4
            chance *= p if own else 1 - p
        terms.append(factors @ differs)
        chances.append(chance)
    expected = logsumexp(terms, b=np.divide(chances, sum(chances)))
    assert sum_over_differences(np.split(factors, [1, 3])) == pytest.approx(expected)


def test_a_trees_bayes_factor_averages_one_over_all_relabellings():
    view, found = np.random.default_rng(0).normal(size=(8, 2)), []
    for chosen in itertools.combinations(range(8), 3):
        first = np.isin(np.arange(8), chosen)
        found.append(
            tree_tables([view], np.stack([first, ~first]) * 1.0, 3, np.random.default_rng(1))
        )
    by_level = [table_factors(np.concatenate(each), 2.0) for each in zip(*found, strict=True)]
    assert np.exp(sum_over_differences(by_level)).mean() == pytest.approx(1, abs=1e-8)


def test_false_alarms_are_rare_on_awkward_tables():
    found = []
    for seed in range(16):
        rng = np.random.default_rng(seed)
        dimensions, sizes = 2 + seed % 4, rng.choice([1, 10, 60], 2)
        x = rng.standard_t(1 + seed % 3, (sizes.sum(), dimensions))
        x[:, 0] = [x[:, 0], x[:, 0].round(), 0 * x[:, 0], 2 * x[:, 1]][seed // 4]
        found.append(ptjax.two_sample(*np.split(x, sizes[:1]), depth=4).log_bayes_factor)
    assert np.isfinite(found).all()
    assert max(found) < np.log(3)
    assert np.mean(found) < 0


def test_a_cluster_in_two_of_three_columns_is_found_and_placed():
    x, y = np.random.default_rng(0).normal(size=(2, 300, 3))
    y[:45, 1:] = [1, -1] + y[:45, 1:] / 10
    first, second = (pd.DataFrame(each, columns=["a", "b", "c"]) for each in (x, y))
    result = ptjax.two_sample(first, second[["c", "a", "b"]])
    assert result.probability_different() > 0.999
    best = result.summary().iloc[0]
    assert 0 < best["b_lower"] < 1 < best["b_upper"]
    assert best["c_lower"] < -1 < best["c_upper"] < 0
    assert best["a_upper"] == np.inf
    assert best["second_share"] - best["first_share"] == pytest.approx(0.15, abs=0.04)
    panel = result.plot().axes[0]
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("b", "c")
    assert panel.patches[0].get_bbox().contains(1, -1)
    # Only each column's ranks matter, and neither sample comes first.
    swapped = ptjax.two_sample(np.exp(y), np.exp(x))
    assert swapped.log_bayes_factor == pytest.approx(result.log_bayes_factor)


def test_many_points_are_grouped_without_losing_a_small_difference():
    x, y = np.random.default_rng(0).normal(size=(2, 20_000, 2))
    y[:200] = 1.5 + y[:200] / 20
    result = ptjax.two_sample(x, y, depth=4)
    assert result.log_bayes_factor > 10
    assert result.summary().eval("`0_lower` < 1.5 < `0_upper`")[0]


def test_a_difference_in_precision_is_no_difference_unless_asked():
    x, y = np.random.default_rng(0).normal(size=(2, 1000, 2))
    x, y = x.round(), y.round(1)
    assert ptjax.two_sample(x, y).log_bayes_factor < 0
    assert ptjax.two_sample(x, y, rounding=0).log_bayes_factor > 20


def test_weights_count_repeats_and_one_column_is_the_test_on_the_line():
    x, y = np.random.default_rng(0).normal(size=(2, 30, 2))
    weights = np.arange(30) % 3
    repeated = ptjax.two_sample(x.repeat(weights, axis=0), y).log_bayes_factor
    assert ptjax.two_sample(x, y, x_weights=weights).log_bayes_factor == pytest.approx(repeated)
    assert isinstance(ptjax.two_sample(x[:, :1], y[:, 0]), ptjax.Comparison)


X = np.zeros((9, 2))


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X, np.zeros((9, 3)), {}, r"\(9, 2\) and y has shape \(9, 3\)"),
        (X, np.zeros(9), {}, "same number of dimensions"),
        (np.zeros((9, 6)), np.zeros((9, 6)), {}, "the limit is 5"),
        (X, X + np.inf, {}, r"y\[:, 0\] is inf in row 0"),
        (pd.DataFrame(X, columns=["a", "b"]), pd.DataFrame(X, columns=["a", "c"]), {}, "it needs"),
        (X, X, {"y_weights": 0}, "y has no points with any weight"),
        (X, X, {"shift": False}, "shift is for one column"),
    ],
)
def test_bad_input_is_named(x, y, options, message):
    with pytest.raises(ptjax.InputError, match=message):
        ptjax.two_sample(x, y, **options)
