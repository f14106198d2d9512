from functools import cache
from itertools import product

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import betaln, logsumexp

import ptjax
from benchmarks.density_tests import ALTERNATIVES, SIZE, statistics


def log_marginal(counts, masses):
    """The log probability of a sequence of cells under a tree with these mean masses."""
    total = 0
    for m in range(1, counts.size.bit_length()):
        n, g = (v.reshape(*v.shape[:-1], 2 ** (m - 1), 2, -1).sum(-1) for v in (counts, masses))
        alpha = 2 * m**2 * g / g.sum(-1, keepdims=True)
        total += (betaln(*np.moveaxis(alpha + n, -1, 0)) - betaln(*np.moveaxis(alpha, -1, 0))).sum(
            -1
        )
    return total


@cache
def conditional_factor(a, b, nu):
    """A split's log Bayes factor given its pooled counts, summed over every relabelling."""
    pooled = np.add(a, b)
    alpha = nu * pooled / pooled.sum()

    def log_joint(left):
        first = np.array([left, sum(a) - left])
        return sum(betaln(*(alpha[:, None] + n)) for n in (first, pooled[:, None] - first))

    every = np.arange(max(0, pooled[0] - sum(b)), min(sum(a), pooled[0]) + 1)
    chances = stats.hypergeom.logpmf(every, pooled.sum(), sum(a), pooled[0])
    return log_joint(np.array([a[0]]))[0] - logsumexp(chances + log_joint(every))


@pytest.mark.parametrize(("c", "tolerance"), [(1, 0.5), (10, 0.05)])
def test_two_sample_matches_the_exact_conditional_test(c, tolerance):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=200), rng.normal(0, 1.5, 312)
    cells = (stats.rankdata(np.r_[x, y]).astype(int) - 1) // 2
    counts = np.stack([np.bincount(each, minlength=256) for each in np.split(cells, [200])])
    by_shift = np.zeros(256)
    for shift, m in product(range(256), range(1, 9)):
        a, b = np.roll(counts, -shift, axis=1).reshape(2, 2 ** (m - 1), 2, -1).sum(-1).tolist()
        nodes = zip(map(tuple, a), map(tuple, b), strict=True)
        by_shift[shift] += sum(conditional_factor(*node, 2 * c * m**2) for node in nodes)
    plain, mixed = (ptjax.two_sample(x, y, concentration=c, shift=each) for each in (False, True))
    assert plain.log_bayes_factor == pytest.approx(by_shift[0], abs=tolerance)
    assert plain.splits["log_bayes_factor"].sum() == pytest.approx(plain.log_bayes_factor)
    assert mixed.log_bayes_factor == pytest.approx(logsumexp(by_shift - np.log(256)), abs=tolerance)
    at_two = ptjax.two_sample(x, y, concentration=2).sensitivity().set_index("concentration")
    assert at_two.loc[c, "log_bayes_factor"] == pytest.approx(mixed.log_bayes_factor)


def test_more_power_than_kolmogorov_smirnov():
    rng = np.random.default_rng(1)
    threshold = np.quantile(statistics(rng, lambda rng: rng.normal(size=SIZE), 100), 0.95, axis=0)
    for draw, should_win in ALTERNATIVES.values():
        if should_win:
            ours, ks = (statistics(rng, draw, 40) > threshold).mean(axis=0)
            assert ours > ks


@pytest.mark.parametrize("unit", [1e-9, 1.0])
def test_equal_samples_favour_same_more_as_they_grow(unit):
    rng = np.random.default_rng(2)
    draws = [unit * np.round(rng.normal(size=(5, 2, n)) / unit) for n in (100, 3000, 30_000)]
    medians = [
        np.median([ptjax.two_sample(*pair).log_bayes_factor for pair in each]) for each in draws
    ]
    assert 0 > medians[0] > medians[1] > medians[2]


def test_ties_neither_hide_a_difference_nor_count_as_agreement():
    rng = np.random.default_rng(3)
    x, y = rng.normal(size=500).round(), rng.normal(0, 1.4, 500).round()
    assert ptjax.two_sample(x, y).log_bayes_factor > 5
    assert ptjax.two_sample([4] * 500, [4] * 300).log_bayes_factor == pytest.approx(0, abs=1e-9)


samples = st.lists(st.integers(-20, 20), min_size=1, max_size=40).map(np.array)


@given(samples, samples)
def test_two_sample_depends_only_on_ranks_and_counts(x, y):
    values, counts = np.unique(x, return_counts=True)
    other = ptjax.two_sample(np.exp(y), np.exp(values), y_weights=counts)
    assert other.log_bayes_factor == pytest.approx(
        ptjax.two_sample(x, y).log_bayes_factor, abs=1e-9
    )


def test_the_strongest_split_finds_a_bump():
    rng = np.random.default_rng(4)
    x, y = rng.normal(size=2000), np.r_[rng.normal(size=1900), rng.normal(1, 0.02, 100)]
    result = ptjax.two_sample(x, y)
    best = result.summary().iloc[0]
    assert 0.5 < best["lower"] < 1 < best["upper"] < 1.5
    inside = y[(y >= best["lower"]) & (y < best["upper"])]
    assert best["second_below"] == pytest.approx(np.mean(inside < best["cut"]))
    assert "very strong evidence for a difference" in repr(result)
    odds = np.exp(result.log_bayes_factor) / 99
    assert result.probability_different(0.01) == pytest.approx(odds / (1 + odds))
    figure = result.plot()
    np.testing.assert_array_equal(figure.axes[1].lines[1].get_ydata(), result.log_bayes_factors)
    plt.close(figure)


def test_goodness_of_fit_matches_brute_force_integration():
    x = np.random.default_rng(5).gamma(3, size=60)
    result = ptjax.goodness_of_fit(x, "normal")
    edges = np.r_[-np.inf, np.sort(result.splits["cut"]), np.inf]
    mean, log_sd = np.meshgrid(
        x.mean() + x.std() * np.linspace(-3, 3, 61), np.log(x.std()) + np.linspace(-0.6, 2, 61)
    )
    member = stats.norm(mean.reshape(-1, 1), np.exp(log_sd).reshape(-1, 1))
    counts, masses = np.histogram(x, edges)[0], np.diff(member.cdf(edges)).clip(1e-17)
    null = member.logpdf(x).sum(axis=1)
    tree = null + log_marginal(counts, masses) - np.log(masses) @ counts
    assert result.log_bayes_factor == pytest.approx(logsumexp(tree) - logsumexp(null), abs=1e-4)


def test_goodness_of_fit_to_one_distribution_is_the_trees_bayes_factor():
    x = np.random.default_rng(6).beta(2, 2, 300)
    exact = log_marginal(np.histogram(x, 256, (0, 1))[0], np.ones(256)) + x.size * np.log(256)
    assert ptjax.goodness_of_fit(x, dist.Uniform(0, 1)).log_bayes_factor == pytest.approx(exact)


def test_a_family_of_ones_own_agrees_with_the_named_one():
    x = np.random.default_rng(7).gamma(1.5, 300, 100)
    own = ptjax.goodness_of_fit(x, lambda log_rate: dist.Exponential(jnp.exp(log_rate)), start=[-3])
    named = ptjax.goodness_of_fit(x, "exponential")
    np.testing.assert_allclose(own.log_bayes_factors, named.log_bayes_factors, atol=0.1)


@pytest.mark.parametrize(
    ("draw", "family", "differs"),
    [
        (lambda rng: 1e9 + rng.normal(size=5000).round(), "normal", False),
        (lambda rng: rng.exponential(size=3000).round(1), "exponential", False),
        (lambda rng: rng.exponential(size=2000), "lognormal", True),
        (lambda rng: np.r_[rng.normal(size=300), 1e6], "normal", True),
    ],
)
def test_goodness_of_fit_decides_rightly(draw, family, differs):
    value = ptjax.goodness_of_fit(draw(np.random.default_rng(8)), family).log_bayes_factor
    assert value > 3 if differs else value < -3


@pytest.mark.parametrize(
    ("test", "message"),
    [
        (lambda: ptjax.two_sample([1, 2], [3, np.nan]), "y is nan in row 1"),
        (lambda: ptjax.two_sample([], [3]), "x has no values"),
        (lambda: ptjax.two_sample([1], [3], concentration=0), "concentration is 0"),
        (lambda: ptjax.two_sample(ptjax.CensoredData([1], [2]), [3]), "x is censored"),
        (lambda: ptjax.goodness_of_fit([1, 2, 3], "gauss"), "one of normal"),
        (lambda: ptjax.goodness_of_fit([1, 2, 3], start=[0]), "start goes with"),
        (lambda: ptjax.goodness_of_fit([2, 2, 2]), "too few distinct"),
        (lambda: ptjax.goodness_of_fit([1, 2, 0, 4, 7], "lognormal"), "x is 0 in row 2"),
    ],
)
def test_bad_input_is_named(test, message):
    with pytest.raises(ptjax.InputError, match=message):
        test()
